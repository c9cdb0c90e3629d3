# The `mirror` command. From the root of the repository:
#   docker build -f packaging/docker/Dockerfile -t mirrornet .

FROM rust:1.90-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin mirror

FROM debian:bookworm-slim
COPY --from=build /src/target/release/mirror /usr/local/bin/mirror
RUN useradd --uid 10001 --home-dir /var/lib/mirror mirror \
    && install -d -o mirror -g mirror -m 700 /var/lib/mirror
# Kubernetes can tell that a user is not root only by its number.
USER 10001
# All state goes here by default, so the rest can be read-only.
ENV HOME=/var/lib/mirror
WORKDIR /var/lib/mirror
VOLUME /var/lib/mirror
ENTRYPOINT ["mirror"]
CMD ["--help"]
