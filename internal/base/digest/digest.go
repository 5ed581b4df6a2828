// Package digest identifies captures by their contents.
package digest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
)

// A File has no hash if it is a pipe.
type File struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256,omitempty"`
}

// Files reads each regular file to its end. The name - is standard input.
func Files(ctx context.Context, names []string) ([]File, error) {
	files := make([]File, len(names))
	for i, name := range names {
		files[i].Name = name
		if info, err := os.Stat(name); name != "-" && err == nil && info.Mode().IsRegular() {
			if files[i].SHA256, err = hash(ctx, name); err != nil {
				return nil, err
			}
		}
	}
	return files, nil
}

func hash(ctx context.Context, name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), cmp.Or(ctx.Err(), err)
}
