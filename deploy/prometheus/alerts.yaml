# Alert rules for Prometheus: list this file under `rule_files`. The thresholds are starting points.
# They expect capybara to be scraped as the job `capybara`. See docs/monitoring.md.
groups:
  - name: agents
    rules:
      - alert: AgentRunsFailing
        expr: |
          sum by (service, environment) (increase(capybara_runs_total{status="error"}[15m]))
            / (sum by (service, environment) (increase(capybara_runs_total[15m])) >= 20) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.service }} fail"

      - alert: AgentRunsGoingWrong
        expr: |
          sum by (service, environment, type) (increase(capybara_findings_total{severity="error"}[15m]))
            / on (service, environment) group_left ()
              (sum by (service, environment) (increase(capybara_runs_total[15m])) >= 20) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} has {{ $value | printf "%.2f" }} {{ $labels.type }} findings per run'

      - alert: AgentRunsSlow
        expr: |
          histogram_quantile(0.95, sum by (le, service, environment) (rate(gen_ai_invoke_agent_duration_seconds_bucket[15m]))) > 120
            and sum by (service, environment) (increase(capybara_runs_total[15m])) >= 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One run in twenty of {{ $labels.service }} takes over {{ $value | humanizeDuration }}"

      - alert: ModelCallsFailing
        expr: |
          sum by (service, environment, model) (increase(capybara_model_calls_total{status="error"}[15m]))
            / (sum by (service, environment, model) (increase(capybara_model_calls_total[15m])) >= 20) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls from {{ $labels.service }} to {{ $labels.model }} fail"

      - alert: ToolCallsFailing
        expr: |
          sum by (service, environment, tool) (increase(capybara_tool_calls_total{status="error"}[15m]))
            / (sum by (service, environment, tool) (increase(capybara_tool_calls_total[15m])) >= 20) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls from {{ $labels.service }} to {{ $labels.tool }} fail"

      - alert: AgentSpendingHigh
        expr: sum by (service, environment) (increase(capybara_cost_usd_total[1h])) > 50
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} spent ${{ $value | printf "%.0f" }} in the last hour'

  - name: capybara
    rules:
      - alert: CapybaraDown
        expr: up{job="capybara"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "capybara at {{ $labels.instance }} cannot be scraped"

      - alert: CapybaraRefusingData
        expr: sum by (instance, reason) (rate(capybara_receiver_refused_requests_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "capybara refuses requests ({{ $labels.reason }}), so senders may lose data"

      - alert: CapybaraQueueFilling
        expr: otelcol_exporter_queue_size{job="capybara"} / otelcol_exporter_queue_capacity > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.exporter }} is {{ $value | humanizePercentage }} full: its upstream is down or slow"

      - alert: CapybaraDeadLetters
        expr: capybara_exporter_set_aside_items > 0
        labels: {severity: warning}
        annotations:
          summary: "The upstream of {{ $labels.exporter }} refused data for good: see `capybara resend`"
