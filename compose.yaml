# Trunkline on PostgreSQL, reachable from this machine only. See docs/deployment.md.
services:
  trunkline:
    build: .
    command: ["serve", "--host", "0.0.0.0", "--workers", "2"]
    environment:
      TRUNKLINE_DATABASE_URL: postgresql://trunkline@database/trunkline
      PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
      TRUNKLINE_SECRET_KEY: ${TRUNKLINE_SECRET_KEY:?Make one with openssl rand -hex 32}
    ports: ["127.0.0.1:8400:8400"]
    volumes: ["data:/data"]
    stop_grace_period: 40s
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: trunkline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "trunkline"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  data:
  database:
