// Package efa is the codec of the simulated Elastic Fabric Adapter. It answers commands as
// the efa driver of Linux 6.12 does.
//
// A work queue's doorbell is a counter of its own, so it is trapped only on request. A CQ's
// always is, for a poll would overwrite the request for an event.
package efa
