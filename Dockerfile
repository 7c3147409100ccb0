# docker build -t warmfront .
# docker run --stop-timeout 630 -p 127.0.0.1:8787:8787 -p 127.0.0.1:8788:8788 -v warmfront:/var/lib/warmfront warmfront

FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --profile dist --locked --bin warmfront && mkdir -p /empty/warmfront

# It has the C library and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /build/target/dist/warmfront /usr/local/bin/warmfront
COPY --from=build --chown=65532:65532 /empty/ /var/lib/
USER 65532:65532
# This makes /var/lib/warmfront the state folder of every command, `report` included.
ENV XDG_DATA_HOME=/var/lib
VOLUME /var/lib/warmfront
EXPOSE 8787 8788
ENTRYPOINT ["/usr/local/bin/warmfront"]
CMD ["serve", "--listen", "0.0.0.0:8787", "--admin", "0.0.0.0:8788"]
