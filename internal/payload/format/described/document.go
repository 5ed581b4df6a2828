package described

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A node is a TOML value that knows its line. Its methods note the first mistake, and go on
// with a harmless value. Those that read it take nil for a key that is absent.
type node struct {
	key      string
	line     int
	text     string  // of a plain value
	children []*node // of a table or a list
	isList   bool
	mistake  *error
}

func parseDocument(text []byte) (*node, error) {
	if err := toml.Unmarshal(text, new(map[string]any)); err != nil {
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			return nil, explain(text, located)
		}
		return nil, err
	}
	var parser unstable.Parser
	parser.Reset(text)
	root := &node{key: "the description", line: 1, mistake: new(error)}
	for table := root; parser.NextExpression(); {
		switch expression := parser.Expression(); expression.Kind {
		case unstable.Table:
			table = root.descend(&parser, expression)
		case unstable.ArrayTable:
			list := root.descend(&parser, expression)
			list.isList, table = true, list.add(list.key, list.line)
		default:
			table.descend(&parser, expression).fill(&parser, expression.Value())
		}
	}
	return root, parser.Error()
}

// explain names what an editor may have put in. The TOML parser shows only the first byte of such a character.
func explain(text []byte, err *toml.DecodeError) error {
	number, column := err.Position()
	lines := strings.Split(string(text), "\n")
	line := lines[min(number, len(lines))-1]
	character, _ := utf8.DecodeRuneInString(line[min(column-1, len(line)):])
	switch {
	case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
		return fmt.Errorf("line %d: this is not UTF-8 text; save the file as UTF-8", number)
	case character >= utf8.RuneSelf && character != utf8.RuneError:
		return fmt.Errorf("line %d: %q is not TOML; type plain spaces and straight quotes, and quote other text", number, string(character))
	case character == '/':
		return fmt.Errorf(`line %d: a fraction needs quotes, as in "390625/2"`, number)
	case strings.Contains(err.Error(), "at start of value"):
		return fmt.Errorf(`line %d: %w; text needs straight quotes, as in "u16be@4"`, number, err)
	}
	return fmt.Errorf("line %d: %w", number, err)
}

func (n *node) add(key string, line int) *node {
	n.children = append(n.children, &node{key: key, line: line, mistake: n.mistake})
	return n.children[len(n.children)-1]
}

// descend finds or makes the node that an expression's key names.
func (n *node) descend(parser *unstable.Parser, expression *unstable.Node) *node {
	for keys := expression.Key(); keys.Next(); {
		if n.isList {
			n = n.children[len(n.children)-1]
		}
		key, line := string(keys.Node().Data), parser.Shape(keys.Node().Raw).Start.Line
		if n.get(key) == nil {
			n.add(key, line)
		}
		if n = n.get(key); n.isList {
			n.line = line
		}
	}
	return n
}

func (n *node) fill(parser *unstable.Parser, value *unstable.Node) {
	n.isList = value.Kind == unstable.Array
	if !n.isList && value.Kind != unstable.InlineTable {
		n.text = strings.TrimSpace(string(value.Data))
		return
	}
	for items := value.Children(); items.Next(); {
		if item := items.Node(); n.isList {
			n.add(n.key, n.line).fill(parser, item)
		} else {
			n.descend(parser, item).fill(parser, item.Value())
		}
	}
}

func (n *node) require(holds bool, format string, args ...any) {
	if !holds && *n.mistake == nil {
		*n.mistake = fmt.Errorf("line %d: %s: %s", n.line, strings.Trim(fmt.Sprintf("%q", n.key), `"`), fmt.Sprintf(format, args...))
	}
}

func (n *node) get(key string) *node {
	for _, child := range n.entries() {
		if child.key == key {
			return child
		}
	}
	return nil
}

// need is get for a key that must be there.
func (n *node) need(key string) *node {
	if child := n.get(key); child != nil {
		return child
	}
	n.require(false, "it needs the key %s", key)
	return &node{mistake: n.mistake}
}

func (n *node) entries() []*node {
	if n == nil || n.isList {
		return nil
	}
	return n.children
}

// table is entries for a value that must be a table.
func (n *node) table() []*node {
	if n != nil {
		n.require(!n.isList && n.text == "", "want a table, as in [%s]", n.key)
	}
	return n.entries()
}

// items takes a lone value for a list of one.
func (n *node) items() []*node {
	if n == nil {
		return nil
	} else if n.isList {
		n.require(len(n.children) > 0, "the list is empty")
		return n.children
	}
	return []*node{n}
}

func (n *node) allow(keys ...string) {
	for _, child := range n.table() {
		child.require(slices.Contains(keys, child.key), "no such key here; want %s", strings.Join(keys, ", "))
	}
}

// overlaid is the table with another's keys. Tables that both have are merged, down to that depth.
func (n *node) overlaid(other *node, depth int) *node {
	merged := *other
	merged.children = slices.Clone(n.children)
	for _, child := range other.table() {
		i := slices.Index(merged.children, merged.get(child.key))
		switch {
		case i < 0:
			merged.children = append(merged.children, child)
		case depth > 0 && len(child.entries()) > 0 && child.get("at") == nil && len(merged.children[i].entries()) > 0:
			merged.children[i] = merged.children[i].overlaid(child, depth-1)
		default:
			merged.children[i] = child
		}
	}
	return &merged
}

func (n *node) String() string {
	if n == nil {
		return ""
	}
	return n.text
}

// number is 0 if the key is absent.
func (n *node) number(least, most uint64) uint64 {
	if n == nil {
		return 0
	}
	text := strings.ReplaceAll(n.text, "_", "")
	value, err := stream.ParseNumber(text)
	if err != nil {
		value, err = units.ParseCount(text)
	}
	n.require(err == nil && least <= value && value <= most, "want a whole number from %d to %d, not %q", least, most, n.text)
	return min(max(value, least), most)
}

func (n *node) size(least int) int { return int(n.number(uint64(least), stream.MaxPayload)) }

func (n *node) isTrue() bool {
	if n != nil {
		n.require(n.text == "true" || n.text == "false", "want true or false")
	}
	return n.String() == "true"
}

// hertz may be a fraction.
func (n *node) hertz() *big.Rat {
	text := strings.ReplaceAll(n.text, "_", "")
	if whole, err := units.ParseCount(text); err == nil && whole > 0 {
		return new(big.Rat).SetUint64(whole)
	}
	rate, err := units.ParseFrequency(text)
	n.require(err == nil, "%v", err)
	if err != nil {
		return big.NewRat(1, 1)
	}
	return rate
}
