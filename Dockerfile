# docs/containers.md describes both images. The bases must be Debian's, and the
# runtime's release no older than the builder's.
ARG GO_IMAGE=golang:1.26-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${GO_IMAGE} AS toolchain
WORKDIR /src
COPY ci/lib.sh ci/need ci/
RUN ci/need build && rm -rf /var/lib/apt/lists/*
COPY go.mod go.sum ./
RUN go mod download

FROM toolchain AS build
COPY . .
RUN go build -trimpath -ldflags=-s -o /out/ ./cmd/ibv-pingpong

# Runs the Soft-RoCE suite in a guest, with no privilege and no network.
FROM toolchain AS test
ENV GOIBV_CACHE=/var/cache/goibv
COPY ci/guest-image ci/guest-init ci/
RUN ci/need guest peers && ci/guest-image && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 tester
COPY . .
USER tester
CMD ["ci/guest-test", "./..."]

FROM ${RUNTIME_IMAGE} AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends libibverbs1 librdmacm1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ibv-pingpong /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["ibv-pingpong"]
