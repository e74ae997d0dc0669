# docker-compose.yml builds this; docs/compose.md explains both.
ARG PYTHON=3.12
FROM python:${PYTHON}-slim AS build
ARG EXTRAS=server
ARG PINS=
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH DRIVING_HOME=/var/lib/driving
WORKDIR /source
COPY pyproject.toml README.md ./
COPY driving driving
RUN pip install --no-cache-dir ".[$EXTRAS]" $PINS

# Compile the kernels now, so that no container has to.
WORKDIR /tmp/warm-up
RUN driving doctor
RUN driving bench hazards --limit 1 --planner expert
RUN driving bench demo --limit 1 --traffic idm
RUN driving bench demo --limit 1 --mode pseudo
RUN driving render demo --out view.png

FROM python:${PYTHON}-slim
RUN useradd --uid 1000 --no-create-home --home-dir /var/lib/driving driving
COPY --from=build /opt/venv /opt/venv
COPY --from=build --chown=driving:driving /var/lib/driving /var/lib/driving
COPY docker/prepare.py /opt/prepare.py
ENV PATH=/opt/venv/bin:$PATH DRIVING_HOME=/var/lib/driving HOME=/var/lib/driving USER=driving PYTHONUNBUFFERED=1
USER driving
WORKDIR /var/lib/driving
CMD ["driving", "--help"]
