# The image that `cargo xtask dist` makes, with async-profiler. From the root of the checkout:
#   docker build -f deploy/Dockerfile -t localhost/pilotlight:0.1.0 .
FROM rust:1.95.0-bookworm AS build
RUN set -eu; version=4.5; \
    case $(uname -m) in \
      x86_64) arch=x64 sum=89546fbb9ee0fc5496c7edd4099b0709489bc78b0d8057ccbb4b801f6b032b62 ;; \
      aarch64) arch=arm64 sum=64c41d1465d60097439c50d7e924b4946f1f62b1cbd21ce5b034fad09c0d6979 ;; \
    esac; \
    curl --fail --silent --show-error --location --output /async-profiler.tar.gz \
      "https://github.com/async-profiler/async-profiler/releases/download/v$version/async-profiler-$version-linux-$arch.tar.gz"; \
    echo "$sum  /async-profiler.tar.gz" | sha256sum --check; \
    mkdir /async-profiler; \
    tar -xzf /async-profiler.tar.gz --strip-components=1 -C /async-profiler
WORKDIR /src
COPY . .
RUN cargo xtask dist --async-profiler /async-profiler

FROM scratch
COPY --from=build /src/target/dist/rootfs/ /
USER 65532:65532
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/pilotlight"]
