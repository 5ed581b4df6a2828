package counter

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"
)

// A Selector picks series as in PromQL: name{a="x",b!="y",c=~"z.*",d!~"w"}.
type Selector struct {
	text, name string
	matchers   []matcher
}

type matcher struct {
	label   model.LabelName
	pattern *regexp.Regexp
	negated bool
}

var (
	selectorSyntax = regexp.MustCompile(`^\s*([a-zA-Z_:][\w:.]*)\s*(?:\{(.*)\})?\s*$`)
	// A value may be bare, since a shell takes the quotes away.
	matcherSyntax = regexp.MustCompile(`^\s*([a-zA-Z_][\w.]*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^\s"',]*)\s*(?:,|$)`)
	errSelector   = errors.New(`want NAME or NAME{LABEL="VALUE",...}, with =, !=, =~ or !~`)
)

// ParseSelector reads one.
func ParseSelector(text string) (Selector, error) {
	parts := selectorSyntax.FindStringSubmatch(text)
	if parts == nil {
		return Selector{}, errSelector
	}
	s := Selector{text: text, name: parts[1]}
	for rest := parts[2]; strings.TrimSpace(rest) != ""; rest = rest[len(parts[0]):] {
		parts = matcherSyntax.FindStringSubmatch(rest)
		if parts == nil {
			return Selector{}, errSelector
		}
		m, err := newMatcher(parts[1], parts[2], parts[3])
		if err != nil {
			return Selector{}, fmt.Errorf("the value of %s: %w", parts[1], err)
		}
		s.matchers = append(s.matchers, m)
	}
	return s, nil
}

func newMatcher(label, operator, value string) (m matcher, err error) {
	if strings.HasPrefix(value, `"`) {
		if value, err = strconv.Unquote(value); err != nil {
			return m, err
		}
	} else {
		value = strings.Trim(value, "'")
	}
	if !strings.HasSuffix(operator, "~") {
		value = regexp.QuoteMeta(value)
	}
	m = matcher{label: model.LabelName(label), negated: operator[0] == '!'}
	m.pattern, err = regexp.Compile("^(?s:" + value + ")$")
	return m, err
}

func (s Selector) String() string { return s.text }

func (s Selector) names(series model.Metric) bool {
	return string(series[model.MetricNameLabel]) == s.name
}

// matches takes a missing label for an empty one.
func (s Selector) matches(series model.Metric) bool {
	if !s.names(series) {
		return false
	}
	for _, m := range s.matchers {
		if m.pattern.MatchString(string(series[m.label])) == m.negated {
			return false
		}
	}
	return true
}
