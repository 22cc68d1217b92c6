receivers:
  otlp:
processors:
  normalise:
  price:
  redact:
  detect:
    detectors:
      rules:
        define:
          - name: mail_after_web
            severity: error
            message: mail was sent after reading the web
            sequence: [fetch_url, send_email]
          - name: force_push
            message: history was overwritten
            when: {tool: shell, input: 'git push .*--force'}
          - name: slow_search
            severity: note
            when: {tool: search_*, duration_over: 5s}
exporters:
  sqlite:
service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [normalise, price, redact, detect]
      exporters: [sqlite]
