# From the top of the checkout: docker build -f conf/fleet/Dockerfile -t catraca .
FROM debian:12-slim AS build
WORKDIR /source
COPY conf/packaging/install-dependencies conf/packaging/
RUN conf/packaging/install-dependencies package
COPY . .
RUN cmake -S . -B /build -G Ninja && cmake --build /build --target package

FROM debian:12-slim
COPY --from=build /build/*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*
USER 65534:65534
EXPOSE 8080 9090
ENTRYPOINT ["catraca"]
CMD ["run", "-c", "/etc/catraca/catraca.yaml"]
