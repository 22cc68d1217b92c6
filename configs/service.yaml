# Runs unattended between a host's apps and an upstream, with retention, a health check,
# Prometheus metrics and JSON logs. See docs/production.md.
#
#   UPSTREAM=http://collector:4318 capybara run -c service

extensions:
  health_check:
    endpoint: ${env:CAPYBARA_HEALTH:-127.0.0.1:13133}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:CAPYBARA_OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:CAPYBARA_OTLP_HTTP:-127.0.0.1:4318}

processors:
  normalise:
  price:
  redact:
  detect:

exporters:
  sqlite:  # to -db, else CAPYBARA_DB, else capybara.db
    retention: {max_age: 30d, max_size_mib: 10240}
  otlp_http:
    endpoint: ${env:UPSTREAM:-http://127.0.0.1:14318}

service:
  extensions: [health_check]
  telemetry:
    logs: {encoding: json}
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:CAPYBARA_METRICS_HOST:-127.0.0.1}
                port: ${env:CAPYBARA_METRICS_PORT:-8888}
  pipelines:
    traces:
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite, otlp_http]
    logs:  # GenAI log events are joined to their spans
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite, otlp_http]
    metrics:
      receivers: [otlp]
      processors: [redact]
      exporters: [otlp_http]
