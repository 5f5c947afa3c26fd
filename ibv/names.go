package ibv

import (
	"fmt"
	"strings"
)

type unsigned interface{ ~uint8 | ~uint16 | ~uint32 }

// enumName gives names[v], or the number if it has no name.
func enumName[T unsigned](v T, names []string) string {
	if uint64(v) < uint64(len(names)) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprintf("unknown (%d)", uint64(v))
}

// flagNames lists the bits that are set. names starts with bit 0.
func flagNames[T unsigned](v T, names []string) string {
	var set []string
	for bit, name := range names {
		if name != "" && v&(1<<bit) != 0 {
			set = append(set, name)
			v &^= 1 << bit
		}
	}
	if v != 0 {
		set = append(set, fmt.Sprintf("%#x", uint64(v)))
	}
	if set == nil {
		return "none"
	}
	return strings.Join(set, "|")
}
