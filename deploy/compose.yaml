# PostgreSQL, the service and a CPU worker. docs/deployment.md says how to fill .env.
name: fitd

services:
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: fitd
      POSTGRES_PASSWORD: &password ${DATABASE_PASSWORD:?add it to deploy/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets a new database up answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fitd]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

  service:
    <<: &confined
      read_only: true
      tmpfs: [/tmp]
      cap_drop: [ALL]
      security_opt: [no-new-privileges:true]
      restart: unless-stopped
    build: {context: .., target: service}
    command: [serve]
    environment:
      FITD_DATABASE_URL: postgresql://fitd@database/fitd
      PGPASSWORD: *password
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - files:/data
    depends_on:
      database: {condition: service_healthy}

  worker:
    <<: *confined
    build: {context: .., target: all-in-one}
    command: [worker]
    environment:
      FITD_URL: http://service:8000
      FITD_TOKEN: ${WORKER_TOKEN:-}
    volumes:
      - cache:/data
    # A worker has no port, and exits when it cannot go on.
    healthcheck: {disable: true}
    stop_grace_period: 2m
    # This also stops it before the service, to which it hands its job back.
    depends_on:
      service: {condition: service_healthy}

volumes:
  database:
  files:
  cache:
