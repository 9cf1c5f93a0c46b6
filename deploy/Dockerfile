# The build context is the repository's root.

# There is no mkdir in an empty image, but WORKDIR makes a folder that can be copied.
FROM scratch AS folder
WORKDIR /empty

FROM folder AS base
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=folder --chown=65532:65532 /empty /var/lib/meshjoin
COPY --from=folder --chown=65532:65532 /empty /run/token
USER 65532:65532
ENV PATH=/usr/bin MESHJOIN_STATE_DIR=/var/lib/meshjoin
VOLUME /var/lib/meshjoin
EXPOSE 32005/tcp 32005/udp
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["meshjoin", "status"]
ENTRYPOINT ["meshjoin"]
CMD ["run"]

# Takes a static binary from deploy/meshjoin and pulls nothing. It stands before the Rust stage
# because the classic builder runs every stage up to its target.
FROM base AS prebuilt
COPY deploy/meshjoin /usr/bin/meshjoin

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --release --locked --bin meshjoin -- -C target-feature=+crt-static

FROM base AS source
COPY --from=build /src/target/release/meshjoin /usr/bin/meshjoin
