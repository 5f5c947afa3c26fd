// Package mthca is the simulator's codec for the InfiniHost adapters, Tavor and
// Arbel. It shares no declaration with mthcadv: libmthca is what it answers to.
//
// Doorbells are trapped and checked, and nothing is sent without one. Where
// nothing can be trapped, as in bench mode, untrapped.go finds the work in memory.
package mthca
