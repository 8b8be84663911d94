package plait

import (
	"reflect"
	"testing"

	"plait.dev/plait/internal/capi"
)

// Only a path over RDMA has devices.
func TestPathOfSeveralLines(t *testing.T) {
	got := pathOf(capi.Path{
		Devices:    "mlx5_0:1\nmlx5_1:1\n",
		PassedOver: "shm: another host\ndirect copy: off: by a setting\n",
	})
	want := Path{
		Devices:    []string{"mlx5_0:1", "mlx5_1:1"},
		PassedOver: map[string]string{"shm": "another host", "direct copy": "off: by a setting"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}
