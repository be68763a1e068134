# Sends the usage records to ClickHouse, for `gpuledger report --clickhouse`. Give it after collector.yaml:
#   otelcol-contrib --config collector.yaml --config collector-clickhouse.yaml
# ClickHouse does not fsync an insert by default, and the exporter can't ask it to. After the first start, run:
#   ALTER TABLE otel.gpuledger_records MODIFY SETTING fsync_after_insert = 1, fsync_part_directory = 1
exporters:
  clickhouse:
    # Such as tcp://clickhouse:9000. The report needs the HTTP port, 8123.
    endpoint: ${env:CLICKHOUSE_ENDPOINT}
    database: otel
    # The exporter sets `ttl` only on a table that it creates, and the usual `otel_logs` often has one.
    logs_table_name: gpuledger_records
    username: ${env:CLICKHOUSE_USER}
    password: ${env:CLICKHOUSE_PASSWORD}
    # Keeps records for ever. Leave `json` off too: the report reads the attributes as maps.
    ttl: 0s
    # An agent sends small requests, so ClickHouse gathers them. It answers once they are written.
    async_insert: true
    connection_params:
      wait_for_async_insert: "1"
    # A queue would acknowledge what is not yet stored. The agent tries again by itself.
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

service:
  pipelines:
    logs:
      exporters: [clickhouse]
