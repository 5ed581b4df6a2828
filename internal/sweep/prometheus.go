package sweep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const maxPage = 64 << 20 // bytes

// ParseURL reads the address of a page of metrics.
func ParseURL(text string) (*url.URL, error) {
	page, err := url.Parse(text)
	if err != nil || page.Scheme != "http" && page.Scheme != "https" || page.Hostname() == "" {
		return nil, errors.New("want a URL such as http://receiver:9100/metrics")
	}
	return page, nil
}

// PrometheusCounter adds up the series that match on a page in Prometheus's text
// format. It tells notify when there are several.
func PrometheusCounter(page *url.URL, selector Selector, notify func(notice string)) Counter {
	// No proxy, which might cache, and no connection that could go stale in a trial.
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	var before map[string]uint64
	return func(ctx context.Context) (total uint64, _ error) {
		samples, err := scrape(ctx, client, page)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", page.Redacted(), err)
		}
		now, err := pick(samples, selector)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", page.Redacted(), err)
		}
		// In the sum, one series could cover for another.
		for series, old := range before {
			if value, ok := now[series]; !ok {
				return 0, fmt.Errorf("%s has gone from %s", series, page.Redacted())
			} else if value < old {
				return 0, ranBackwards(series, old, value)
			}
		}
		if len(now) > max(len(before), 1) {
			notify(fmt.Sprintf("adding up %d series: %s", len(now), some(slices.Collect(maps.Keys(now)))))
		}
		before = now
		for _, value := range now {
			total += value
		}
		return total, nil
	}
}

func scrape(ctx context.Context, client *http.Client, page *url.URL) (model.Vector, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // always a url.Error, which would repeat the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the answer is %.80s", response.Status)
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, maxPage+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxPage {
		return nil, fmt.Errorf("the page is larger than %s", units.Size(maxPage))
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(append(text, '\n')))
	if err != nil {
		return nil, fmt.Errorf("this is not Prometheus's text format: %.200s", err.Error())
	}
	return expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
}

// pick returns the value of each series that matches, of which there is at least one.
func pick(samples model.Vector, selector Selector) (map[string]uint64, error) {
	values := map[string]uint64{}
	var sameName, likely []string
	for _, sample := range samples {
		switch name := string(sample.Metric[model.MetricNameLabel]); {
		case selector.matches(sample.Metric):
			value, err := wholeCount(float64(sample.Value))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", sample.Metric, err)
			}
			values[sample.Metric.String()] = value
		case selector.names(sample.Metric):
			sameName = append(sameName, sample.Metric.String())
		case strings.Contains(name, selector.name) || strings.Contains(name, "packet"):
			likely = append(likely, name)
		}
	}
	if len(sameName) > 0 {
		likely = sameName
	}
	switch {
	case len(values) > 0:
		return values, nil
	case len(likely) > 0:
		return nil, fmt.Errorf("no series matches %s; it has %s", selector, some(likely))
	}
	return nil, fmt.Errorf("no series matches %s", selector)
}

// some lists the first few names.
func some(names []string) string {
	const most = 3
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
