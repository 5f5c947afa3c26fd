package driver

import "unsafe"

// Hide returns s, out of sight of escape analysis.
//
// Arguments of an indirect call escape, so a literal batch handed to a driver
// would be allocated on the heap. This is the one place that prevents it. It is
// sound because the result is an ordinary slice again, which the runtime adjusts
// when the stack moves, and because no driver keeps it past the call.
//
// Give the result a variable of its own: the analysis ignores the order of
// statements, so after s = Hide(s) the argument escapes with s.
func Hide[T any](s []T) []T {
	type header struct {
		data     unsafe.Pointer
		len, cap int
	}
	h := header{disguise(unsafe.Pointer(unsafe.SliceData(s))), len(s), cap(s)}
	return *(*[]T)(unsafe.Pointer(&h))
}

// disguise passes p through an integer. The stack must not move meanwhile, so
// the directives keep an instrumented build from adding a call.
//
//go:nocheckptr
//go:norace
func disguise(p unsafe.Pointer) unsafe.Pointer {
	address := uintptr(p)
	return *(*unsafe.Pointer)(unsafe.Pointer(&address))
}
