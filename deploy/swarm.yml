# openssl rand -hex 32 | docker secret create covey_token -
# COVEY_IMAGE=... COVEY_ACTOR_IMAGE=... docker stack deploy -c deploy/swarm.yml covey
version: "3.9"

x-environment: &environment
  COVEY_EVOLVER_HOST: evolver
  COVEY_STATE_DIR: /data/state
  COVEY_TOKEN_FILE: /run/secrets/covey_token

x-restart: &restart { condition: on-failure, delay: 2s }

x-service: &service
  image: ${COVEY_IMAGE:-covey}
  environment: *environment
  init: true
  stop_grace_period: 60s
  secrets: [covey_token]
  volumes: [data:/data]
  deploy: { restart_policy: *restart }

services:
  evolver:
    <<: *service
    command: [evolver, "${COVEY_CONFIG:-pendulum}", --continue, --host, 0.0.0.0, --dashboard-port, "8080", --linger, "15"]
    ports:
      - { target: 61000, published: 61000, mode: host }
      - { target: 8080, published: 8080, mode: host }
    deploy:
      restart_policy: *restart
      # Volumes are local, so it must come back on the node that has the run.
      placement: { constraints: [node.role == manager] }
      # Without a virtual address in between, it sees each worker at that worker's own.
      endpoint_mode: dnsrr

  replay:
    <<: *service
    command: [replay]

  learner:
    <<: *service
    command: [learner]

  actor:
    <<: *service
    image: ${COVEY_ACTOR_IMAGE:-covey-actor}
    deploy: { replicas: 8, restart_policy: *restart }

volumes:
  data:

secrets:
  covey_token: { external: true }
