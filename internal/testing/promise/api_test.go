package promise

import (
	"fmt"
	"go/types"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// apiLines has a line for each exported name, field and method. It leaves out
// what a caller cannot depend on, such as the names of parameters.
func apiLines(pkg *types.Package) (lines []string) {
	spell := func(t types.Type) string {
		return types.TypeString(unnamed(t), func(other *types.Package) string {
			if other == pkg {
				return ""
			}
			return other.Name()
		})
	}
	signature := func(function types.Object) string { return function.Name() + spell(function.Type())[len("func"):] }
	addf := func(format string, args ...any) {
		lines = append(lines, "go "+pkg.Name()+": "+fmt.Sprintf(format, args...))
	}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			addf("const %s %s = %s", name, spell(object.Type()), object.Val().ExactString())
		case *types.Var:
			addf("var %s %s", name, spell(object.Type()))
		case *types.Func:
			addf("func %s", signature(object))
		case *types.TypeName:
			t := object.Type()
			if _, isStruct := t.Underlying().(*types.Struct); isStruct {
				addf("type %s struct", name)
			} else { // an interface is one line, since a new method breaks those who implement it
				addf("type %s %s", name, spell(t.Underlying()))
			}
			if object.IsAlias() {
				addf("type %s = %s", name, spell(types.Unalias(t)))
			}
			for _, field := range exportedFields(t) {
				addf("field %s.%s %s", name, field.Name(), spell(field.Type()))
			}
			for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
				receiver := name
				if types.NewMethodSet(t).Lookup(pkg, method.Obj().Name()) == nil {
					receiver = "(*" + name + ")"
				}
				if method.Obj().Exported() {
					addf("method %s.%s", receiver, signature(method.Obj()))
				}
			}
		}
	}
	return lines
}

// exportedFields includes those that embedding promotes.
func exportedFields(t types.Type) (fields []*types.Var) {
	structure, ok := pointee(t).Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	for field := range structure.Fields() {
		if field.Exported() {
			fields = append(fields, field)
		}
		if field.Embedded() {
			fields = append(fields, exportedFields(field.Type())...)
		}
	}
	return fields
}

func pointee(t types.Type) types.Type {
	if pointer, ok := t.(*types.Pointer); ok {
		return pointer.Elem()
	}
	return t
}

// unnamed takes the names of parameters and results out of a function or an interface.
func unnamed(t types.Type) types.Type {
	bare := func(tuple *types.Tuple) *types.Tuple {
		var list []*types.Var
		for v := range tuple.Variables() {
			list = append(list, types.NewParam(0, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(list...)
	}
	switch t := t.(type) {
	case *types.Signature:
		if t.TypeParams() == nil {
			return types.NewSignatureType(nil, nil, nil, bare(t.Params()), bare(t.Results()), t.Variadic())
		}
	case *types.Interface:
		var methods []*types.Func
		for method := range t.Methods() {
			methods = append(methods, types.NewFunc(0, method.Pkg(), method.Name(), unnamed(method.Type()).(*types.Signature)))
		}
		return types.NewInterfaceType(methods, nil)
	}
	return t
}

func TestAPILines(t *testing.T) {
	got := apiLines(check(t, nil, map[string]string{"p.go": `package p
		const Most, least = 4, 1
		type Source interface{ Next(into []byte) (n int) }
		type inner struct{ Depth int }
		func (inner) Deep() bool { return true }
		type Config struct { inner; Notify func(text string); secret int }
		func (*Config) Set(names ...string) {}
		func Open(config Config) (err error) { return }`}).Package)
	want := []string{
		"go p: type Config struct",
		"go p: field Config.Depth int",
		"go p: field Config.Notify func(string)",
		"go p: method Config.Deep() bool",
		"go p: method (*Config).Set(...string)",
		"go p: const Most untyped int = 4",
		"go p: func Open(Config) error",
		"go p: type Source interface{Next([]byte) int}",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
