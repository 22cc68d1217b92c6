receivers:
  otlp:
processors:
  normalise:
  price:
  redact:
  detect:
    detectors:
      budget: {max_cost_usd: 0.50, max_tokens: 100000, max_turns: 6, max_duration: 10m}
exporters:
  sqlite:
service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
