// Package trap records every store to a doorbell page, in order.
//
// The page is mapped with no rights. A SIGSEGV handler, in pure C, decodes the
// instruction that faulted, logs what it would have stored, and steps over it.
// Any other fault goes on to Go's handler. Reading the log makes no cgo call.
package trap
