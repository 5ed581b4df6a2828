package ibv

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// lib holds the addresses of the library's functions once load has succeeded.
var lib struct {
	errnoLocation                                          uintptr
	getDeviceList, freeDeviceList, openDevice, closeDevice uintptr
	queryDevice, queryGIDEx, getAsyncEvent, ackAsyncEvent  uintptr
	allocPD, deallocPD, regMR, deregMR                     uintptr
	createChannel, destroyChannel, getCQEvent, ackCQEvents uintptr
	createCQ, destroyCQ, createQP, modifyQP, destroyQP     uintptr
	getPKeyIndex                                           uintptr // 0 if the library lacks it
}

var load = sync.OnceValue(func() error {
	const step = "load libibverbs"
	library, err := clib.Open("libibverbs.so.1")
	if errors.Is(err, clib.ErrNoLoader) {
		return &Error{step, unsupported(err.Error()), "use a build without the noverbs tag"}
	} else if err != nil {
		return &Error{step, unsupported(fmt.Sprint("no library: ", err)), "install libibverbs1 and ibverbs-providers, or rdma-core"}
	}
	for name, address := range map[string]*uintptr{
		"__errno_location":         &lib.errnoLocation,
		"ibv_get_device_list":      &lib.getDeviceList,
		"ibv_free_device_list":     &lib.freeDeviceList,
		"ibv_open_device":          &lib.openDevice,
		"ibv_close_device":         &lib.closeDevice,
		"ibv_query_device":         &lib.queryDevice,
		"_ibv_query_gid_ex":        &lib.queryGIDEx,
		"ibv_get_async_event":      &lib.getAsyncEvent,
		"ibv_ack_async_event":      &lib.ackAsyncEvent,
		"ibv_alloc_pd":             &lib.allocPD,
		"ibv_dealloc_pd":           &lib.deallocPD,
		"ibv_reg_mr_iova2":         &lib.regMR,
		"ibv_dereg_mr":             &lib.deregMR,
		"ibv_create_comp_channel":  &lib.createChannel,
		"ibv_destroy_comp_channel": &lib.destroyChannel,
		"ibv_get_cq_event":         &lib.getCQEvent,
		"ibv_ack_cq_events":        &lib.ackCQEvents,
		"ibv_create_cq":            &lib.createCQ,
		"ibv_destroy_cq":           &lib.destroyCQ,
		"ibv_create_qp":            &lib.createQP,
		"ibv_modify_qp":            &lib.modifyQP,
		"ibv_destroy_qp":           &lib.destroyQP,
	} {
		*address = library.Function(name)
		if *address == 0 {
			return &Error{step, unsupported("the library lacks " + name), "install rdma-core 32 or later"}
		}
	}
	lib.getPKeyIndex = library.Function("ibv_get_pkey_index")
	return nil
})

// withErrno calls a function and reads errno, which belongs to the thread.
func withErrno(function uintptr, args []uintptr) (uintptr, syscall.Errno) {
	if function == 0 { // an extension that the provider lacks
		return 0, syscall.EOPNOTSUPP
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	errno := clib.At[int32](clib.Call(lib.errnoLocation, nil))
	*errno = 0
	result := clib.Call(function, args)
	if *errno == 0 {
		return result, syscall.EIO // stands in if the call failed without saying why
	}
	return result, syscall.Errno(*errno)
}

// create calls a function that returns an object, or NULL with errno set.
// The first argument is the object that it acts on, which is 0 once closed.
//
//go:uintptrescapes
func create(function uintptr, args ...uintptr) (uintptr, error) {
	if args[0] == 0 {
		return 0, errClosed
	}
	object, errno := withErrno(function, args)
	if object == 0 {
		return 0, errno
	}
	return object, nil
}

// call calls a function that returns 0, an error number, or -1 with errno set.
// The first argument is as for create.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) error {
	if args[0] == 0 {
		return errClosed
	}
	result, errno := withErrno(function, args)
	switch status := int32(result); {
	case function == 0 || status == -1:
		return errno
	case status != 0:
		return errnoOf(status)
	}
	return nil
}

// errnoOf reads a returned error number, which some providers negate.
func errnoOf(status int32) syscall.Errno { return syscall.Errno(max(status, -status)) }

// destroy releases an object, once. After a failure it can be tried again.
func destroy(step string, function uintptr, object *uintptr) error {
	if *object == 0 {
		return nil
	}
	if err := call(function, *object); err != nil {
		return failed(step, err)
	}
	*object = 0
	return nil
}
