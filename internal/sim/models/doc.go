// Package models lists the makes of adapter that can be simulated.
package models
