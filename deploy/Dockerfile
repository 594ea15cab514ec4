# From the repository's root:
#   docker build --file deploy/Dockerfile --tag msgode .
#   docker build --file deploy/Dockerfile --tag msgode:cuda --build-arg TORCH=cu132 .
FROM python:3.11-slim AS build
# The CUDA build of torch brings its own libraries, so the host needs only a driver.
ARG TORCH=cpu
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir "uv==0.14.0" \
    && uv venv /opt/msgode \
    && uv pip install --no-cache --compile-bytecode --python /opt/msgode --torch-backend "$TORCH" ".[avro]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home --home-dir /var/lib/msgode msgode
COPY --from=build /opt/msgode /opt/msgode
COPY config.yaml /etc/msgode/config.yaml
ENV PATH=/opt/msgode/bin:$PATH NUMBA_CACHE_DIR=/var/lib/msgode/kernels
USER 10001
WORKDIR /var/lib/msgode
VOLUME /var/lib/msgode
EXPOSE 9464
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
CMD ["msgode-daemon", "--config", "/etc/msgode/config.yaml", "--set", "http.host=0.0.0.0"]
