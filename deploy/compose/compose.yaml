# Three replicas that share a store, behind nginx on 127.0.0.1:7333.
name: seedbed

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 35s # longer than the daemon's drain

services:
  seedbed:
    <<: *confined
    build: ../..
    deploy:
      replicas: 3
    environment:
      SEEDBED_TOKEN: ${SEEDBED_TOKEN:?make one with openssl rand -hex 32}
    volumes:
      - store:/var/lib/seedbed
    healthcheck:
      # The image has no HTTP client, but bash can open a socket.
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/7333 &&
          printf 'GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n' >&3 &&
          head -n1 <&3 | grep -q ' 200 '
      interval: 5s
      timeout: 3s

  nginx:
    <<: *confined
    image: docker.io/nginxinc/nginx-unprivileged:stable-alpine
    depends_on:
      seedbed:
        condition: service_healthy
        restart: true # nginx looks the replicas up only as it starts
    ports:
      - 127.0.0.1:7333:8080 # plain HTTP, so add TLS before you open it wider
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - /tmp # uploads wait here, on disk

volumes:
  store:
