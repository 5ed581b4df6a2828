package generate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"codeberg.org/sbinet/npyio/npy"
	"golang.org/x/sys/unix"
)

// A sampleFile is a NumPy array whose values are in quantiser steps. It stays mapped until the program ends.
type sampleFile struct {
	name      string
	data      []byte
	shape     []int
	fortran   bool // the first index changes fastest
	isComplex bool
	partSize  uint64 // bytes of a real or an imaginary part
	decode    func([]byte) float64
	most      float64 // far more than a sample holds
	invalid   bool    // a value has been read that is not a number
}

func openSamples(name string) (*sampleFile, error) {
	whole, err := mapFile(name)
	if err != nil {
		return nil, err
	}
	f := &sampleFile{name: name}
	header, size, ok := readHeader(whole)
	if !ok {
		return nil, fmt.Errorf("%s is not an array that numpy.save wrote", name)
	}
	f.data, f.shape, f.fortran = whole[size:], header.Descr.Shape, header.Descr.Fortran
	kind := strings.Trim(header.Descr.Type, "'")
	if !f.setType(kind) {
		return nil, fmt.Errorf("%s has values of type %q: want signed integers, float32, float64, complex64 or complex128", name, kind)
	}
	needed := float64(f.valueSize())
	for _, length := range f.shape {
		needed *= float64(length)
	}
	if needed > float64(len(f.data)) {
		return nil, fmt.Errorf("%s is cut short: it has %d bytes of values, and its shape needs %.0f", name, len(f.data), needed)
	}
	return f, nil
}

func mapFile(name string) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, fmt.Errorf("%s is empty, or not a regular file", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, &os.PathError{Op: "map", Path: name, Err: err}
	}
	return data, nil
}

// readHeader takes only version 1, in which NumPy writes every plain array. The library
// panics on some damaged headers, and believes the length of a later version's.
func readHeader(file []byte) (header npy.Header, size int, ok bool) {
	defer func() { ok = recover() == nil && ok }()
	if !bytes.HasPrefix(file, append(npy.Magic[:], 1)) {
		return header, 0, false
	}
	rest := bytes.NewReader(file)
	reader, err := npy.NewReader(rest)
	if err != nil {
		return header, 0, false
	}
	return reader.Header, len(file) - rest.Len(), !slices.ContainsFunc(reader.Header.Descr.Shape, func(n int) bool { return n < 0 })
}

// setType reads a type such as <f4.
func (f *sampleFile) setType(text string) bool {
	var order binary.ByteOrder = binary.LittleEndian
	if strings.HasPrefix(text, ">") {
		order = binary.BigEndian
	}
	kind := strings.TrimLeft(text, "<>|")
	f.isComplex = strings.HasPrefix(kind, "c")
	switch kind {
	case "i1":
		f.partSize, f.decode = 1, func(b []byte) float64 { return float64(int8(b[0])) }
	case "i2":
		f.partSize, f.decode = 2, func(b []byte) float64 { return float64(int16(order.Uint16(b))) }
	case "i4":
		f.partSize, f.decode = 4, func(b []byte) float64 { return float64(int32(order.Uint32(b))) }
	case "i8":
		f.partSize, f.decode = 8, func(b []byte) float64 { return float64(int64(order.Uint64(b))) }
	case "f4", "c8":
		f.partSize, f.decode = 4, func(b []byte) float64 { return float64(math.Float32frombits(order.Uint32(b))) }
	case "f8", "c16":
		f.partSize, f.decode = 8, func(b []byte) float64 { return math.Float64frombits(order.Uint64(b)) }
	}
	return f.decode != nil
}

func (f *sampleFile) valueSize() uint64 {
	if f.isComplex {
		return 2 * f.partSize
	}
	return f.partSize
}

// times is the length of the last axis.
func (f *sampleFile) times() uint64 {
	if len(f.shape) == 0 {
		return 1
	}
	return uint64(f.shape[len(f.shape)-1])
}

// check compares the array with a stream. Axes of length 1 may be left out.
func (f *sampleFile) check(plan *Plan) error {
	var (
		wanted []int
		names  []string
	)
	for _, axis := range append(slices.Clone(plan.Shape), Axis{"time", plan.Steps * plan.Samples}) {
		wanted, names = append(wanted, int(axis.Length)), append(names, axis.Name)
	}
	if !slices.Equal(squeezed(f.shape), squeezed(wanted)) || f.isComplex != plan.Coding.Complex {
		return fmt.Errorf("%s has %s; want %s, for %s, with %d samples in each step", f.name,
			describeArray(f.isComplex, f.shape), describeArray(plan.Coding.Complex, wanted), strings.Join(names, ", "), plan.Samples)
	}
	f.shape, f.most = wanted, float64(uint64(16)<<plan.Coding.Bits)
	return nil
}

func squeezed(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(length int) bool { return length == 1 })
}

func describeArray(isComplex bool, shape []int) string {
	kind, lengths := "real", []string(nil)
	if isComplex {
		kind = "complex"
	}
	for _, length := range shape {
		lengths = append(lengths, strconv.Itoa(length))
	}
	return fmt.Sprintf("%s values of shape (%s)", kind, strings.Join(lengths, ", "))
}

// add adds a series from a time on. Series are numbered through all antennas.
func (f *sampleFile) add(reals, imaginaries []float32, series, time uint64) {
	first, stride := series*f.times(), uint64(1) // in values
	if f.fortran {
		first = 0
		for _, length := range slices.Backward(f.shape[:len(f.shape)-1]) {
			first, series = first*uint64(length)+series%uint64(length), series/uint64(length)
			stride *= uint64(length)
		}
	}
	for i := range reals {
		value := f.data[(first+(time+uint64(i))*stride)*f.valueSize():]
		reals[i] += f.read(value)
		if f.isComplex {
			imaginaries[i] += f.read(value[f.partSize:])
		}
	}
}

// read limits a value, so that the quantiser's levels cannot wrap.
func (f *sampleFile) read(part []byte) float32 {
	value := f.decode(part)
	f.invalid = f.invalid || math.IsNaN(value)
	return float32(min(max(value, -f.most), f.most))
}

// err says whether the values so far were numbers. The file may be nil.
func (f *sampleFile) err() error {
	if f != nil && f.invalid {
		return errors.New(f.name + " has values that are NaN")
	}
	return nil
}
