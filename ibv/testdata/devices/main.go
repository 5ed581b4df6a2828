// Devices prints the names of the RDMA devices.
package main

import (
	"errors"
	"fmt"
	"log"

	"github.com/udpreplay/udpreplay/ibv"
)

func main() {
	names, err := ibv.Devices()
	if err != nil {
		log.Fatalf("%v; unsupported: %v", err, errors.Is(err, errors.ErrUnsupported))
	}
	fmt.Println(names)
}
