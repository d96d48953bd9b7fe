# A coordinator, gateway or worker: docker build -f infra/Dockerfile --build-arg EXTRA=worker .
FROM python:3.11-slim
ARG EXTRA
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRA:?}]" \
    && useradd --uid 10001 --create-home toolrail
USER 10001
WORKDIR /home/toolrail
