// The suites in tests/go link to this file.

package plait_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"plait.dev/plait"
)

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func second[T any](_ T, err error) error { return err }

func fails(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want an error that is %q", err, target)
		}
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func isPending[T any](t *testing.T, p plait.Pending[T]) {
	t.Helper()
	select {
	case <-p.Done():
		t.Fatalf("the operation is over: %v", second(p.Wait(context.Background())))
	case <-time.After(10 * time.Millisecond):
	}
}

func within(t *testing.T, limit time.Duration) context.Context {
	limited, cancel := context.WithTimeout(context.Background(), limit)
	t.Cleanup(cancel)
	return limited
}

func soon(t *testing.T) context.Context { return within(t, 20*time.Millisecond) }
