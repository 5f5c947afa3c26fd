// Package simtest starts simulated adapters for the module's own tests, with
// the settings and controls that package ibvsim keeps from its users.
package simtest
