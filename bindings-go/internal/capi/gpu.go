package capi

/*
#include "shim.h"

// An address that is not Go's stays an integer until it is in C.
static plait_status type_of(uintptr_t address, plait_memory_type *type, plait_error **error) {
    return plait_memory_type_of((const void *)address, type, error);
}
*/
import "C"

// The memory types.
const (
	MemoryAuto    = C.PLAIT_MEMORY_AUTO
	MemoryHost    = C.PLAIT_MEMORY_HOST
	MemoryPinned  = C.PLAIT_MEMORY_PINNED
	MemoryCUDA    = C.PLAIT_MEMORY_CUDA
	MemoryManaged = C.PLAIT_MEMORY_MANAGED
)

// Foreign is memory that is not Go's, if IsSet.
type Foreign struct {
	Address, Stream uintptr
	Length          int
	Type            uint32
	IsSet, Follows  bool
}

func (f *Foreign) flags() C.uint32_t {
	if f.Follows {
		return C.PLAIT_AFTER_STREAM
	}
	return 0
}

// MemoryTypeOf gives the type of the memory at an address.
func MemoryTypeOf(address uintptr) (uint32, *Failure) {
	var code C.plait_memory_type
	why := check(func(why **C.plait_error) C.plait_status { return C.type_of(C.uintptr_t(address), &code, why) })
	return uint32(code), why
}

// A GPU is a plait_gpu_info.
type GPU struct {
	Ordinal     int
	Name        string
	MemoryBytes uint64
	DMABuf      bool
}

// GPUs lists them.
func GPUs() ([]GPU, *Failure) {
	var count C.size_t
	var texts *C.plait_settings
	why := check(func(why **C.plait_error) C.plait_status { return C.plait_gpu_count(&count, why) })
	if why == nil {
		why = check(func(why **C.plait_error) C.plait_status { return C.plait_settings_new(&texts, why) })
	}
	if why != nil {
		return nil, why
	}
	defer C.plait_settings_free(texts)
	gpus := make([]GPU, count)
	for index := range gpus {
		info := C.plait_gpu_info{size: C.sizeof_plait_gpu_info}
		why = check(func(why **C.plait_error) C.plait_status { return C.plait_gpu_at(texts, C.size_t(index), &info, why) })
		if why != nil {
			return nil, why
		}
		gpus[index] = GPU{int(info.ordinal), C.GoString(info.name), uint64(info.memory_bytes), info.dma_buf != 0}
	}
	return gpus, nil
}
