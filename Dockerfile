# Two targets: `full` runs every role, and `actor` is a slim worker without torch.
ARG BASE=python:3.12-slim

FROM ${BASE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 covey && install --directory --owner covey /data /secrets
COPY requirements /opt/covey/requirements
WORKDIR /opt/covey
RUN pip install --constraint requirements/constraints.txt --requirement requirements/actor.txt

FROM base AS actor
# What your environment needs, such as "gymnasium[box2d]".
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || pip install --constraint requirements/constraints.txt $PACKAGES
COPY . .
RUN pip install --no-deps .
USER 10001
WORKDIR /data
ENTRYPOINT ["covey"]
CMD ["actor"]

FROM base AS full
# With a C++ compiler the learner compiles its update.
RUN command -v g++ || (apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists)
# PyPI's torch brings 4 GB of CUDA. PyTorch's own index has a build for CPUs alone.
ARG TORCH_INDEX=""
RUN pip install --constraint requirements/constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY . .
# Covey's extras that the evolver needs, such as "mlflow,wandb".
ARG EXTRAS=""
RUN pip install --constraint requirements/constraints.txt ".${EXTRAS:+[$EXTRAS]}"
USER 10001
WORKDIR /data
ENTRYPOINT ["covey"]
CMD ["--help"]
