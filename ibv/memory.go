package ibv

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// A PD is a protection domain: its QPs can use its memory regions and no others.
type PD struct {
	device *Device
	handle uintptr
}

// NewPD allocates a protection domain.
func (d *Device) NewPD() (*PD, error) {
	handle, err := create(lib.allocPD, d.context)
	if err != nil {
		return nil, failed("allocate a protection domain on "+d.name, err)
	}
	return &PD{d, handle}, nil
}

// Close frees the domain. Its QPs and MRs must be closed first.
func (pd *PD) Close() error {
	if pd == nil {
		return nil
	}
	return destroy("free a protection domain", lib.deallocPD, &pd.handle)
}

// Access is what the device may do with a region. A peer may do nothing.
type Access uint32

// The kinds of access.
const (
	ReadOnly   Access = 0                // enough to send from
	LocalWrite Access = accessLocalWrite // needed to receive into
)

// An MR is a region of memory that is pinned and known to the device.
type MR struct {
	handle uintptr
	key    uint32
}

// Register registers memory, with relaxed PCIe ordering where the device has
// it. The memory counts against the memlock limit, must lie outside the Go
// heap, and must stay mapped until the MR is closed.
func (pd *PD) Register(memory []byte, access Access) (*MR, error) {
	address := addressOf(memory)
	flags := uintptr(access&LocalWrite | accessRelaxedOrdering)
	handle, err := create(lib.regMR, pd.handle, address, uintptr(len(memory)), address, flags)
	if err != nil {
		step := fmt.Sprintf("register %d KiB with %s", (len(memory)+1023)/1024, pd.device.name)
		return nil, failed(step, err, raiseMemlock(unix.ENOMEM), raiseMemlock(unix.EPERM))
	}
	return &MR{handle, clib.At[cMR](handle).lkey}, nil
}

// Key returns the local key, which requests for this memory must carry.
func (mr *MR) Key() uint32 { return mr.key }

// Close deregisters the region. No request that uses it may be outstanding.
func (mr *MR) Close() error {
	if mr == nil {
		return nil
	}
	return destroy("deregister memory", lib.deregMR, &mr.handle)
}

func addressOf(memory []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(memory))) }

// carve views memory as values of a type that holds no pointers.
func carve[T SendRequest | RecvRequest | Completion](memory []byte) []T {
	var value T
	if addressOf(memory)%unsafe.Alignof(value) != 0 {
		panic("ibv: memory for requests must be aligned to 8 bytes")
	}
	count := uintptr(len(memory)) / unsafe.Sizeof(value)
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), count)
}
