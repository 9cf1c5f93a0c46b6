# A global, two regions, their agents and an operator: `docker compose up -d`. See docs/deploy.md.
#
# Each controller makes its own secrets when it first starts. A one-shot *-token service then writes
# one, with the controller's pin, into a volume that only those who join with it can read.

x-container: &container
  image: ${DEMO_IMAGE:-meshjoin:demo}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  restart: unless-stopped

x-token: &token
  <<: *container
  command: token show --output /run/token/token
  network_mode: none
  healthcheck: { disable: true }

x-region: &region
  <<: *node
  command: run --role region --name c1 --parent global --secret-file /run/token/token --global-may manage
  depends_on:
    region-token: { condition: service_completed_successfully }

# No address is given: an agent finds its region by multicast.
x-agent: &agent
  <<: *node
  command: run --secret-file /run/token/token

services:
  global:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: ${DEMO_BUILD:-source}
    command: run --role global --region hq --name c1
    networks: [backbone]
    volumes: ["global-state:/var/lib/meshjoin"]

  region-token:
    <<: *token
    command: token show --tier region --output /run/token/token
    volumes: ["global-state:/var/lib/meshjoin:ro", "region-token:/run/token"]
    depends_on:
      global: { condition: service_healthy }

  laptop-token:
    <<: *token
    command: token create --operator admin --name laptop --output /run/token/token
    volumes: ["global-state:/var/lib/meshjoin:ro", "laptop-token:/run/token"]
    depends_on:
      global: { condition: service_healthy }

  laptop:
    <<: *node
    command: run --parent global --secret-file /run/token/token
    networks: [backbone]
    volumes: ["laptop-state:/var/lib/meshjoin", "laptop-token:/run/token:ro"]
    depends_on:
      laptop-token: { condition: service_completed_successfully }

  east:
    <<: *region
    environment: { MESHJOIN_REGION: east }
    networks: [backbone, east]
    volumes: ["east-state:/var/lib/meshjoin", "region-token:/run/token:ro"]

  east-token:
    <<: *token
    volumes: ["east-state:/var/lib/meshjoin:ro", "east-token:/run/token"]
    depends_on:
      east: { condition: service_healthy }

  east-agent:
    <<: *agent
    networks: [east]
    # The first has no name, so that each replica gets its own.
    volumes: ["/var/lib/meshjoin", "east-token:/run/token:ro"]
    depends_on:
      east-token: { condition: service_completed_successfully }

  west:
    <<: *region
    environment: { MESHJOIN_REGION: west }
    networks: [backbone, west]
    volumes: ["west-state:/var/lib/meshjoin", "region-token:/run/token:ro"]

  west-token:
    <<: *token
    volumes: ["west-state:/var/lib/meshjoin:ro", "west-token:/run/token"]
    depends_on:
      west: { condition: service_healthy }

  west-agent:
    <<: *agent
    networks: [west]
    volumes: ["/var/lib/meshjoin", "west-token:/run/token:ro"]
    depends_on:
      west-token: { condition: service_completed_successfully }

networks:
  backbone: { internal: true }
  east: { internal: true }
  west: { internal: true }

volumes:
  global-state:
  east-state:
  west-state:
  laptop-state:
  region-token:
  laptop-token:
  east-token:
  west-token:
