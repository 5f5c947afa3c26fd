//go:build !linux

package mthcadv

import "errors"

func readMemory([]byte, address) error { return errors.ErrUnsupported }

func mapsFile(address, int) (bool, error) { return false, errors.ErrUnsupported }
