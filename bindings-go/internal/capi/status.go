// Package capi is plait.h in Go's types. It has all of the module's cgo, and no policy: nothing here
// waits, locks or counts the users of a handle.
package capi

// #cgo LDFLAGS: -lpthread -ldl -lm -lrt
// #include "shim.h"
import "C"

import (
	"strings"
	"unsafe"
)

// A Handle is any of plait.h's, or the zero value for none.
type Handle struct{ pointer unsafe.Pointer }

func (h Handle) bits() C.uintptr_t { return C.uintptr_t(uintptr(h.pointer)) }

// A Status is how a call went.
type Status = int32

// The statuses.
const (
	OK           = C.PLAIT_OK
	Pending      = C.PLAIT_PENDING
	InvalidInput = C.PLAIT_INVALID_INPUT
	Canceled     = C.PLAIT_CANCELED
	TimedOut     = C.PLAIT_TIMED_OUT
	Truncated    = C.PLAIT_TRUNCATED
	Closed       = C.PLAIT_CLOSED
	PeerLost     = C.PLAIT_PEER_LOST
	Unreachable  = C.PLAIT_UNREACHABLE
	Rejected     = C.PLAIT_REJECTED
	AccessDenied = C.PLAIT_ACCESS_DENIED
	Protocol     = C.PLAIT_PROTOCOL
	Limit        = C.PLAIT_LIMIT
	AddressInUse = C.PLAIT_ADDRESS_IN_USE
	Callback     = C.PLAIT_CALLBACK
	Forked       = C.PLAIT_FORKED
	Unsupported  = C.PLAIT_UNSUPPORTED
	System       = C.PLAIT_SYSTEM
)

// A Failure is a negative status with its cause.
type Failure struct {
	Status  Status
	Message string
}

// StatusName gives a status in a word or two.
func StatusName(status Status) string {
	return C.GoString(C.plait_status_name(C.plait_status(status)))
}

// Version gives that of the library.
func Version() string {
	return C.GoString(C.plait_version())
}

// failure frees the error.
func failure(status C.plait_status, why *C.plait_error) *Failure {
	if status >= 0 {
		return nil
	}
	defer C.plait_error_free(why)
	return &Failure{Status(status), C.GoString(C.plait_error_message(why))}
}

// check runs a function whose last argument is its error.
func check(function func(why **C.plait_error) C.plait_status) *Failure {
	var why *C.plait_error
	status := function(&why)
	return failure(status, why)
}

// Text gives the bytes of a C string. One with a zero inside would be cut short, and is refused.
func Text(text string) ([]byte, *Failure) {
	if strings.IndexByte(text, 0) >= 0 {
		return nil, &Failure{InvalidInput, "the text has a zero byte: " + strings.ReplaceAll(text, "\x00", `\x00`)}
	}
	return append([]byte(text), 0), nil
}

func chars(text []byte) *C.char {
	return (*C.char)(unsafe.Pointer(unsafe.SliceData(text)))
}

func first(data []byte) *C.uint8_t {
	if len(data) == 0 {
		return nil
	}
	return (*C.uint8_t)(&data[0])
}

// view is unsafe.Slice for C's memory.
func view(data unsafe.Pointer, length C.size_t) []byte {
	return unsafe.Slice((*byte)(data), length)
}
