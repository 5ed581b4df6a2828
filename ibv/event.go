package ibv

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// An Event is something that happened to a device, or to a port or queue of it.
type Event struct {
	Type EventType
	Port int // 0 unless it concerns a port
}

// An EventType is a value of enum ibv_event_type.
type EventType int

// The changes of a port's state. For other events, see [Event.Fatal].
const (
	EventPortActive EventType = 9
	EventPortDown   EventType = 10
)

const (
	eventCQError          = 0
	eventQPFatal          = 1
	eventQPRequestError   = 2
	eventQPAccessError    = 3
	eventDeviceFatal      = 8
	eventLIDChange        = 11
	eventPkeyChange       = 12
	eventSMChange         = 13
	eventClientReregister = 17
	eventGIDChange        = 18
)

func (e Event) String() string {
	name := nameOf(int(e.Type), "event", []string{
		eventCQError:        "completion queue overrun",
		eventQPFatal:        "fatal queue pair error",
		eventQPRequestError: "invalid request on a queue pair",
		eventQPAccessError:  "access violation on a queue pair",
		eventDeviceFatal:    "fatal device error",
		EventPortActive:     "is active",
		EventPortDown:       "went down",
		eventLIDChange:      "changed its LID",
		eventGIDChange:      "changed its GIDs",
	})
	if e.Port != 0 {
		return fmt.Sprintf("port %d %s", e.Port, name)
	}
	return name
}

// Fatal reports whether the device, or a CQ or QP of it, has stopped for good.
// A port that is down may come back, so that is not fatal.
func (e Event) Fatal() bool { return e.Type <= eventQPAccessError || e.Type == eventDeviceFatal }

// NextEvent takes and acknowledges the oldest event; ok is false if there is
// none. It never waits. Finding none costs a system call and no allocation.
func (d *Device) NextEvent() (event Event, ok bool, err error) {
	const step = "read a device event"
	if d.context == 0 {
		return Event{}, false, failed(step, errClosed)
	}
	if ready, err := clib.Readable(d.c().asyncFD, 0); !ready {
		return Event{}, false, failed(step, err)
	}
	raw := new(cAsyncEvent)
	if err := call(lib.getAsyncEvent, d.context, uintptr(unsafe.Pointer(raw))); errors.Is(err, unix.EAGAIN) {
		return Event{}, false, nil
	} else if err != nil {
		return Event{}, false, failed(step, err)
	}
	_ = call(lib.ackAsyncEvent, uintptr(unsafe.Pointer(raw))) // it returns nothing
	event.Type = EventType(raw.eventType)
	switch event.Type {
	case EventPortActive, EventPortDown, eventLIDChange, eventPkeyChange, eventSMChange, eventClientReregister, eventGIDChange:
		event.Port = int(int32(raw.element))
	}
	return event, true, nil
}
