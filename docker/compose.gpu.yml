# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up
#
# It needs the NVIDIA Container Toolkit, and driver 580 or later for CUDA 13.

services:
  gate:
    build: { context: ., target: gpu }
    environment: { OODGATE_DEVICE: cuda }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
