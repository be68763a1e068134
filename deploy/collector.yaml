# For the OpenTelemetry Collector's contrib distribution: metrics to Prometheus 3, events to a file.
#   POD_IP          The address to listen on, IPv4 or IPv6, without brackets. Whoever can reach it can send records.
#   PROMETHEUS_URL  Where Prometheus is.
#   RECORDS_DIR     The folder of the events, for `gpuledger report`.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: "[${env:POD_IP:-127.0.0.1}]:4317"
      http:
        endpoint: "[${env:POD_IP:-127.0.0.1}]:4318"

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

# There is no batch processor and no queue. Either would acknowledge what is not yet stored, and the
# agent never sends again what has been acknowledged. Until then, the agent is the queue.
exporters:
  # Prometheus needs --web.enable-otlp-receiver.
  otlphttp/prometheus:
    metrics_endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp/v1/metrics
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false
  # Usage records are the basis for invoices: put this on a persistent volume.
  file/events:
    path: ${env:RECORDS_DIR:-/var/lib/otelcol}/gpuledger-events.jsonl
    create_directory: true
    # Only with rotation is a request written before it is acknowledged. Otherwise it waits in a buffer
    # for up to a second. A restart appends to the file, and `append` is not allowed beside this.
    # The exporter never calls fsync: to outlast a power cut too, mount the volume with `sync`.
    rotation:
      max_megabytes: 100
      # Keeps every file. The default deletes all but the last 100.
      max_backups: 0

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlphttp/prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [file/events]
