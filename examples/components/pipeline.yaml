receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:CAPYBARA_OTLP_HTTP:-127.0.0.1:4318}
processors:
  normalise:
  assign:
    projects: {"shop*": retail, "*": unassigned}
  price:
  redact:
  detect:
exporters:
  sqlite:
  journal: {path: findings.jsonl}
service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [normalise, assign, price, redact, detect]
      exporters: [sqlite, journal]
