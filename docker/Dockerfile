# Any Debian or Ubuntu image whose python3 is 3.11 or newer. CUDA 13 comes from NVIDIA's wheels,
# and the driver from the host.
ARG BASE=ubuntu:24.04

# hadolint ignore=DL3006
FROM ${BASE} AS python
# Package versions follow BASE, so they cannot be pinned here.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates libgomp1 python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --uid 10001 --create-home --no-log-init explainer \
    && install --directory --owner explainer /data
# The caches do not live in a home folder, so that they also serve `docker run --user`.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONPATH=/opt/cuexplain \
    NUMBA_CACHE_DIR=/var/cache/numba \
    CUPY_CACHE_DIR=/tmp/cupy \
    MPLCONFIGDIR=/tmp/matplotlib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY benchmarks /opt/cuexplain/benchmarks
WORKDIR /data
ENTRYPOINT ["cuexplain"]
CMD ["--help"]

FROM python AS rapids
RUN --mount=type=bind,target=/source sh /source/docker/install.sh rapids,dask
USER 10001

# Last, so that it is the default target.
FROM python AS slim
RUN --mount=type=bind,target=/source sh /source/docker/install.sh cuda13
USER 10001
