# The chart puts the labels of kubeApi.podLabels and kubeApi.namespaceLabels in the place of the label `team`.
groups:
  - name: gpuledger.records
    rules:
      # In physical GPUs.
      - record: team:gpu_workload_allocated_time_seconds:rate5m
        expr: sum by (k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name) (rate(gpu_workload_allocated_time_seconds_total{gpu_owner_kind="pod"}[5m]))
      - record: team:gpu_workload_busy_time_seconds:rate5m
        expr: sum by (k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name) (rate(gpu_workload_busy_time_seconds_total{gpu_owner_kind="pod"}[5m]))
      # Held less busy is not idle: part of it may be unmeasured, or video work.
      - record: team:gpu_workload_unmeasured_time_seconds:rate5m
        expr: sum by (k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name) (rate(gpu_workload_unmeasured_time_seconds_total{gpu_owner_kind="pod"}[5m]))
      - record: team:gpu_workload_encoder_time_seconds:rate5m
        expr: sum by (k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name) (rate(gpu_workload_encoder_time_seconds_total{gpu_owner_kind="pod"}[5m]))
      - record: team:gpu_workload_decoder_time_seconds:rate5m
        expr: sum by (k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name) (rate(gpu_workload_decoder_time_seconds_total{gpu_owner_kind="pod"}[5m]))
      # In watts.
      - record: team:gpu_workload_energy_joules:rate5m
        expr: sum by (k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name) (rate(gpu_workload_energy_joules_total{gpu_owner_kind="pod"}[5m]))

  - name: gpuledger.workloads
    rules:
      - alert: GpuAllocationIdle
        # Held time falls short of the share if the agent was down. Most pods have no video series, hence `unless`.
        # Jobs inside a pod have series of their own, which the last clause counts for the pod.
        expr: |
          gpu_workload_allocation_ratio > 0
            and gpu_workload_allocation_ratio offset 2h > 0
            and rate(gpu_workload_allocated_time_seconds_total[2h]) > 0.9 * gpu_workload_allocation_ratio
            and increase(gpu_workload_busy_time_seconds_total[2h]) == 0
            and gpu_workload_utilization_ratio == 0
            unless increase(gpu_workload_unmeasured_time_seconds_total[2h]) > 0
            unless increase(gpu_workload_encoder_time_seconds_total[2h]) > 0
            unless increase(gpu_workload_decoder_time_seconds_total[2h]) > 0
            unless ignoring (slurm_job_id, batch_job_id) (
              increase(gpu_workload_busy_time_seconds_total{gpu_owner_kind="pod"}[2h]) > 0
                or increase(gpu_workload_encoder_time_seconds_total{gpu_owner_kind="pod"}[2h]) > 0
                or increase(gpu_workload_decoder_time_seconds_total{gpu_owner_kind="pod"}[2h]) > 0
            )
        labels:
          severity: info
        annotations:
          summary: >-
            {{ if $labels.k8s_pod_name }}{{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }}
            {{- else }}Slurm job {{ $labels.slurm_job_id }}{{ end }}
            {{- with $labels.gpu_workload_name }}{{ if ne . $labels.k8s_pod_name }} of {{ $labels.gpu_workload_kind }} {{ . }}{{ end }}{{ end }}
            {{- with or $labels.user_name $labels.user_id }} of user {{ . }}{{ end }}
            {{- with $labels.slurm_account }} in account {{ . }}{{ end }}
            {{- with $labels.slurm_partition }} on partition {{ . }}{{ end }}
            has held {{ $value }} of a GPU for two hours without using it.
      - alert: GpuUseUnrequested
        # By the counter, so that a job which ended between two scrapes is reported too.
        expr: increase(gpu_workload_unrequested_time_seconds_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $place := or $labels.k8s_pod_name $labels.container_name $labels.container_id $labels.systemd_unit }}
            {{- if $labels.slurm_job_id }}Slurm job {{ $labels.slurm_job_id }}{{ with $place }} in {{ . }}{{ end }}
            {{- else if $labels.batch_job_id }}Job {{ $labels.batch_job_id }}{{ with $place }} in {{ . }}{{ end }}
            {{- else }}{{ or $place "A process" }}{{ end }}
            {{- with $labels.gpu_workload_name }}{{ if ne . $labels.k8s_pod_name }} of {{ $labels.gpu_workload_kind }} {{ . }}{{ end }}{{ end }}
            {{- with or $labels.user_name $labels.user_id }} of user {{ . }}{{ end }}
            {{- with $labels.slurm_account }} in account {{ . }}{{ end }}
            used {{ $labels.hw_id }} on {{ $labels.k8s_node_name }} without asking.

  - name: gpuledger.devices
    rules:
      - alert: GpuFailed
        expr: hw_status{hw_state="failed"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.k8s_node_name }} is lost or does not answer."
      - alert: GpuErrors
        expr: increase(hw_errors_total{error_type=~"uncorrected|xid"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.k8s_node_name }} has new {{ $labels.error_type }} errors."

  - name: gpuledger.agent
    rules:
      - alert: GpuledgerSilent
        # A push has no `up`. The last clause spares nodes that kube-state-metrics saw leave.
        expr: |
          group by (k8s_node_name) (present_over_time(gpuledger_info[1h]))
            unless group by (k8s_node_name) (present_over_time(gpuledger_info[5m]))
            unless on (k8s_node_name) label_replace(
              present_over_time(kube_node_info[1h]) unless on (node) present_over_time(kube_node_info[2m]),
              "k8s_node_name", "$1", "node", "(.+)")
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.k8s_node_name }} has stopped reporting."
      - alert: GpuledgerSourceDown
        # A node without GPUs, or with passthrough only, never has NVML.
        expr: |
          gpuledger_source_up{source!="store"} == 0
            unless max_over_time(gpuledger_source_up{source="nvml"}[1d]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.k8s_node_name }} can't read {{ $labels.source }}. Run `gpuledger doctor` there."
      - alert: GpuledgerPausedTooLong
        expr: gpuledger_pause_age_seconds > 1800
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.k8s_node_name }} has measured no use for {{ $value | humanizeDuration }}, because GPU Operator has paused its clients. The agent's log names the label."
      - alert: GpuledgerLosingData
        expr: |
          sum by (k8s_node_name) (
            increase(gpuledger_events_lost_total[15m])
            + increase(gpuledger_samples_rejected_total[15m])
            + increase(gpuledger_caps_exceeded_total[15m])
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.k8s_node_name }} keeps losing events, rejecting samples or passing a cap."
      - alert: GpuledgerUseUnattributed
        expr: rate(gpu_workload_busy_time_seconds_total{gpu_owner_kind="unattributed"}[15m]) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.hw_id }} on {{ $labels.k8s_node_name }} is used by no known owner."
      - alert: GpuledgerAllocationUnresolved
        expr: gpu_workload_unresolved > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.k8s_pod_name }}{{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }}
            {{- else }}Slurm job {{ $labels.slurm_job_id }}{{ end }}
            holds {{ $labels.gpu_resource_name }} that names no known GPU, and is not billed for it.
      - alert: GpuledgerAllocationsOverlap
        # The counter rises once, when the overlap begins.
        expr: increase(gpuledger_allocations_overlapping_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Pods or jobs on {{ $labels.k8s_node_name }} came to hold more than all of a device. The agent's log names the device."

  - name: gpuledger.ledger
    rules:
      - alert: GpuledgerStoreDown
        expr: gpuledger_source_up{source="store"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The agent on {{ $labels.k8s_node_name }} can't write its ledger, so a restart would lose usage records. Run `gpuledger doctor` there."
      - alert: GpuledgerRecordsUndelivered
        # Records for downtime are old when they are made, so `for` gives them time to go out.
        expr: gpuledger_records_undelivered_age_seconds > 900
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A usage record on {{ $labels.k8s_node_name }} has waited {{ $value | humanizeDuration }} for the collector. The agent's log says why."
      - alert: GpuledgerRecordsDiscarded
        # Either counter can be absent, and a sum would then be empty.
        expr: |
          group by (k8s_node_name) (
            increase(gpuledger_records_dropped_total[1h]) > 0 or increase(gpuledger_records_refused_total[1h]) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.k8s_node_name }} dropped usage records for lack of room, or the collector refused some for good."

  - name: gpuledger.archive
    rules:
      - alert: GpuledgerArchiveDown
        expr: |
          group (present_over_time(gpuledger_archive_store_up[1d]))
            unless group (gpuledger_archive_store_up == 1 and gpuledger_archive_roll_up == 1)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The archive has stopped, or can't write its file or list the nodes. A node that goes now is missing from the bill. The archive's log says why."
      - alert: GpuledgerArchiveFilling
        expr: gpuledger_archive_free_bytes < 0.15 * (gpuledger_archive_free_bytes + gpuledger_archive_size_bytes)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The archive's disk has {{ $value | humanize1024 }}B left. Enlarge it, as the archive drops no record."
      - alert: GpuledgerNodeUnarchived
        expr: gpuledger_archive_silence_seconds > 600 and on (job, instance) gpuledger_archive_store_up == 1
        labels:
          severity: warning
        annotations:
          summary: "The archive has not heard the agent of {{ $labels.k8s_node_name }} for {{ $value | humanizeDuration }}. The archive's log says why."
      - alert: GpuledgerNodeLost
        expr: increase(gpuledger_archive_nodes_lost_total[1h]) > 0
        labels:
          severity: info
        annotations:
          summary: "A node went without a last pull. The bill's coverage says how much it lacks."
