package sweep

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"html/template"
	"regexp"
)

//go:embed page.html
var pageTemplate string

// A Page is a report on a sweep, for people who did not run it. Its texts may be anything.
type Page struct {
	Passed                       bool
	Verdict, Headline, Reasoning string
	Plot                         []byte // SVG
	Heads                        []string
	Rows                         []Row
	Facts                        []Fact
}

// A Row is one trial.
type Row struct {
	Cells  []string
	Passed bool
}

// A Fact is something that is needed to repeat a sweep.
type Fact struct{ Name, Value string }

// HTML renders the page as one file, which loads nothing and runs nothing.
func (p Page) HTML() ([]byte, error) {
	var out bytes.Buffer
	image := func(svg []byte) template.URL {
		return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg))
	}
	page, err := template.New("page").Funcs(template.FuncMap{"image": image}).Parse(pageTemplate)
	if err == nil {
		err = page.Execute(&out, p)
	}
	return out.Bytes(), err
}

var (
	urlPassword = regexp.MustCompile(`(://[^/:\s]*):\S*@`)
	urlSecret   = regexp.MustCompile(`(?i)([?&][\w-]*(?:pass|pwd|token|secret|key)[\w-]*=)[^&\s'"]+`)
	// curl takes -u NAME:PASSWORD, and wget --password=PASSWORD.
	optionPassword = regexp.MustCompile(`((?:^|\s)(?:-u\s*|--user[= ]\s*)['"]?[^\s:'"]+:|--(?:http-)?password[= ]\s*)\S+`)
)

// Redact hides the passwords in any URLs that a text holds.
func Redact(text string) string {
	text = urlPassword.ReplaceAllString(text, "$1:xxxxx@")
	return optionPassword.ReplaceAllString(urlSecret.ReplaceAllString(text, "${1}xxxxx"), "${1}xxxxx")
}
