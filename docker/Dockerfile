# From the project's root: docker build -f docker/Dockerfile -t stream-anomaly .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md docker/constraints.txt ./
COPY stream_anomaly stream_anomaly
COPY connectors connectors
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -c constraints.txt ".[apprise,avro,confluent,protobuf]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /data detector
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
# The state and the compiled kernels go here.
WORKDIR /data
VOLUME /data
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
ENTRYPOINT ["stream-anomaly"]
CMD ["run", "/etc/stream-anomaly/config.yaml"]
