# From the repository's root: docker build -f deploy/Dockerfile -t ifmatch .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && mkdir /state

# Only libc and the public certificate authorities: no shell and no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/ifmatch /usr/local/bin/ifmatch
COPY --from=build --chown=65532:65532 /state /var/lib/ifmatch
USER 65532:65532
# The one place that ifmatch writes, so the root filesystem can be read-only.
VOLUME /var/lib/ifmatch
ENV IFMATCH_HOME=/var/lib/ifmatch/home
ENTRYPOINT ["/usr/local/bin/ifmatch"]
CMD ["serve", "--config", "/etc/ifmatch/ifmatch.yaml"]
