package mlx5dv

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goibv/goibv/internal/sys/libmlx5"
)

// A key skips the checks of a signature that fits its last, so every field must count.
func TestOnlyReferenceTagsMayDifferFromTheCheckedSignature(t *testing.T) {
	var checked signing
	require.False(t, checked.fits(&Layout{}))
	for guard := range GuardCRC64 + 1 {
		for _, field := range reflect.VisibleFields(reflect.TypeFor[Protection]()) {
			for side := range 2 {
				l := Layout{Memory: Protection{Guard: GuardT10IP, RefTag: 9}, Wire: Protection{Guard: GuardT10IP, RefTag: 9}}
				p := []*Protection{&l.Memory, &l.Wire}[side]
				*p = Protection{Guard: guard}
				checked.set(&l, new([2]libmlx5.PSV))
				require.True(t, checked.fits(&l))

				switch v := reflect.ValueOf(p).Elem().FieldByIndex(field.Index); {
				case v.CanUint():
					v.SetUint(v.Uint() + 1)
				case v.CanInt():
					v.SetInt(520)
				default:
					v.SetBool(true)
				}
				hasTags := guard == GuardT10CRC || guard == GuardT10IP
				require.Equal(t, hasTags && field.Name == "RefTag", checked.fits(&l), "%s with guard %v", field.Name, guard)
				p.RefTag = 9
				require.False(t, checked.fits(&l), "equal tags are copied")
			}
		}
	}
	checked.set(&Layout{}, new([2]libmlx5.PSV))
	require.False(t, checked.fits(&Layout{Unchecked: GuardBytes}))
}
