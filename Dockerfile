FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:12.9-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home freshet
COPY --from=build /out/bin/freshet /usr/local/bin/
USER 10001
WORKDIR /home/freshet
EXPOSE 9464
ENTRYPOINT ["freshet"]
CMD ["run", "--config", "/etc/freshet", "-X", "http.listen=0.0.0.0:9464"]
