package capi

// #include "shim.h"
import "C"

import (
	"bytes"
	"unsafe"
)

func (h Handle) worker() *C.plait_worker { return (*C.plait_worker)(h.pointer) }

// NewWorker makes one.
func NewWorker(context Handle) (Handle, *Failure) {
	var worker *C.plait_worker
	why := check(func(why **C.plait_error) C.plait_status {
		return C.plait_worker_new(context.context(), nil, &worker, why)
	})
	return Handle{unsafe.Pointer(worker)}, why
}

// WorkerAddress gives the bytes for ConnectWorker.
func WorkerAddress(worker Handle) ([]byte, *Failure) {
	var address unsafe.Pointer
	var length C.size_t
	why := check(func(why **C.plait_error) C.plait_status {
		return C.plait_worker_address(worker.worker(), &address, &length, why)
	})
	return bytes.Clone(view(address, length)), why
}

// WorkerDescriptor gives the one to wait for after a turn that armed it. It stays the worker's.
func WorkerDescriptor(worker Handle) (int, *Failure) {
	var fd C.int
	why := check(func(why **C.plait_error) C.plait_status { return C.plait_worker_fd(worker.worker(), &fd, why) })
	return int(fd), why
}

// Fence orders what follows after the earlier one-sided operations.
func Fence(worker Handle) *Failure {
	if C.plait_fence(worker.worker(), nil) == OK {
		return nil
	}
	// Asking for the error allocates, which the usual case is spared.
	return check(func(why **C.plait_error) C.plait_status { return C.plait_fence(worker.worker(), why) })
}

// StopWorker ends its connections by force, and cancels its operations.
func StopWorker(worker Handle) {
	C.plait_worker_stop(worker.worker(), nil)
}

// FreeWorker frees one.
func FreeWorker(worker Handle) {
	C.plait_worker_free(worker.worker())
}
