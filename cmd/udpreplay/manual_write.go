//go:build manual

package main

import (
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// With this tag the program only writes its man page and its completions below
// a folder. A package for any machine can so be made on any other, and the
// program that users get holds none of it:
//
//	go run -tags manual ./cmd/udpreplay FOLDER
func init() {
	if len(os.Args) != 2 {
		log.Fatal("name the folder to write to")
	}
	date := time.Now()
	if seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64); err == nil {
		date = time.Unix(seconds, 0)
	}
	for name, text := range map[string]string{
		"version":                    version() + "\n",
		"udpreplay.1":                manPage(date),
		"completions/udpreplay.bash": bashCompletion(),
		"completions/_udpreplay":     zshCompletion(),
		"completions/udpreplay.fish": fishCompletion(),
	} {
		path := filepath.Join(os.Args[1], name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(0)
}
