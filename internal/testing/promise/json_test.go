package promise

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A function is what the search for JSON needs to know of one in cmd/udpreplay.
type function struct {
	mentions []types.Object
	prints   []types.Type // the arguments of its calls to printJSON
	commands []string     // the names of the commands that it makes
}

// jsonLines lists the keys of all that is passed to printJSON, under each
// command from whose definition that call can be reached.
func jsonLines(t *testing.T, s *source) (lines []string) {
	functions := map[types.Object]*function{}
	for _, file := range s.files {
		for _, declaration := range file.Decls {
			if declared, ok := declaration.(*ast.FuncDecl); ok {
				functions[s.Defs[declared.Name]] = s.survey(declared)
			}
		}
	}
	reached := map[types.Object]bool{}
	for root, f := range functions {
		for _, command := range f.commands {
			for queue, i := []types.Object{root}, 0; i < len(queue); i++ {
				reached[queue[i]] = true
				for _, next := range functions[queue[i]].mentions {
					if functions[next] != nil && !slices.Contains(queue, next) {
						queue = append(queue, next)
					}
				}
				for _, printed := range functions[queue[i]].prints {
					for _, key := range keys(t, "", pointee(printed)) {
						lines = append(lines, "json "+title(command)+": "+key)
					}
				}
			}
		}
	}
	for object, f := range functions {
		if len(f.prints) > 0 && !reached[object] {
			t.Errorf("%s prints JSON, but no command is seen to call it", object.Name())
		}
	}
	return lines
}

func (s *source) survey(declared *ast.FuncDecl) *function {
	f := new(function)
	if declared.Name.Name == "exitStatus" { // it prints for every command
		f.commands = []string{"COMMAND"}
	}
	ast.Inspect(declared, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.Ident:
			if used, ok := s.Uses[node].(*types.Func); ok {
				f.mentions = append(f.mentions, used.Origin())
			}
		case *ast.CallExpr:
			if method, ok := node.Fun.(*ast.SelectorExpr); ok && method.Sel.Name == "printJSON" {
				f.prints = append(f.prints, s.TypeOf(node.Args[0]))
			}
		case *ast.CompositeLit:
			if s.TypeOf(node) == s.Scope().Lookup("command").Type() {
				f.commands = append(f.commands, s.nameIn(node))
			}
		}
		return true
	})
	return f
}

func (s *source) nameIn(command *ast.CompositeLit) string {
	for _, element := range command.Elts {
		if field := element.(*ast.KeyValueExpr); field.Key.(*ast.Ident).Name == "name" {
			return constant.StringVal(s.Types[field.Value].Value)
		}
	}
	return ""
}

// keys describes what encoding/json makes of a value, in lines like ".flows[].src string".
func keys(t *testing.T, path string, of types.Type) []string {
	has := func(method string) bool { return types.NewMethodSet(types.NewPointer(of)).Lookup(nil, method) != nil }
	line := func(kind string) []string { return []string{cmp.Or(path, ".") + " " + kind} }
	switch {
	case has("MarshalText"):
		return line("string")
	case has("MarshalJSON"):
		t.Errorf("%s: %s encodes itself, so its keys cannot be listed", path, of)
		return line("unknown")
	}
	switch shape := of.Underlying().(type) {
	case *types.Basic:
		for info, kind := range map[types.BasicInfo]string{
			types.IsBoolean: "boolean", types.IsInteger: "integer", types.IsFloat: "number", types.IsString: "string",
		} {
			if shape.Info()&info != 0 {
				return line(kind)
			}
		}
	case *types.Pointer:
		lines := keys(t, path, shape.Elem())
		lines[0] += " or null"
		return lines
	case *types.Map:
		return append(line("object"), keys(t, path+".*", shape.Elem())...)
	case interface{ Elem() types.Type }:
		return append(line("array"), keys(t, path+"[]", shape.Elem())...)
	case *types.Struct:
		return append(line("object"), fieldKeys(t, path, shape)...)
	}
	t.Errorf("%s: the keys of %s cannot be listed: give it a concrete type", path, of)
	return line("unknown")
}

func fieldKeys(t *testing.T, path string, structure *types.Struct) (lines []string) {
	for i := range structure.NumFields() {
		field := structure.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(structure.Tag(i)).Get("json"), ",")
		embedded, isStruct := pointee(field.Type()).Underlying().(*types.Struct)
		var own []string
		switch {
		case field.Embedded() && name == "" && isStruct:
			own = fieldKeys(t, path, embedded)
			if pointee(field.Type()) != field.Type() {
				for i := range own {
					own[i] = strings.TrimSuffix(own[i], ", if any") + ", if any"
				}
			}
		case !field.Exported() || name == "-":
		case strings.Contains(options, "omit"):
			own = keys(t, path+"."+cmp.Or(name, field.Name()), pointee(field.Type()))
			own[0] += ", if any"
		default:
			own = keys(t, path+"."+cmp.Or(name, field.Name()), field.Type())
		}
		if len(own) == 1 && slices.Contains(strings.Split(options, ","), "string") {
			own[0] += ", quoted"
		}
		lines = append(lines, own...)
	}
	return lines
}

func TestJSONLinesFindEachCommandsObjects(t *testing.T) {
	got := jsonLines(t, check(t, nil, map[string]string{"main.go": strings.ReplaceAll(`package main
		type command struct{ name string; run func(console) }
		type console struct{}
		func (console) printJSON(any) {}
		type totals struct{ Packets uint64 'json:"packets"' }
		type summary struct {
			totals
			Rates  []float64 'json:"rates,omitempty"'
			Limit  *int      'json:"limit"'
			Serial uint64    'json:"serial,string"'
			Hidden int       'json:"-"'
			secret int
		}
		func (s *summary) print(out console) { out.printJSON(s) }
		func newCommand() *command   { return &command{name: "new", run: new(summary).print} }
		func quietCommand() *command { return &command{name: "quiet"} }`, "'", "`")}))
	var want []string
	for _, key := range []string{". object", ".packets integer", ".rates array, if any",
		".rates[] number", ".limit integer or null", ".serial integer, quoted"} {
		want = append(want, "json udpreplay new: "+key)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
