// Package rdmacm connects RC queue pairs by IP address, through the kernel's
// RDMA connection manager. The peer can be any user of librdmacm.
//
// Both sides take two steps. [Resolve] gives a [Route], and [Listener.Next] a
// [Request]; each names the device that the connection must use. Create a QP on
// that device in the ordinary way, with any CQ, SRQ and data path, and post its
// first receives. [Route.Dial] or [Request.Accept] then makes it ready to send.
//
// The QP stays yours. When the connection ends, for whatever reason, the QP is
// moved to the error state, so that its requests complete as flushed. Close the
// [Conn] before you reset or close the QP.
//
// Everything is safe for concurrent use, and handshakes do not wait for one
// another. A call that waits parks its goroutine and holds no thread. It returns
// ctx.Err() when ctx ends, and an error that matches [os.ErrClosed] on Close.
// Other errors are [*ibv.Error] values. librdmacm is loaded at run time; without
// it they match [ibv.ErrNoLibrary].
package rdmacm
