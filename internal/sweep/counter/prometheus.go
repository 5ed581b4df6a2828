package counter

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const maxPage = 64 << 20 // bytes

// client has no proxy, which might cache, and no connection that could go stale in a trial.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "":
		return nil, errors.New("want a URL such as http://receiver:9100/metrics")
	case strings.Contains(address.EscapedPath()+address.RawQuery+address.EscapedFragment(), "@"):
		// What looks like the host may then be a user and the start of a password.
		return nil, errors.New("write / ? # in a password as %2F %3F %23, and @ after the host as %40")
	}
	return address, nil
}

// PublicURL leaves out a URL's user, password, query and fragment.
func PublicURL(text string) string {
	address, err := parseURL(text)
	if err != nil {
		return ""
	}
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

// A page has metrics in the text format of Prometheus or OpenMetrics.
type page struct {
	name                 string
	address              *url.URL
	metrics, lossMetrics []Selector
	samples              model.Vector // of the last reading
}

func (p *page) String() string { return p.name }

func (p *page) read(ctx context.Context) (Reading, error) {
	text, err := fetch(ctx, p.address)
	if err != nil {
		return Reading{}, err
	}
	if p.samples, err = parseSamples(text); err != nil {
		return Reading{}, err
	}
	reading := Reading{Totals: map[Series]uint64{}}
	for i, selector := range slices.Concat(p.metrics, p.lossMetrics) {
		for _, sample := range p.samples {
			if !selector.matches(sample.Metric) {
				continue
			}
			series := Series{Source: p.name, Name: sample.Metric.String(), Loss: max(i+1-len(p.metrics), 0)}
			if reading.Totals[series], err = wholeCount(float64(sample.Value)); err != nil {
				return Reading{}, fmt.Errorf("%s: %w", series.Name, err)
			}
		}
	}
	if len(reading.Totals) == 0 {
		return Reading{}, noMatch(slices.Concat(p.metrics, p.lossMetrics)[0], p.samples)
	}
	return reading, nil
}

// checkMatches refuses a metric that is on none of the pages.
func checkMatches(pages []*page) error {
	if len(pages) == 0 {
		return nil
	}
	var samples model.Vector
	for _, page := range pages {
		samples = append(samples, page.samples...)
	}
	for _, selector := range slices.Concat(pages[0].metrics, pages[0].lossMetrics) {
		if !slices.ContainsFunc(samples, func(s *model.Sample) bool { return selector.matches(s.Metric) }) {
			return fmt.Errorf("read the counters: %w", noMatch(selector, samples))
		}
	}
	return nil
}

// noMatch suggests what may have been meant.
func noMatch(selector Selector, samples model.Vector) error {
	var sameName, likely []string
	for _, sample := range samples {
		switch name := string(sample.Metric[model.MetricNameLabel]); {
		case selector.names(sample.Metric):
			sameName = append(sameName, sample.Metric.String())
		case strings.Contains(name, selector.name) || strings.Contains(name, "packet"):
			likely = append(likely, name)
		}
	}
	if len(sameName) > 0 {
		likely = sameName
	}
	if len(likely) == 0 {
		return fmt.Errorf("no series matches %s", selector)
	}
	return fmt.Errorf("no series matches %s; it has %s", selector, some(likely))
}

func fetch(ctx context.Context, address *url.URL) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return "", publicCause(err)
	}
	request.Header.Set("Accept", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	response, err := client.Do(request)
	if err != nil {
		return "", publicCause(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the answer is %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(response.Body, unicode.BOMOverride(transform.Nop)), maxPage+1))
	if err != nil {
		return "", publicCause(err)
	}
	if len(text) > maxPage {
		return "", fmt.Errorf("the page is larger than %s", units.Size(maxPage))
	}
	return string(text), nil
}

// publicCause keeps only those causes that cannot quote the request.
func publicCause(err error) error {
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	return errors.New("the server gave no valid answer: check the port, and whether it takes http or https")
}

func parseSamples(text string) (model.Vector, error) {
	var bare strings.Builder
	for line := range strings.Lines(text) {
		bare.WriteString(seriesAndValue(line) + "\n")
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(bare.String()))
	if err != nil {
		cause, _ := errors.AsType[expfmt.ParseError](err)
		return nil, fmt.Errorf("line %d is not Prometheus's text format", cause.Line)
	}
	return expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
}

// seriesAndValue cuts a line down to what Prometheus and OpenMetrics write alike.
// They differ in their comments, and in the time and the exemplar after a value.
func seriesAndValue(line string) string {
	labelsEnd, quoted := 0, false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && c == '}':
			labelsEnd = i + 1
		case !quoted && c == '#':
			line = line[:i]
		}
	}
	words, wanted := strings.Fields(line[labelsEnd:]), 1
	if labelsEnd == 0 { // the name is a word too
		wanted = 2
	}
	return strings.TrimSpace(line[:labelsEnd] + " " + strings.Join(words[:min(wanted, len(words))], " "))
}
