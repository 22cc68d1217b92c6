# What `capybara run` does without -c: take OTLP, coding agents' logs and RAG captures, find what went wrong, and store it.
# Secrets are masked, and nothing is sent anywhere.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:CAPYBARA_OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:CAPYBARA_OTLP_HTTP:-127.0.0.1:4318}
  coding_agents:  # the logs of Claude Code, Codex and others, if there are any
    since: 24h
  capture:  # RAG runs from the Python SDK, if there are any

processors:
  normalise:
  price:
  redact:
  detect:

exporters:
  sqlite:  # to -db, else CAPYBARA_DB, else capybara.db
  nop:

service:
  pipelines:
    traces:
      receivers: [otlp, coding_agents, capture]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
    logs:  # GenAI log events are joined to their spans, and coding agents' become runs
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
    metrics:  # accepted and dropped, so that an app that sends them gets no errors
      receivers: [otlp]
      exporters: [nop]
