GO ?= go
TESTFLAGS ?=

.PHONY: build test lint

build:
	CGO_ENABLED=0 $(GO) build -o udpreplay ./cmd/udpreplay

# Ends with a line for each thing that tests were skipped for want of.
test:
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && chmod 755 "$$scratch" && : >"$$scratch/skips" && \
	UDPREPLAY_TEST_BUILDS="$$scratch" UDPREPLAY_TEST_SKIP_LOG="$$scratch/skips" \
		$(GO) test -count=1 -timeout 30m $(TESTFLAGS) ./... && \
	cut -f1 "$$scratch/skips" | sort | uniq -c | sed -E 's/^ *([0-9]+) /skipped \1 for want of /'

lint:
	$(GO) vet ./...
	GOARCH=arm64 $(GO) vet ./...
	golangci-lint run
