# A whole fleet on one machine. See docs/fleet.md.
name: pegboard

x-pegboard: &pegboard
  build:
    context: .
    args:
      EXTRAS: postgres,temporal,redis,mongodb
  init: true
  restart: unless-stopped
  stop_grace_period: 70s
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }
    redis: { condition: service_started }
    mongodb: { condition: service_started }

# A variable with no value here is passed on from your environment or .env, if it is set there.
x-environment: &environment
  PEGBOARD_DATABASE_URL: postgresql://pegboard:${POSTGRES_PASSWORD:?choose a password of letters and digits}@postgres/pegboard
  PEGBOARD_REDIS_URL: redis://redis
  PEGBOARD_MONGODB_URL: mongodb://mongodb
  OPEN_METEO_API_KEY:
  WEATHER_API_KEY:
  OPEN_WEATHER_MAP_API_KEY:
  GOOGLE_MAPS_API_KEY:
  NYC_OPEN_DATA_APP_TOKEN:

services:
  worker:
    <<: *pegboard
    entrypoint: [pegboard]
    command: [worker]
    deploy:
      replicas: 2
    environment:
      <<: *environment
      TEMPORAL_ADDRESS: temporal:7233
      PEGBOARD_MODEL: ${PEGBOARD_MODEL:?name the workers' model, such as groq:openai/gpt-oss-120b}
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      GROQ_API_KEY:
      OPENROUTER_API_KEY:

  # For a team, add a token for each person and an access file. See docs/team.md.
  gateway:
    <<: *pegboard
    command: [--stateless]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *environment
      PEGBOARD_TOKEN: ${PEGBOARD_TOKEN:?choose the operator's bearer token for the gateway}
      PEGBOARD_MAX_CONNECTIONS:
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
      interval: 10s
      start_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: pegboard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up the database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pegboard]
      interval: 2s
      retries: 30

  # Temporal's development server: one process, with no authentication.
  temporal:
    image: temporalio/temporal:1.9.1
    restart: unless-stopped
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 2s
      retries: 30

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-ttl]

  mongodb:
    image: mongo:8
    restart: unless-stopped
    volumes: ["mongodb:/data/db"]

volumes:
  postgres:
  temporal:
  mongodb:
