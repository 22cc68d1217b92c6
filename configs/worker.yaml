# A worker: reads its share of the runs from Kafka, evaluates them, and stores them in PostgreSQL. It needs no
# durable disk. See docs/scaling.md.
#
#   KAFKA_BROKERS=kafka-1:9092,kafka-2:9092 CAPYBARA_DB=postgresql://capybara@db/capybara capybara run -c worker

receivers:
  kafka:
    brokers: ["${env:KAFKA_BROKERS}"]
    group_id: capybara
    # tls and auth as in edge.yaml

processors:
  normalise:
  price:
  redact:  # for what another writer, such as a Collector, has not masked
  detect:

exporters:
  postgres:
    dsn: ${env:CAPYBARA_DB}

service:
  state_dir: ${env:CAPYBARA_STATE_DIR:-}  # set it where two workers share a machine
  pipelines:
    traces:
      receivers: [kafka]
      processors: [normalise, price, redact, detect]
      exporters: [postgres]
    logs:  # GenAI log events are joined to their spans
      receivers: [kafka]
      processors: [normalise, price, redact, detect]
      exporters: [postgres]
