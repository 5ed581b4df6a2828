GO ?= go
TESTFLAGS ?=
# A pattern for the packages that `make test` leaves out.
WITHOUT ?= /nictest
# How many packages it tests at once. That is more than the CPUs, since the slowest packages mostly wait.
PACKAGES_AT_ONCE ?= $(shell expr $$(nproc) + 1)

# The commit for --version, in the form that cmd/udpreplay/version.go reads.
STAMP = $(shell [ -e .git ] && git log -1 --format='%ct,%H,%(describe:tags,match=v[0-9]*)')
DIRTY = $(shell [ -e .git ] && [ -n "$$(git status --porcelain)" ] && echo ,dirty)
GO_LDFLAGS = -X main.checkoutStamp=$(STAMP)$(DIRTY)

.PHONY: build test test-drivers lint bench

build:
	CGO_ENABLED=0 $(GO) build -ldflags "$(GO_LDFLAGS)" -o udpreplay ./cmd/udpreplay

# Ends with a line for each thing that tests were skipped for want of.
test:
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && chmod 755 "$$scratch" && : >"$$scratch/skips" && \
	UDPREPLAY_TEST_BUILDS="$$scratch" UDPREPLAY_TEST_SKIP_LOG="$$scratch/skips" \
		$(GO) test -count=1 -timeout 30m -p $(PACKAGES_AT_ONCE) $(TESTFLAGS) $$($(GO) list ./... | grep -Ev '$(WITHOUT)') && \
	cut -f1 "$$scratch/skips" | sort | uniq -c | sed -E 's/^ *([0-9]+) /skipped \1 for want of /'

# Sends through real network drivers, in a QEMU guest.
test-drivers:
	$(GO) test -count=1 -timeout 30m -v $(TESTFLAGS) ./internal/testing/nictest

lint:
	$(GO) vet ./...
	GOARCH=arm64 $(GO) vet ./...
	golangci-lint run

# Measures the figures of docs/performance.md, as root on an idle machine. Options:
#   ONLY=rate,pacing  ROUNDS=5  QUICK=1  SKA=PATH  TCPREPLAY=PATH  PEERS='TEMPLATE;...'  OUT=build/bench  CHARTS=docs
# `go run ./internal/testing/bench --help` lists the parts and explains the templates.
bench: build
	CGO_ENABLED=0 $(GO) build -o build/tools/bench ./internal/testing/bench
	@exec build/tools/bench $(if $(QUICK),--quick) $(if $(ONLY),--only "$$ONLY") $(if $(ROUNDS),--rounds "$$ROUNDS") \
		--ska "$$SKA" --tcpreplay "$$TCPREPLAY" --peers "$$PEERS" $(if $(OUT),--out "$$OUT") --charts "$$CHARTS"

.PHONY: dist

# Archives and Debian packages, in dist/.
dist:
	GO="$(GO)" GO_LDFLAGS="$(GO_LDFLAGS)" scripts/dist

.PHONY: docs

# Writes the list of flags and exit statuses.
docs:
	$(GO) test -count=1 ./cmd/udpreplay -run TestCommandReferenceIsCurrent -rewrite
