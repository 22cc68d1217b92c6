# Follows trace files as they grow and rotate, and opens no port. Any format that `capybara import` reads will do.

receivers:
  file:
    include: ["${env:CAPYBARA_FILES:-traces/}"]

processors:
  normalise:
  price:
  redact:
  detect:

exporters:
  sqlite:  # to -db, else CAPYBARA_DB, else capybara.db

service:
  pipelines:
    traces:
      receivers: [file]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
    logs:  # GenAI log events, in OTLP files, are joined to their spans
      receivers: [file]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
