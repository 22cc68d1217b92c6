# Stores everything, and posts one message to Slack for each new problem and each regression. See docs/monitoring.md.
#
#   WEBHOOK_URL=https://hooks.slack.com/services/... capybara run -c alerts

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
  redact:  # a finding's summary may quote a trace; `content: drop` keeps that out of the store and the messages
  detect:

exporters:
  sqlite:  # to -db, else CAPYBARA_DB, else capybara.db. `capybara mute` writes here, and the webhook reads it
  webhook:
    endpoint: ${env:WEBHOOK_URL}
    format: slack  # or json
    repeat_after: 24h
    web_url: ${env:CAPYBARA_WEB_URL:-}  # where people open `capybara serve`, for links
  nop:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite, webhook]
    logs:  # GenAI log events are joined to their spans
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
    metrics:  # accepted and dropped, so that an app that sends them gets no errors
      receivers: [otlp]
      exporters: [nop]
