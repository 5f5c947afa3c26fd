# Each target installs what it lacks on Debian, and says so. docs/testing.md
# describes them all.

.PHONY: demo bench lint test test-host test-race test-guest test-cross deps

# Tests count on having the machine's cores to themselves.
.NOTPARALLEL:

demo: deps
	go build -o bin/ ./cmd/ibv-pingpong
	@if bin/ibv-pingpong --list; then sim=; else \
		sim='--sim mlx5'; echo 'No usable RDMA device: running on a simulated adapter.'; \
	fi; set -x; bin/ibv-pingpong $$sim --loopback -c

bench: deps
	go run ./internal/bench/report

lint: deps
	go vet ./...
	ci/tool golangci-lint run

test: test-host test-race test-guest test-cross

test-host: deps
	go test ./...

test-race: deps
	go test -race ./...

test-guest:
	ci/guest-test ./...

test-cross:
	CGO_ENABLED=0 go vet ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go vet ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=386 go vet ./...

deps:
	@ci/need build
