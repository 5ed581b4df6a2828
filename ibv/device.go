package ibv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// A Device is an open RDMA device.
type Device struct {
	context    uintptr
	name       string
	sysfs      string // the device's folder, as the library names it
	attributes Attributes
	transport  int32

	clock struct { // what Ticks passes to the library, kept here so that it allocates nothing
		sync.Mutex
		args   clib.Args
		values cValuesEx
	}
}

// Attributes are what a device is and can do.
type Attributes struct {
	Firmware string
	Ports    int // they are numbered from 1
	NUMANode int // -1 if unknown

	// MaxQueueDepth is in requests of the smallest size. On mlx5 a reliable QP's
	// sends are four times that size, and inline ones more, so fewer fit.
	MaxQueueDepth int
	MaxCQDepth    int

	// The range of a raw-packet QP's rate limit. Both are 0 if it can have none.
	MinRateKbps, MaxRateKbps uint32

	Clock Clock // zero if completions have no timestamps
}

// Devices returns the names of the host's RDMA devices, at least one. If there
// is no library, no kernel support or no device, the error says which and
// matches [errors.ErrUnsupported].
func Devices() ([]string, error) {
	var names []string
	err := withDevices(func(devices []*cDevice) error {
		for _, device := range devices {
			names = append(names, unix.ByteSliceToString(device.name[:]))
		}
		return nil
	})
	return names, err
}

func withDevices(use func([]*cDevice) error) error {
	const step = "list RDMA devices"
	if err := load(); err != nil {
		return err
	}
	var count int32
	list, err := create(lib.getDeviceList, uintptr(unsafe.Pointer(&count)))
	if errors.Is(err, unix.ENOSYS) {
		err = fmt.Errorf("no kernel support: %w", err)
	}
	if err != nil {
		return failed(step, err, remedy{unix.ENOSYS, "sudo modprobe ib_uverbs"})
	}
	defer clib.Call(lib.freeDeviceList, []uintptr{list})
	if count == 0 {
		return &Error{step, unsupported("no device"), "if the host has one, install ibverbs-providers and load its driver, such as mlx5_ib"}
	}
	return use(unsafe.Slice(clib.At[*cDevice](list), count))
}

// Open opens the device with this name.
func Open(name string) (*Device, error) {
	d := &Device{name: name}
	err := withDevices(func(devices []*cDevice) error {
		for _, device := range devices {
			if unix.ByteSliceToString(device.name[:]) == name {
				return d.open(device)
			}
		}
		return failed("open "+name, unix.ENODEV)
	})
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) open(device *cDevice) (err error) {
	d.sysfs, d.transport = unix.ByteSliceToString(device.ibdevPath[:]), device.transportType
	if d.context, err = create(lib.openDevice, uintptr(unsafe.Pointer(device))); err == nil {
		err = unix.SetNonblock(int(d.c().asyncFD), true)
	}
	if err != nil {
		const fix = "needs read and write access to /dev/infiniband/uverbs*"
		return failed("open "+d.name, err, remedy{unix.EACCES, fix}, remedy{unix.EPERM, fix}, remedy{unix.ENOENT, fix})
	}
	return failed("query "+d.name, d.query())
}

func (d *Device) query() error {
	var attr cDeviceAttrEx
	err := call(d.extension(extQueryDeviceEx), d.context, 0, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if errors.Is(err, errors.ErrUnsupported) {
		attr = cDeviceAttrEx{}
		err = call(lib.queryDevice, d.context, uintptr(unsafe.Pointer(&attr.origAttr)))
	}
	if err != nil {
		return err
	}
	d.attributes = Attributes{
		Firmware:      unix.ByteSliceToString(attr.origAttr.fwVer[:]),
		Ports:         int(attr.origAttr.physPortCnt),
		NUMANode:      -1,
		MaxQueueDepth: int(attr.origAttr.maxQPWR),
		MaxCQDepth:    int(attr.origAttr.maxCQE),
	}
	if node, err := d.readNumber("device/numa_node"); err == nil {
		d.attributes.NUMANode = int(node)
	}
	if pacing := attr.packetPacingCaps; pacing.supportedQPTs&(1<<qptRawPacket) != 0 {
		d.attributes.MinRateKbps, d.attributes.MaxRateKbps = pacing.qpRateLimitMin, pacing.qpRateLimitMax
	}
	if attr.hcaCoreClock != 0 && attr.completionTimestampMask != 0 {
		d.attributes.Clock = Clock{KHz: attr.hcaCoreClock, Mask: attr.completionTimestampMask}
	}
	return nil
}

// Name returns the device's name, such as mlx5_0.
func (d *Device) Name() string { return d.name }

// Attributes returns what the device reported when it was opened.
func (d *Device) Attributes() Attributes { return d.attributes }

// Close closes the device. Its PDs and CQs must be closed first.
func (d *Device) Close() error {
	if d == nil {
		return nil
	}
	return destroy("close "+d.name, lib.closeDevice, &d.context)
}

func (d *Device) c() *cContext { return clib.At[cContext](d.context) }

// extension returns the address of an extended call, or 0 if the provider lacks it.
func (d *Device) extension(ext extension) uintptr {
	if d.context == 0 || d.c().abiCompat != ^uintptr(0) ||
		*clib.At[uintptr](d.context - uintptr(extSize)) < unsafe.Sizeof(cContext{})+uintptr(ext) {
		return 0
	}
	return *clib.At[uintptr](d.context - uintptr(ext))
}

// readText reads a file in the device's sysfs folder.
func (d *Device) readText(path string) (string, error) {
	text, err := os.ReadFile(filepath.Join(d.sysfs, path))
	return strings.TrimSpace(string(text)), err
}

func (d *Device) readNumber(path string) (int64, error) {
	text, err := d.readText(path)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}
