# An OpenTelemetry Collector that takes Freshet's OTLP and offers it to Prometheus.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ENDPOINT:-0.0.0.0:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ENDPOINT:-0.0.0.0:4318}

exporters:
  prometheus:
    endpoint: ${env:PROMETHEUS_ENDPOINT:-0.0.0.0:8889}
    # Until then, a dead controller's last lag is served as if it were current. Keep this at a few
    # times OTEL_METRIC_EXPORT_INTERVAL.
    metric_expiration: 90s

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
