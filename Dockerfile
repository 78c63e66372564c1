# docker build .                     the CPU image
# docker build --target offline .    the same with its models inside: it starts with no network
# docker build --target gpu .        with CUDA's libraries
# docker build --target serving .    no torch: for a calibration exported with its models

# Any Debian with `python` 3.11 or later, and its venv module.
ARG BASE=python:3.12-slim-trixie
# `heic` brings a decoder that is under the GPL. Leave it out of an image that must not hold it.
ARG EXTRAS=dicom,heic,otel,postgres,s3

FROM $BASE AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/venv/bin:$PATH
WORKDIR /src
RUN python -m venv /opt/venv

FROM build AS build-cpu
# PyPI's torch brings gigabytes of CUDA wheels. Installed first, this one satisfies oodgate.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
COPY . .
ARG EXTRAS
# hadolint ignore=DL3013
RUN pip install ".[cpu,$EXTRAS]"

FROM build AS build-serving
COPY . .
ARG EXTRAS
# hadolint ignore=DL3013
RUN pip install "./packages/serving[learn,$EXTRAS]"

FROM build AS build-gpu
RUN pip install torch==2.14.1 torchvision==0.29.1
COPY . .
ARG EXTRAS
# hadolint ignore=DL3013
RUN pip install ".[gpu,$EXTRAS]"

FROM $BASE AS runtime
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

FROM runtime AS with-torch
COPY --from=build-cpu /opt/venv /opt/venv

FROM build-cpu AS models
ARG ZOOS=default
ENV HF_HOME=/opt/models/hub OODGATE_CACHE=/opt/models
# hadolint ignore=SC2086
RUN python docker/prepare.py $ZOOS && chmod -R a+rX /opt/models

FROM with-torch AS offline
COPY --from=models /opt/models /opt/models
ENV HF_HOME=/opt/models/hub HF_HUB_OFFLINE=1 OODGATE_PREPARED=/opt/models

FROM with-torch AS cpu
