# docker compose -f docker-compose.yml -f deploy/gpu.yml up
services:
  learner:
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
