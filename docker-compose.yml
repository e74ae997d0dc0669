# `docker compose up` benchmarks a planner, and shows it at http://127.0.0.1:8000. See docs/compose.md.
name: driving

x-container: &container
  image: driving-server
  pull_policy: never
  user: ${DRIVING_USER:-1000:1000}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  DRIVING_HOME: /var/lib/driving
  DRIVING_DATABASE: postgresql://driving@database:5432/driving
  DRIVING_DATABASE_PASSWORD_FILE: /secrets/database

# What runs the user's code.
x-job: &job
  <<: *container
  environment: *environment
  working_dir: /project
  volumes:
    - home:/var/lib/driving
    - secrets:/secrets:ro
    - ${DRIVING_PROJECT:-./examples}:/project:ro
    - ${DRIVING_DATA:-data}:/data:ro
    - ${DRIVING_RESULTS:-./results}:/results
  depends_on:
    leaderboard: {condition: service_healthy}

x-ray: &ray
  <<: *job
  profiles: [ray]
  image: driving-ray
  shm_size: 2gb
  environment:
    <<: *environment
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN_PATH: /secrets/ray
    RAY_USAGE_STATS_ENABLED: "0"

x-gpu: &gpu
  resources:
    reservations:
      devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  # The only service that runs our code as root, for a moment and with no network.
  prepare:
    <<: *container
    build: {context: ., args: {EXTRAS: "${DRIVING_EXTRAS:-server}"}}
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    command: python /opt/prepare.py ${DRIVING_USER:-1000:1000} /secrets /var/lib/driving /results
    volumes:
      - home:/var/lib/driving
      - secrets:/secrets
      - ${DRIVING_RESULTS:-./results}:/results

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: driving
      POSTGRES_DB: driving
      POSTGRES_PASSWORD_FILE: /secrets/database
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets:ro
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, driving]
      interval: 2s
      retries: 60
    depends_on:
      prepare: {condition: service_completed_successfully}

  leaderboard:
    <<: *container
    restart: unless-stopped
    command: driving leaderboard serve --host 0.0.0.0 --port 8000 --require-token
    environment:
      <<: *environment
      DRIVING_ALLOWED_HOSTS: leaderboard,${DRIVING_ALLOWED_HOSTS:-localhost}
    ports: ["127.0.0.1:${DRIVING_PORT:-8000}:8000"]
    volumes:
      - home:/var/lib/driving
      - secrets:/secrets:ro
      - ${DRIVING_DATA:-data}:/data:ro
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/api/health', timeout=4)"]
      interval: 5s
      retries: 24
    depends_on:
      database: {condition: service_healthy}

  benchmark:
    <<: *job
    command: >-
      driving submit "${DRIVING_PLANNER:-my_planner.py:RouteFollower}" --suite "${DRIVING_SCENES:-demo}"
      --name "${DRIVING_NAME:-example}" --out "/results/${DRIVING_NAME:-example}" ${DRIVING_FLAGS:-}

  carla:
    profiles: [carla]
    image: ${DRIVING_CARLA_IMAGE:-carlasim/carla:0.9.16}
    restart: unless-stopped
    command: bash CarlaUE4.sh -RenderOffScreen -nosound
    environment: {NVIDIA_DRIVER_CAPABILITIES: all}
    deploy: *gpu
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/2000"]
      interval: 10s
      retries: 30

  carla-benchmark:
    <<: *job
    profiles: [carla]
    image: driving-carla
    build:
      context: .
      # Only Python 3.10 has wheels of both 0.9.15 and 0.9.16.
      args: {EXTRAS: carla, PYTHON: "3.10", PINS: "carla==${DRIVING_CARLA_VERSION:-0.9.16}"}
    command: >-
      driving bench "/data/${DRIVING_ROUTES:-routes.xml}" --planner "${DRIVING_PLANNER:-my_planner.py:RouteFollower}"
      --maps "/data/${DRIVING_TOWNS:-maps}" --simulator carla --host carla --out "/results/${DRIVING_NAME:-example}-carla"
    depends_on:
      prepare: {condition: service_completed_successfully}
      carla: {condition: service_healthy}

  train:
    <<: *job
    profiles: [gpu]
    image: driving-train
    build: {context: ., args: {EXTRAS: train}}
    command: >-
      driving train ${DRIVING_TRAIN:-grpo --init learned} --device cuda --out "/results/${DRIVING_NAME:-example}-train"
    deploy: *gpu
    depends_on:
      prepare: {condition: service_completed_successfully}

  ray-head:
    <<: *ray
    build: {context: ., args: {EXTRAS: "${DRIVING_EXTRAS:-server},ray"}}
    command: ray start --head --port 6379 --num-cpus 0 --include-dashboard false --disable-usage-stats --block
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 6379), 4)"]
      interval: 5s
      retries: 24
    depends_on:
      prepare: {condition: service_completed_successfully}

  ray-worker:
    <<: *ray
    restart: unless-stopped
    command: ray start --address ray-head:6379 --num-cpus ${DRIVING_RAY_CPUS:-1} --block
    deploy: {replicas: "${DRIVING_RAY_NODES:-2}"}
    healthcheck:
      test: [CMD, python, -c, "from ray._private.services import find_node_ids; assert find_node_ids()"]
      interval: 10s
      retries: 12
    depends_on:
      ray-head: {condition: service_healthy}

  # It joins as a node with no CPU, since a driver must be on a node.
  ray-benchmark:
    <<: *ray
    entrypoint: [sh, -c, 'ray start --address ray-head:6379 --num-cpus 0 && exec "$$@"', sh]
    command: >-
      driving submit "${DRIVING_PLANNER:-my_planner.py:RouteFollower}" --suite "${DRIVING_SCENES:-demo}"
      --name "${DRIVING_NAME:-example} on Ray" --out "/results/${DRIVING_NAME:-example}-ray" --ray ray-head:6379
      ${DRIVING_FLAGS:-}
    depends_on:
      leaderboard: {condition: service_healthy}
      ray-worker: {condition: service_healthy}

volumes:
  database:
  secrets:
  home:
  data:
