package streamgen

import "fmt"

// NumPy is a file as numpy.save writes it, with a type such as <f4 and a shape such as "2, 8".
func NumPy(kind, shape string, fortran bool, values []byte) []byte {
	order := map[bool]string{true: "True", false: "False"}[fortran]
	header := fmt.Sprintf("%-117s\n", fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }", kind, order, shape))
	return append(append(le.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), header...), values...)
}
