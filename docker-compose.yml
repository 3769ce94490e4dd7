# docker compose up            one container at http://127.0.0.1:8000
# docker compose up haproxy    the cluster profile, three nodes at http://127.0.0.1:8080
# The log gives the dashboard's link, with its token. See docs/deployment.md.

name: unsmear

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-unsmear: &unsmear
  <<: *confined
  build: .
  environment: &settings
    UNSMEAR_TOKEN:
    UNSMEAR_ALLOWED_HOSTS:
    UNSMEAR_ALLOWED_ORIGINS:

x-node: &node
  <<: *unsmear
  profiles: [cluster]
  environment:
    <<: *settings
    UNSMEAR_STORE: redis://valkey:6379
  depends_on:
    valkey:
      condition: service_healthy

services:
  unsmear:
    <<: *unsmear
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["sessions:/data"]

  node1: *node
  node2: *node
  node3: *node

  valkey:
    <<: *confined
    profiles: [cluster]
    image: valkey/valkey:8
    user: valkey
    # Every write is on disk before it is acknowledged: clients discard what the nodes call durable.
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --save, ""]
    volumes: ["valkey:/data"]
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 1m

  haproxy:
    <<: *confined
    profiles: [cluster]
    image: haproxy:3.2
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [node1, node2, node3]

volumes:
  sessions:
  valkey:
