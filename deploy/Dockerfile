# From the checkout: docker build -f deploy/Dockerfile --target api --build-arg SHA=$(git rev-parse HEAD) .
#                    docker build -f deploy/Dockerfile --target worker --build-arg ENGINE=gpu .

# Any Debian or Ubuntu image with Python 3.11 or later, its headers, and pip.
ARG BASE=python:3.11-slim
# gpu or cpu. Give it even for the default: buildah 1.28 otherwise skips the stage that it selects.
ARG ENGINE=gpu

FROM ${BASE} AS builder
RUN pip install --no-cache-dir --target /opt/uv uv
RUN /opt/uv/bin/uv venv /opt/stoker
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/stoker UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src

FROM builder AS api-packages
COPY . .
# The last two only serve `stoker up`.
RUN uv pip install --constraint cli/stoker_cli/requirements/cpu.txt ".[server]" && uv pip uninstall py-rattler uv

FROM builder AS stoker-alone
COPY . .
RUN uv pip install --no-deps .

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home stoker && install -d -o stoker /data/files /data/cache
ENV PATH=/opt/stoker/bin:$PATH XDG_CACHE_HOME=/data/cache PYTHONUNBUFFERED=1
WORKDIR /home/stoker

FROM runtime AS api
COPY --from=api-packages /opt/stoker /opt/stoker
ARG SHA LABEL
ENV STOKER_BUILD_SHA=$SHA STOKER_DOCKER_LABEL=$LABEL
USER 10001
EXPOSE 8000
CMD ["stoker", "api", "--host", "0.0.0.0"]

FROM runtime AS engine
# Triton and torch.compile build against Python's headers at run time. The last line stops a base that lacks them.
RUN apt-get update && apt-get install -y --no-install-recommends g++ libnuma1 && rm -rf /var/lib/apt/lists/* \
    && echo '#include <Python.h>' \
    | gcc -fsyntax-only -x c -I "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" -
ARG ENGINE
# Set to 0 when the builder mounts a cache at /root/.cache/uv.
ARG UV_NO_CACHE=1
COPY cli/stoker_cli/requirements/${ENGINE}.txt /opt/pins.txt
# Installed in place, since a copy from another stage would write the engine's gigabytes twice.
RUN --mount=type=bind,from=builder,source=/opt/uv,target=/opt/uv \
    export UV_CACHE_DIR=/root/.cache/uv UV_LINK_MODE=copy \
    && /opt/uv/bin/uv venv /opt/stoker \
    && /opt/uv/bin/uv pip install --python /opt/stoker --compile-bytecode --no-deps -r /opt/pins.txt
# Triton, FlashInfer and the driver keep their caches under HOME, so this is the one folder that must be writable.
# torch asks for the user's name, which a uid other than 10001 would not have.
ENV HOME=/data/cache USER=stoker

FROM engine AS engine-gpu
# NVIDIA's container toolkit reads the first. GKE does without it, and mounts the driver at /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM engine AS engine-cpu
# Says that the CPU is meant. Without it, a worker refuses to start on a host whose card it cannot use.
ENV CUDA_VISIBLE_DEVICES=""

FROM engine-${ENGINE} AS worker
# A layer of its own, so that a new release does not send the engine again.
COPY --from=stoker-alone /opt/stoker /opt/stoker
USER 10001
CMD ["stoker", "worker", "--model", "chat", "--health-port", "8001"]
