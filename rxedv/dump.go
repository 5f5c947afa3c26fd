package rxedv

import "fmt"

func (e *entry) String() string { return fmt.Sprintf("%+v", *e) }
