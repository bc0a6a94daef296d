# docker compose -f docker/compose.yaml run --rm cuexplain demo
x-common: &common
  user: "${CUEXPLAIN_USER:-1000:1000}"
  volumes:
    - "${CUEXPLAIN_DATA:-..}:/data"
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  cuexplain:
    <<: *common
    image: cuexplain:slim
    pull_policy: build
    build: { context: .., dockerfile: docker/Dockerfile, target: slim }
  rapids:
    <<: *common
    image: cuexplain:rapids
    pull_policy: build
    build: { context: .., dockerfile: docker/Dockerfile, target: rapids }
    profiles: [rapids]
    shm_size: 1gb
