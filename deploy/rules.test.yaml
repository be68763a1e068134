# promtool test rules deploy/rules.test.yaml
rule_files: [chart/files/rules.yaml]
evaluation_interval: 1m

tests:
  - name: teams add up their pods, and nothing else
    interval: 1m
    input_series:
      - {series: 'gpu_workload_allocated_time_seconds_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="one"}', values: 0+15x10}
      - {series: 'gpu_workload_allocated_time_seconds_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="two"}', values: 0+60x10}
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="two"}', values: 0+30x10}
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="host"}', values: 0+30x10}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="one"}', values: 0+15x10}
      - {series: 'gpu_workload_encoder_time_seconds_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="two"}', values: 0+45x10}
      - {series: 'gpu_workload_decoder_time_seconds_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="two"}', values: 0+7.5x10}
      - {series: 'gpu_workload_energy_joules_total{gpu_owner_kind="pod",k8s_pod_label_team="a",k8s_pod_name="two"}', values: 0+6000x10}
      - {series: 'gpu_workload_energy_joules_total{gpu_owner_kind="idle"}', values: 0+3000x10}
    promql_expr_test:
      - expr: team:gpu_workload_allocated_time_seconds:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'team:gpu_workload_allocated_time_seconds:rate5m{k8s_pod_label_team="a"}', value: 1.25}]
      - expr: team:gpu_workload_busy_time_seconds:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'team:gpu_workload_busy_time_seconds:rate5m{k8s_pod_label_team="a"}', value: 0.5}]
      - expr: team:gpu_workload_unmeasured_time_seconds:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'team:gpu_workload_unmeasured_time_seconds:rate5m{k8s_pod_label_team="a"}', value: 0.25}]
      - expr: team:gpu_workload_encoder_time_seconds:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'team:gpu_workload_encoder_time_seconds:rate5m{k8s_pod_label_team="a"}', value: 0.75}]
      - expr: team:gpu_workload_decoder_time_seconds:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'team:gpu_workload_decoder_time_seconds:rate5m{k8s_pod_label_team="a"}', value: 0.125}]
      - expr: team:gpu_workload_energy_joules:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'team:gpu_workload_energy_joules:rate5m{k8s_pod_label_team="a"}', value: 100}]

  - name: idle spares new pods, recent work, unknown use and ended pods
    interval: 10m
    input_series:
      - {series: 'gpu_workload_allocation_ratio{k8s_namespace_name="n",k8s_pod_name="idle"}', values: 0.25x15}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_namespace_name="n",k8s_pod_name="idle"}', values: 0+150x15}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_namespace_name="n",k8s_pod_name="idle"}', values: 7x15}
      - {series: 'gpu_workload_utilization_ratio{k8s_namespace_name="n",k8s_pod_name="idle"}', values: 0x15}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="new"}', values: _x9 1x6}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="new"}', values: _x9 0+600x6}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="new"}', values: _x9 0x6}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="new"}', values: _x9 0x6}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="bursty"}', values: 1x15}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="bursty"}', values: 0+600x15}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="bursty"}', values: 0x7 9x7}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="bursty"}', values: 0x15}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="passthrough"}', values: 1x15}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="passthrough"}', values: 0+600x15}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="on-a-failed-gpu"}', values: 1x15}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="on-a-failed-gpu"}', values: 0+600x15}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="on-a-failed-gpu"}', values: 7x15}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="ended"}', values: 1x14 0}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="ended"}', values: 0+600x15}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="ended"}', values: 0x15}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="ended"}', values: 0x15}
    alert_rule_test:
      - {alertname: GpuAllocationIdle, eval_time: 110m, exp_alerts: []}
      - alertname: GpuAllocationIdle
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: info, k8s_namespace_name: "n", k8s_pod_name: idle}
            exp_annotations: {summary: n/idle has held 0.25 of a GPU for two hours without using it.}

  - name: video work is not idle, until it has stopped for two hours
    interval: 10m
    input_series:
      # 70% of the encoder, and nothing else.
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="transcoder"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="transcoder"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="transcoder"}', values: 0x30}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="transcoder"}', values: 0x30}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{k8s_pod_name="transcoder"}', values: 0x30}
      - {series: 'gpu_workload_encoder_time_seconds_total{k8s_pod_name="transcoder"}', values: 0+420x30}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="player"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="player"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="player"}', values: 0x30}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="player"}', values: 0x30}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{k8s_pod_name="player"}', values: 0x30}
      - {series: 'gpu_workload_decoder_time_seconds_total{k8s_pod_name="player"}', values: 0+60x30}
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="finished"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="finished"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="finished"}', values: 0x30}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="finished"}', values: 0x30}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{k8s_pod_name="finished"}', values: 0x30}
      - {series: 'gpu_workload_encoder_time_seconds_total{k8s_pod_name="finished"}', values: 0+420x9 4200x20}
    alert_rule_test:
      - {alertname: GpuAllocationIdle, eval_time: 150m, exp_alerts: []}
      - alertname: GpuAllocationIdle
        eval_time: 300m
        exp_alerts:
          - exp_labels: {severity: info, k8s_pod_name: finished}
            exp_annotations: {summary: /finished has held 1 of a GPU for two hours without using it.}

  - name: unmeasured time is not idle
    interval: 10m
    input_series:
      # Its GPU hangs from the first hour on.
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="hung"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="hung"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="hung"}', values: 0x6}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="hung"}', values: 0x6}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{k8s_pod_name="hung"}', values: 0x6 600+600x23}
      # Its GPU hangs for the second hour, and then answers again.
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="recovered"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="recovered"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="recovered"}', values: 0x6 _x5 0x18}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="recovered"}', values: 0x6 _x5 0x18}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{k8s_pod_name="recovered"}', values: 0x6 600+600x4 3600x18}
      # The agent is down for that hour, so no counter has it.
      - {series: 'gpu_workload_allocation_ratio{k8s_pod_name="restarted"}', values: 1x6 _x5 1x18}
      - {series: 'gpu_workload_allocated_time_seconds_total{k8s_pod_name="restarted"}', values: 0+600x6 _x5 0+600x18}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_pod_name="restarted"}', values: 0x6 _x5 0x18}
      - {series: 'gpu_workload_utilization_ratio{k8s_pod_name="restarted"}', values: 0x6 _x5 0x18}
      - {series: 'gpu_workload_unmeasured_time_seconds_total{k8s_pod_name="restarted"}', values: 0x6 _x5 0x18}
    alert_rule_test:
      - {alertname: GpuAllocationIdle, eval_time: 150m, exp_alerts: []}
      - alertname: GpuAllocationIdle
        eval_time: 300m
        exp_alerts:
          - exp_labels: {severity: info, k8s_pod_name: recovered}
            exp_annotations: {summary: /recovered has held 1 of a GPU for two hours without using it.}
          - exp_labels: {severity: info, k8s_pod_name: restarted}
            exp_annotations: {summary: /restarted has held 1 of a GPU for two hours without using it.}

  - name: a pod is not idle while a job inside it works, but a Slurm job is beside its user's busy one
    interval: 10m
    input_series:
      - {series: 'gpu_workload_allocation_ratio{gpu_owner_kind="pod",k8s_pod_name="slurmd"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{gpu_owner_kind="pod",k8s_pod_name="slurmd"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="pod",k8s_pod_name="slurmd"}', values: 0x30}
      - {series: 'gpu_workload_utilization_ratio{gpu_owner_kind="pod",k8s_pod_name="slurmd"}', values: 0x30}
      # It ends after 100 minutes.
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="pod",k8s_pod_name="slurmd",slurm_job_id="1"}', values: 0+300x10}
      - {series: 'gpu_workload_allocation_ratio{gpu_owner_kind="pod",k8s_pod_name="condor"}', values: 1x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{gpu_owner_kind="pod",k8s_pod_name="condor"}', values: 0+600x30}
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="pod",k8s_pod_name="condor"}', values: 0x30}
      - {series: 'gpu_workload_utilization_ratio{gpu_owner_kind="pod",k8s_pod_name="condor"}', values: 0x30}
      - {series: 'gpu_workload_encoder_time_seconds_total{gpu_owner_kind="pod",k8s_pod_name="condor",batch_job_id="2"}', values: 0+300x30}
      - {series: 'gpu_workload_allocation_ratio{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="3"}', values: 0.5x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="3"}', values: 0+300x30}
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="3"}', values: 0+300x30}
      - {series: 'gpu_workload_utilization_ratio{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="3"}', values: 0.5x30}
      - {series: 'gpu_workload_allocation_ratio{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="4"}', values: 0.5x30}
      - {series: 'gpu_workload_allocated_time_seconds_total{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="4"}', values: 0+300x30}
      - {series: 'gpu_workload_busy_time_seconds_total{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="4"}', values: 0x30}
      - {series: 'gpu_workload_utilization_ratio{gpu_owner_kind="slurm",user_name="ann",slurm_account="physics",slurm_partition="gpu",slurm_job_id="4"}', values: 0x30}
    alert_rule_test:
      - alertname: GpuAllocationIdle
        eval_time: 150m
        exp_alerts:
          - &asleep
            exp_labels: {severity: info, gpu_owner_kind: slurm, user_name: ann, slurm_account: physics, slurm_partition: gpu, slurm_job_id: "4"}
            exp_annotations: {summary: Slurm job 4 of user ann in account physics on partition gpu has held 0.5 of a GPU for two hours without using it.}
      - alertname: GpuAllocationIdle
        eval_time: 300m
        exp_alerts:
          - *asleep
          - exp_labels: {severity: info, gpu_owner_kind: pod, k8s_pod_name: slurmd}
            exp_annotations: {summary: /slurmd has held 1 of a GPU for two hours without using it.}

  - name: unrequested use names each kind of owner
    interval: 1m
    input_series:
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",slurm_job_id="7",user_name="ann",slurm_account="physics"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",slurm_job_id="8",k8s_pod_name="slurmd-0",gpu_workload_kind="NodeSet",gpu_workload_name="slurmd"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",batch_job_id="9.pbs",systemd_unit="pbs.service"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",container_id="abc",container_name="ollama"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",k8s_pod_name="bare",gpu_workload_kind="Pod",gpu_workload_name="bare"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",user_id="1000",user_name="bob"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",user_id="1001"}', values: 0 3x30}
    alert_rule_test:
      - alertname: GpuUseUnrequested
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, slurm_job_id: "7", user_name: ann, slurm_account: physics}
            exp_annotations: {summary: Slurm job 7 of user ann in account physics used GPU-1 on n1 without asking.}
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, slurm_job_id: "8", k8s_pod_name: slurmd-0, gpu_workload_kind: NodeSet, gpu_workload_name: slurmd}
            exp_annotations: {summary: Slurm job 8 in slurmd-0 of NodeSet slurmd used GPU-1 on n1 without asking.}
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, batch_job_id: "9.pbs", systemd_unit: pbs.service}
            exp_annotations: {summary: Job 9.pbs in pbs.service used GPU-1 on n1 without asking.}
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, container_id: abc, container_name: ollama}
            exp_annotations: {summary: ollama used GPU-1 on n1 without asking.}
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, k8s_pod_name: bare, gpu_workload_kind: Pod, gpu_workload_name: bare}
            exp_annotations: {summary: bare used GPU-1 on n1 without asking.}
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, user_id: "1000", user_name: bob}
            exp_annotations: {summary: A process of user bob used GPU-1 on n1 without asking.}
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, user_id: "1001"}
            exp_annotations: {summary: A process of user 1001 used GPU-1 on n1 without asking.}

  - name: a short unrequested job is reported, and then forgotten
    interval: 1m
    input_series:
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",systemd_unit="miner.service"}', values: 0 3x30}
      - {series: 'gpu_workload_unrequested_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",k8s_pod_name="honest"}', values: 0x30}
    alert_rule_test:
      - alertname: GpuUseUnrequested
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, systemd_unit: miner.service}
            exp_annotations: {summary: miner.service used GPU-1 on n1 without asking.}
      - {alertname: GpuUseUnrequested, eval_time: 15m, exp_alerts: []}

  - name: failures and errors, but not a blip or corrected errors
    interval: 1m
    input_series:
      - {series: 'hw_status{k8s_node_name="n1",hw_id="GPU-1",hw_state="failed"}', values: 0 1x5}
      - {series: 'hw_status{k8s_node_name="n1",hw_id="GPU-2",hw_state="failed"}', values: 0x4 1 0}
      - {series: 'hw_status{k8s_node_name="n1",hw_id="GPU-3",hw_state="ok"}', values: 1x6}
      - {series: 'hw_errors_total{k8s_node_name="n1",hw_id="GPU-1",error_type="xid"}', values: 0 1x5}
      - {series: 'hw_errors_total{k8s_node_name="n1",hw_id="GPU-2",error_type="corrected"}', values: 0+1x6}
    alert_rule_test:
      - alertname: GpuFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, k8s_node_name: n1, hw_id: GPU-1, hw_state: failed}
            exp_annotations: {summary: GPU-1 on n1 is lost or does not answer.}
      - alertname: GpuErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, error_type: xid}
            exp_annotations: {summary: GPU-1 on n1 has new xid errors.}

  - name: silence, but not an upgrade or a node that left
    interval: 1m
    input_series:
      - {series: 'gpuledger_info{k8s_node_name="silent"}', values: 1x10}
      - {series: 'kube_node_info{node="silent"}', values: 1x30}
      - {series: 'gpuledger_info{k8s_node_name="left"}', values: 1x10}
      - {series: 'kube_node_info{node="left"}', values: 1x10}
      - {series: 'gpuledger_info{k8s_node_name="upgraded",version="1"}', values: 1x10}
      - {series: 'gpuledger_info{k8s_node_name="upgraded",version="2"}', values: _x12 1x18}
    alert_rule_test:
      - alertname: GpuledgerSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: silent}
            exp_annotations: {summary: The agent on silent has stopped reporting.}

  - name: a source is down, but not NVML on a node that never had it
    interval: 1m
    input_series:
      - {series: 'gpuledger_source_up{k8s_node_name="gpu",source="nvml"}', values: 1 0x20}
      - {series: 'gpuledger_source_up{k8s_node_name="cpu",source="nvml"}', values: 0x21}
      - {series: 'gpuledger_source_up{k8s_node_name="cpu",source="kubelet"}', values: 0x21}
      # The store has an alert of its own.
      - {series: 'gpuledger_source_up{k8s_node_name="cpu",source="store"}', values: 0x21}
    alert_rule_test:
      - {alertname: GpuledgerSourceDown, eval_time: 5m, exp_alerts: []}
      - alertname: GpuledgerSourceDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: gpu, source: nvml}
            exp_annotations: {summary: "The agent on gpu can't read nvml. Run `gpuledger doctor` there."}
          - exp_labels: {severity: warning, k8s_node_name: cpu, source: kubelet}
            exp_annotations: {summary: "The agent on cpu can't read kubelet. Run `gpuledger doctor` there."}

  - name: gaps in the books
    interval: 1m
    input_series:
      - {series: 'gpuledger_events_lost_total{k8s_node_name="n1"}', values: 0+1x30}
      - {series: 'gpuledger_samples_rejected_total{k8s_node_name="n1"}', values: 0x30}
      - {series: 'gpuledger_caps_exceeded_total{k8s_node_name="n1"}', values: 0x30}
      - {series: 'gpuledger_events_lost_total{k8s_node_name="once"}', values: 0x5 4x25}
      - {series: 'gpuledger_samples_rejected_total{k8s_node_name="once"}', values: 0x30}
      - {series: 'gpuledger_caps_exceeded_total{k8s_node_name="once"}', values: 0x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_node_name="n1",hw_id="GPU-1",gpu_owner_kind="unattributed"}', values: 0+30x30}
      - {series: 'gpu_workload_busy_time_seconds_total{k8s_node_name="n1",hw_id="GPU-2",gpu_owner_kind="unattributed"}', values: 0+1x30}
      - {series: 'gpu_workload_unresolved{k8s_namespace_name="n",k8s_pod_name="lost",gpu_resource_name="nvidia.com/gpu"}', values: 1x30}
      - {series: 'gpu_workload_unresolved{k8s_namespace_name="n",k8s_pod_name="found",gpu_resource_name="nvidia.com/gpu"}', values: 1x5 0x25}
    alert_rule_test:
      - alertname: GpuledgerLosingData
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: n1}
            exp_annotations: {summary: "The agent on n1 keeps losing events, rejecting samples or passing a cap."}
      - alertname: GpuledgerUseUnattributed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: n1, hw_id: GPU-1, gpu_owner_kind: unattributed}
            exp_annotations: {summary: 50% of GPU-1 on n1 is used by no known owner.}
      - alertname: GpuledgerAllocationUnresolved
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_namespace_name: "n", k8s_pod_name: lost, gpu_resource_name: nvidia.com/gpu}
            exp_annotations: {summary: "n/lost holds nvidia.com/gpu that names no known GPU, and is not billed for it."}

  - name: an overlap is reported for an hour
    interval: 1m
    input_series:
      - {series: 'gpuledger_allocations_overlapping_total{k8s_node_name="n1"}', values: 0x4 1x70}
      - {series: 'gpuledger_allocations_overlapping_total{k8s_node_name="n2"}', values: 0x75}
    alert_rule_test:
      - alertname: GpuledgerAllocationsOverlap
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: n1}
            exp_annotations: {summary: "Pods or jobs on n1 came to hold more than all of a device. The agent's log names the device."}
      - {alertname: GpuledgerAllocationsOverlap, eval_time: 70m, exp_alerts: []}

  - name: a store is down, also from the start, but not for a moment
    interval: 1m
    input_series:
      - {series: 'gpuledger_source_up{k8s_node_name="full",source="store"}', values: 1x2 0x9 1x9}
      - {series: 'gpuledger_source_up{k8s_node_name="read-only",source="store"}', values: 0x22}
      - {series: 'gpuledger_source_up{k8s_node_name="slow",source="store"}', values: 1x7 0x3 1x10}
      - {series: 'gpuledger_source_up{k8s_node_name="slow",source="kubelet"}', values: 0x22}
    alert_rule_test:
      - {alertname: GpuledgerStoreDown, eval_time: 4m, exp_alerts: []}
      - alertname: GpuledgerStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, k8s_node_name: full, source: store}
            exp_annotations: {summary: "The agent on full can't write its ledger, so a restart would lose usage records. Run `gpuledger doctor` there."}
          - &read-only
            exp_labels: {severity: critical, k8s_node_name: read-only, source: store}
            exp_annotations: {summary: "The agent on read-only can't write its ledger, so a restart would lose usage records. Run `gpuledger doctor` there."}
      - {alertname: GpuledgerStoreDown, eval_time: 15m, exp_alerts: [*read-only]}

  - name: records stay undelivered, but not a steady flow, a short outage or bridged downtime
    interval: 1m
    input_series:
      - {series: 'gpuledger_records_undelivered_age_seconds{k8s_node_name="stuck"}', values: 0+60x50 0x9}
      - {series: 'gpuledger_records_undelivered_age_seconds{k8s_node_name="busy"}', values: 10x60}
      - {series: 'gpuledger_records_undelivered_age_seconds{k8s_node_name="outage"}', values: 0x19 0+60x21 0x18}
      - {series: 'gpuledger_records_undelivered_age_seconds{k8s_node_name="restarted"}', values: _x38 86400 43200 3600 0x19}
    alert_rule_test:
      - {alertname: GpuledgerRecordsUndelivered, eval_time: 30m, exp_alerts: []}
      - alertname: GpuledgerRecordsUndelivered
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: stuck}
            exp_annotations: {summary: "A usage record on stuck has waited 40m 0s for the collector. The agent's log says why."}
      - {alertname: GpuledgerRecordsUndelivered, eval_time: 52m, exp_alerts: []}

  - name: records that are given up are reported for an hour, by either counter
    interval: 1m
    input_series:
      - {series: 'gpuledger_records_dropped_total{k8s_node_name="small"}', values: 0x4 50x70}
      - {series: 'gpuledger_records_dropped_total{k8s_node_name="refused"}', values: 0x75}
      - {series: 'gpuledger_records_refused_total{k8s_node_name="refused"}', values: 0x4 1x70}
      - {series: 'gpuledger_records_dropped_total{k8s_node_name="sound"}', values: 0x75}
      - {series: 'gpuledger_records_refused_total{k8s_node_name="sound"}', values: 0x75}
    alert_rule_test:
      - alertname: GpuledgerRecordsDiscarded
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: small}
            exp_annotations: {summary: "The agent on small dropped usage records for lack of room, or the collector refused some for good."}
          - exp_labels: {severity: warning, k8s_node_name: refused}
            exp_annotations: {summary: "The agent on refused dropped usage records for lack of room, or the collector refused some for good."}
      - {alertname: GpuledgerRecordsDiscarded, eval_time: 70m, exp_alerts: []}

  - name: a pause alerts only after half an hour
    interval: 10m
    input_series:
      - {series: 'gpuledger_pause_age_seconds{k8s_node_name="stuck"}', values: 0+600x5}
      - {series: 'gpuledger_pause_age_seconds{k8s_node_name="upgraded"}', values: 0 600 1200 1800 0 0}
    alert_rule_test:
      - alertname: GpuledgerPausedTooLong
        eval_time: 30m
      - alertname: GpuledgerPausedTooLong
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: stuck}
            exp_annotations:
              summary: "The agent on stuck has measured no use for 40m 0s, because GPU Operator has paused its clients. The agent's log names the label."

  - name: an archive that stops or fails alerts, and a restart doesn't
    interval: 1m
    input_series:
      - {series: 'gpuledger_archive_store_up', values: 1x9 stale _x2 1x16 0x19 1x29 stale}
      - {series: 'gpuledger_archive_roll_up', values: 1x9 stale _x2 1x66 stale}
    alert_rule_test:
      - {alertname: GpuledgerArchiveDown, eval_time: 25m, exp_alerts: []}
      - alertname: GpuledgerArchiveDown
        eval_time: 45m
        exp_alerts: &archive-down
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The archive has stopped, or can't write its file or list the nodes. A node that goes now is missing from the bill. The archive's log says why."}
      - {alertname: GpuledgerArchiveDown, eval_time: 70m, exp_alerts: []}
      - {alertname: GpuledgerArchiveDown, eval_time: 100m, exp_alerts: *archive-down}

  - name: the archive tells of its disk, of a silent agent and of a node that was killed
    interval: 1m
    input_series:
      - {series: 'gpuledger_archive_store_up', values: 1x40}
      - {series: 'gpuledger_archive_size_bytes', values: 10240x40}
      - {series: 'gpuledger_archive_free_bytes', values: 4096x19 1024x20}
      - {series: 'gpuledger_archive_silence_seconds{k8s_node_name="heard"}', values: 10x40}
      - {series: 'gpuledger_archive_silence_seconds{k8s_node_name="silent"}', values: 0x19 0+60x20}
      - {series: 'gpuledger_archive_nodes_lost_total', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: GpuledgerArchiveFilling, eval_time: 19m, exp_alerts: []}
      - {alertname: GpuledgerNodeUnarchived, eval_time: 29m, exp_alerts: []}
      - {alertname: GpuledgerNodeLost, eval_time: 19m, exp_alerts: []}
      - alertname: GpuledgerArchiveFilling
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The archive's disk has 1kiB left. Enlarge it, as the archive drops no record."}
      - alertname: GpuledgerNodeUnarchived
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, k8s_node_name: silent}
            exp_annotations: {summary: "The archive has not heard the agent of silent for 15m 0s. The archive's log says why."}
      - alertname: GpuledgerNodeLost
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "A node went without a last pull. The bill's coverage says how much it lacks."}
