# docker build .                 the CPU image
# docker build --target gpu .    the image with CUDA's libraries
# docker build --target serving .    no torch: for a calibration exported with its models

FROM python:3.12-slim-trixie AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/venv/bin:$PATH
WORKDIR /src
RUN python -m venv /opt/venv

FROM build AS build-cpu
# PyPI's torch brings gigabytes of CUDA wheels. Installed first, this one satisfies oodgate.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
COPY pyproject.toml README.md LICENSE ./
COPY app app
# hadolint ignore=DL3013
RUN pip install ".[cpu,dicom,postgres,s3]"

FROM build AS build-serving
COPY LICENSE ./
COPY packages/serving packages/serving
COPY app app
# hadolint ignore=DL3013
RUN pip install "./packages/serving[dicom,learn,postgres,s3]"

FROM build AS build-gpu
RUN pip install torch==2.14.1 torchvision==0.29.1
COPY pyproject.toml README.md LICENSE ./
COPY app app
# hadolint ignore=DL3013
RUN pip install ".[dicom,gpu,postgres,s3]"

FROM python:3.12-slim-trixie AS runtime
RUN useradd --uid 10001 --create-home --home-dir /data oodgate
# Everything that is written goes under /data, so the rest can be read-only.
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/data \
    OODGATE_CACHE=/data/cache \
    OODGATE_HOST=0.0.0.0 \
    OODGATE_PORT=8000
COPY docker/classifier.py docker/healthcheck.py /opt/
WORKDIR /data
USER 10001
EXPOSE 8000
# The first start downloads the models and may calibrate.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60m CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["oodgate"]
CMD ["serve"]

FROM runtime AS gpu
COPY --from=build-gpu /opt/venv /opt/venv

FROM runtime AS serving
COPY --from=build-serving /opt/venv /opt/venv

FROM runtime AS cpu
COPY --from=build-cpu /opt/venv /opt/venv
