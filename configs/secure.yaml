# On a network: TLS and a token on both ports, with a health check, Prometheus metrics and JSON logs.
#
#   CAPYBARA_TLS_CERT=cert.pem CAPYBARA_TLS_KEY=key.pem CAPYBARA_TOKENS=tokens.txt capybara run -c secure

extensions:
  bearertokenauth:
    filename: ${env:CAPYBARA_TOKENS:-/etc/capybara/tokens}  # one a line; a change counts at once
  health_check:
    endpoint: ${env:CAPYBARA_HEALTH:-127.0.0.1:13133}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:CAPYBARA_OTLP_GRPC:-0.0.0.0:4317}
        auth: {authenticator: bearertokenauth}
        tls: &tls
          cert_file: ${env:CAPYBARA_TLS_CERT:-/etc/capybara/cert.pem}
          key_file: ${env:CAPYBARA_TLS_KEY:-/etc/capybara/key.pem}
          # client_ca_file: /etc/capybara/clients.pem  # for mutual TLS
          reload_interval: 1h
      http:
        endpoint: ${env:CAPYBARA_OTLP_HTTP:-0.0.0.0:4318}
        auth: {authenticator: bearertokenauth}
        tls: *tls

processors:
  normalise:
  price:
  redact:
  detect:

exporters:
  sqlite:  # to -db, else CAPYBARA_DB, else capybara.db
  nop:

service:
  extensions: [bearertokenauth, health_check]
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
      exporters: [sqlite]
    logs:  # GenAI log events are joined to their spans
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
    metrics:  # accepted and dropped, so that an app that sends them gets no errors
      receivers: [otlp]
      exporters: [nop]
