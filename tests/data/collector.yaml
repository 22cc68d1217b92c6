# The keys that published Collector files use, in one. It is checked, never run.
extensions:
  health_check:
    endpoint: 0.0.0.0:13133
    path: /health/status
    check_collector_pipeline: {enabled: false, interval: 5m, exporter_failure_threshold: 5}
  file_storage/queue:
    directory: /var/lib/otelcol/queue
    timeout: 10s
    fsync: false
    compaction: {on_start: true, on_rebound: true, directory: /tmp/, max_transaction_size: 65_536}
  bearertokenauth/out: {scheme: Bearer, token: abc}
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: "[::]:4317"
        transport: tcp
        include_metadata: true
        max_recv_msg_size_mib: 16
        max_concurrent_streams: 100
        read_buffer_size: 524288
        keepalive:
          server_parameters: {max_connection_age: 5s, max_connection_age_grace: 1m}
          enforcement_policy: {min_time: 10s, permit_without_stream: true}
      http:
        endpoint: :4318
        cors:
          allowed_origins: ["http://*", "https://*"]
          allowed_headers: ["*"]
          max_age: 7200
processors:
  batch:
  batch/logs: {timeout: 10s, send_batch_size: 5000, send_batch_max_size: 10000}
  memory_limiter: {check_interval: 5s, limit_percentage: 80, spike_limit_percentage: 25}
exporters:
  otlp/tempo:
    endpoint: tempo:4317
    tls: {insecure: true}
    compression: ""
    balancer_name: round_robin
    keepalive: {time: 30s, timeout: 5s, permit_without_stream: true}
    retry_on_failure: {enabled: true, initial_interval: 5s, max_interval: 30s, max_elapsed_time: 300s}
    sending_queue: {enabled: true, num_consumers: 10, queue_size: 5000, storage: file_storage/queue}
  otlphttp:
    endpoint: https://otlp.example.com/otlp
    auth: {authenticator: bearertokenauth/out}
    compression: snappy
    sending_queue:
      block_on_overflow: true
      batch:
  file:
    path: ./traces.json
    flush_interval: 5s
    rotation:
  debug: {verbosity: detailed}
service:
  extensions: [health_check, file_storage/queue, bearertokenauth/out]
  telemetry:
    resource: {service.name: gateway}
    logs: {level: debug, encoding: json, initial_fields: {team: core}, output_paths: [stdout]}
    metrics:
      level: detailed
      readers:
        - pull: {exporter: {prometheus: {host: 0.0.0.0, port: 8888, without_units: true}}}
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlp/tempo, file, debug]}
    metrics: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlphttp]}
    logs: {receivers: [otlp], processors: [memory_limiter, batch/logs], exporters: [otlphttp]}
