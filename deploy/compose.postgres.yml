# Runs the region east as two replicas on PostgreSQL. Use it after compose.yml; see docs/deploy.md.

x-container: &container
  image: ${DEMO_IMAGE:-meshjoin:demo}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  environment:
    MESHJOIN_REGION: east
    MESHJOIN_LEDGER_URL: ${LEDGER_URL:?set it to the URL of the database}
    MESHJOIN_LEDGER_KEY_FILE: /run/ledger/key
  networks: [backbone, east, database]

services:
  # It keeps a key that is already there.
  ledger-key:
    <<: *container
    command: secret new --output /run/token/key
    network_mode: none
    healthcheck: { disable: true }
    volumes: ["ledger-key:/run/token"]
    depends_on:
      global: { condition: service_healthy }

  east:
    <<: *replica
    command: run --role region --name c1 --advertise east --parent global --secret-file /run/token/token
    volumes: ["ledger-key:/run/ledger:ro"]
    depends_on:
      ledger-key: { condition: service_completed_successfully }

  # It learns the region and its global from the ledger.
  east-replica:
    <<: [*container, *replica]
    restart: unless-stopped
    command: run --role region --name c2 --advertise east-replica
    volumes: ["east-replica-state:/var/lib/meshjoin", "ledger-key:/run/ledger:ro"]
    depends_on:
      east: { condition: service_healthy }

networks:
  database:
    external: true
    name: ${LEDGER_NETWORK:?set it to a Docker network from which the database can be reached}

volumes:
  east-replica-state:
  ledger-key:
