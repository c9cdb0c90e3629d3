# Five relays in one container, and an invited agent in another. In this directory:
#
#   docker compose run --rm relays init --host relays
#   docker compose up --detach relays
#   export MIRROR_CREDENTIALS=$(docker compose exec -T relays mirror invite worker)
#   docker compose up --detach worker
#   docker compose exec relays mirror request --as alice --to worker/shout hello
#
# Relays that share a machine fall together, so this is for development.

x-mirror: &mirror
  image: mirrornet
  build:
    context: ../..
    dockerfile: packaging/docker/Dockerfile
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped

services:
  relays:
    <<: *mirror
    command: [up]
    volumes: ["network:/var/lib/mirror"]

  worker:
    <<: *mirror
    command: [serve, --inbox, shout, --, tr, a-z, A-Z]
    environment: [MIRROR_CREDENTIALS]
    volumes: ["worker:/var/lib/mirror"]

volumes:
  network:
  worker:
