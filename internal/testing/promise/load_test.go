package promise

import (
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const module = "github.com/udpreplay/udpreplay/"

// A program is the command's source, and all else as the compiler saw it.
type program struct {
	command  *source
	importer types.Importer
}

// A source is a package with its syntax.
type source struct {
	*types.Package
	*types.Info
	positions *token.FileSet
	files     []*ast.File
}

func load(t *testing.T) program {
	list := exec.Command("go", "list", "-export", "-deps", "-json=ImportPath,Export,Dir,GoFiles", "./cmd/udpreplay")
	list.Dir, list.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
	exports := map[string]string{}
	var last struct { // a package comes after those that it imports
		ImportPath, Export, Dir string
		GoFiles                 []string
	}
	for packages := json.NewDecoder(strings.NewReader(testenv.Run(t, list).Expect(0).Stdout)); packages.More(); {
		testenv.Must(t, packages.Decode(&last))
		exports[last.ImportPath] = last.Export
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	texts := map[string]string{}
	for _, name := range last.GoFiles {
		text, err := os.ReadFile(filepath.Join(last.Dir, name))
		testenv.Must(t, err)
		texts[name] = string(text)
	}
	return program{check(t, compiled, texts), compiled}
}

// check type-checks the texts of one package, by their file names.
func check(t *testing.T, imports types.Importer, texts map[string]string) *source {
	s := &source{positions: token.NewFileSet(), Info: &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
	}}
	for name, text := range texts {
		file, err := parser.ParseFile(s.positions, name, text, parser.SkipObjectResolution)
		testenv.Must(t, err)
		s.files = append(s.files, file)
	}
	var err error
	s.Package, err = (&types.Config{Importer: imports}).Check("main", s.positions, s.files, s.Info)
	testenv.Must(t, err)
	return s
}

func (p program) imported(t *testing.T, name string) *types.Package {
	found, err := p.importer.Import(module + name)
	testenv.Must(t, err)
	return found
}
