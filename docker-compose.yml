# One machine:  docker compose up
# Replicas:     docker compose --profile cluster up api worker

x-cluster: &cluster
  build: {context: ., args: {EXTRAS: "[cluster,delta,export]"}}
  profiles: [cluster]
  restart: unless-stopped
  init: true
  stop_grace_period: 60s
  environment:
    LATENTIA_API_KEYS: ${LATENTIA_API_KEYS:-}
    LATENTIA_STORE: s3://latentia/store
    LATENTIA_QUEUE: redis://valkey:6379
    LATENTIA_CLUSTER: tcp://dask-scheduler:8786
    LATENTIA_DATA_ROOTS: s3://latentia/lake
    AWS_ENDPOINT: http://s3:8333
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: latentia
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:-unpublished}
  depends_on:
    valkey: {condition: service_started}
    bucket: {condition: service_completed_successfully}
    dask-worker: {condition: service_started}

services:
  latentia:
    build: .
    restart: unless-stopped
    init: true
    stop_grace_period: 60s
    ports: ["127.0.0.1:8000:8000"]
    environment:
      LATENTIA_API_KEYS: ${LATENTIA_API_KEYS:-}
    volumes: ["models:/data"]

  api:
    <<: *cluster
    ports: ["127.0.0.1:8001-8002:8000"]
    volumes: ["key:/data"]  # If no key is set, the replicas share a generated key.
    deploy: {replicas: 2}

  worker:
    <<: *cluster
    command: [worker]
    healthcheck: {disable: true}
    deploy: {replicas: 2}

  # The scheduler executes any code that it receives, so it listens only on the
  # compose network, and its port is not published. Dask serves HTTP even without a dashboard.
  dask-scheduler:
    <<: *cluster
    entrypoint: [dask, scheduler, --interface=eth0, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
    command: []
    healthcheck: {disable: true}
    depends_on: []

  dask-worker:
    <<: *cluster
    entrypoint:
      [dask, worker, "tcp://dask-scheduler:8786", --interface=eth0, --no-dashboard,
       "--dashboard-address=127.0.0.1:0"]
    command: []
    healthcheck: {disable: true}
    depends_on: [dask-scheduler]
    deploy: {replicas: 2}

  valkey:
    image: valkey/valkey:8
    profiles: [cluster]
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    profiles: [cluster]
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -master.telemetry=false]
    environment:
      AWS_ACCESS_KEY_ID: latentia
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:-unpublished}
    volumes: ["objects:/data"]

  bucket:
    image: chrislusf/seaweedfs:4.18
    profiles: [cluster]
    depends_on: [s3]
    # A new SeaweedFS accepts one write, then blocks the second for longer than a fit's storage
    # timeout. The two probe writes absorb that delay.
    entrypoint:
      - sh
      - -ec
      - |
        run_weed_command() { echo "$$@" | weed shell -master s3:9333; }
        until run_weed_command s3.bucket.list | grep -q latentia; do
          run_weed_command s3.bucket.create -name latentia || sleep 1
        done
        for probe in first second; do
          echo up > /tmp/$$probe
          until weed filer.copy /tmp/$$probe http://s3:8888/buckets/latentia/probes/; do sleep 1; done
        done

volumes:
  key:
  models:
  objects:
