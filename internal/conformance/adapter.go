package conformance

import "github.com/stretchr/testify/require"

func (e *env) plugIn() { require.Empty(e, e.Model, "there is no such model") }
