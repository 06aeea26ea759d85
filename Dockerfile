ARG BUILD_IMAGE=rust:1.95-bookworm

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# For `ebbtide --version`, since the history is not copied.
ARG EBBTIDE_COMMIT
RUN cargo build --release --locked --workspace --bin ebbtide
# The whole image: the binary, the C libraries that it links to, and the certificate authorities.
RUN install -D target/release/ebbtide /image/usr/local/bin/ebbtide \
    && install -D -m 644 LICENSE /image/usr/share/doc/ebbtide/LICENSE \
    && cp --dereference --parents /etc/ssl/certs/ca-certificates.crt \
        $(ldd target/release/ebbtide | grep -o '/[^ ]*') /image

FROM scratch
LABEL org.opencontainers.image.title=ebbtide org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["ebbtide"]
CMD ["--help"]
