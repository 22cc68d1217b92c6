# Beside the apps: takes OTLP, masks secrets, and writes each run to one Kafka partition. See docs/scaling.md.
#
#   KAFKA_BROKERS=kafka-1:9092,kafka-2:9092 capybara run -c edge

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:CAPYBARA_OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:CAPYBARA_OTLP_HTTP:-127.0.0.1:4318}

processors:
  normalise:
  redact:  # Kafka keeps messages for days, so no secret may get there
  detect:  # finds leaked secrets, which the workers cannot see once masked. They run the other detectors
    before_workers: true

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKERS}"]
    # Messages hold prompts and answers. Beyond a network that you trust, add:
    # tls: {ca_file: /etc/capybara/kafka-ca.pem}
    # auth:
    #   sasl: {mechanism: SCRAM-SHA-512, username: edge, password: "${env:KAFKA_PASSWORD}"}
  nop:

service:
  state_dir: ${env:CAPYBARA_STATE_DIR:-capybara-edge.state}  # the queue: keep it on a disk that lasts
  pipelines:
    traces:
      receivers: [otlp]
      processors: [normalise, redact, detect]
      exporters: [kafka]
    logs:  # GenAI log events go to the worker that has their spans
      receivers: [otlp]
      processors: [normalise, redact, detect]
      exporters: [kafka]
    metrics:  # accepted and dropped, so that an app that sends them gets no errors
      receivers: [otlp]
      exporters: [nop]
