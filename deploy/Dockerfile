# The image that `cargo xtask dist` makes. From the root of the checkout:
#   docker build -f deploy/Dockerfile -t localhost/pilotlight:0.1.0 .
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo xtask dist

FROM scratch
COPY --from=build /src/target/dist/rootfs/ /
USER 65532:65532
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/pilotlight"]
