FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/trunkline \
 && /opt/trunkline/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres,scripts,semantic,traces]'

FROM python:3.12-slim
COPY --from=build /opt/trunkline /opt/trunkline
RUN useradd --system --uid 10001 --create-home trunkline && install -d -o trunkline -m 700 /data
USER trunkline
ENV PATH=/opt/trunkline/bin:$PATH TRUNKLINE_DATA_DIR=/data TRUNKLINE_LOG_FORMAT=json
VOLUME /data
EXPOSE 8400
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/healthz')"]
ENTRYPOINT ["trunkline"]
CMD ["serve", "--host", "0.0.0.0"]
