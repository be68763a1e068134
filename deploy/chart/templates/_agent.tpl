{{/* The agent takes its settings from the environment, so that `kubectl exec ... gpuledger ps` has them too. */}}
{{- define "gpuledger.settings" -}}
GPULEDGER_HOST_ROOT: /host
GPULEDGER_LOG_ROOT: /host/var/log
GPULEDGER_LISTEN: {{ printf "%s:%d" (include "gpuledger.address" .Values.metrics.address) (int .Values.metrics.port) | quote }}
GPULEDGER_INTERVAL: {{ include "gpuledger.duration" (list "interval" .Values.interval "50ms" "1h") }}
GPULEDGER_SAMPLE_INTERVAL: {{ include "gpuledger.duration" (list "sampleInterval" .Values.sampleInterval "50ms" "10s") }}
GPULEDGER_LINGER: {{ include "gpuledger.duration" (list "linger" .Values.linger "0s" "24h") }}
GPULEDGER_RECORD_INTERVAL: {{ include "gpuledger.recordInterval" .Values.recordInterval }}
{{- with (include "gpuledger.ledger" . | fromYaml).settings }}
{{ toYaml . }}
{{- end }}
GPULEDGER_TRACKER: {{ .Values.tracker }}
GPULEDGER_EXEMPT: {{ include "gpuledger.exempt" .Values.exempt | quote }}
GPULEDGER_DCGM_COMPAT: {{ .Values.metrics.dcgmCompat | quote }}
{{- with .Values.host.nvmlLibrary }}
GPULEDGER_NVML_LIB: {{ print "/host" (include "gpuledger.path" (list "host.nvmlLibrary" .)) | quote }}
{{- end }}
{{- if .Values.kubeApi.enabled }}
GPULEDGER_KUBE_API: "true"
GPULEDGER_POD_LABELS: {{ include "gpuledger.labelKeys" (list "kubeApi.podLabels" .Values.kubeApi.podLabels) | quote }}
GPULEDGER_NAMESPACE_LABELS: {{ include "gpuledger.labelKeys" (list "kubeApi.namespaceLabels" .Values.kubeApi.namespaceLabels) | quote }}
GPULEDGER_NODE_LABELS: {{ include "gpuledger.labelKeys" (list "kubeApi.nodeLabels" .Values.kubeApi.nodeLabels) | quote }}
{{- if not (include "gpuledger.noArchive" .) }}
GPULEDGER_ARCHIVE_ACCOUNT: {{ .Release.Namespace }}/{{ include "gpuledger.archiveName" . }}
{{- end }}
{{- if not (include "gpuledger.yields" .) }}
GPULEDGER_IGNORE_GPU_OPERATOR: "true"
{{- end }}
{{- with .Values.kubeApi.host }}
{{- if regexMatch `/|^[^:]*:[^:]*$|\]:` . }}
{{- include "gpuledger.refuse" (list "kubeApi.host" . "write only the name or the address, and put the port in kubeApi.port") }}
{{- end }}
KUBERNETES_SERVICE_HOST: {{ trimAll " []" . | quote }}
KUBERNETES_SERVICE_PORT: {{ $.Values.kubeApi.port | quote }}
{{- end }}
{{- else if not (has (include "gpuledger.entries" .Values.kubeApi.namespaceLabels) (list "" "team")) }}
{{- fail "kubeApi.namespaceLabels come from the API server: set kubeApi.enabled=true" }}
{{- end }}
{{- if .Values.otlp.endpoint }}
GPULEDGER_OTLP_ENDPOINT: {{ include "gpuledger.endpoint" .Values.otlp.endpoint | quote }}
GPULEDGER_OTLP_PROTOCOL: {{ .Values.otlp.protocol }}
{{- end }}
{{- with .Values.otlp.clusterName }}
GPULEDGER_CLUSTER_NAME: {{ trim . | quote }}
OTEL_RESOURCE_ATTRIBUTES: {{ print "k8s.cluster.name=" (trim . | replace "," "%2C" | replace "=" "%3D") | quote }}
{{- end }}
{{- if .Values.otlp.caSecret }}
OTEL_EXPORTER_OTLP_CERTIFICATE: /etc/gpuledger/ca/ca.crt
{{- end }}
{{- if .Values.otlp.clientSecret }}
OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE: /etc/gpuledger/client/tls.crt
OTEL_EXPORTER_OTLP_CLIENT_KEY: /etc/gpuledger/client/tls.key
{{- end }}
{{- if .Values.security.privileged }}
GPULEDGER_MAKE_DEVICE_NODES: "true"
{{- else if .Values.runtimeClassName }}
NVIDIA_VISIBLE_DEVICES: all
NVIDIA_DRIVER_CAPABILITIES: utility
{{- end }}
{{- end }}

{{/* The host's folders that the agent only reads, by volume name. */}}
{{- define "gpuledger.hostFolders" -}}
{{- $folders := list -}}
{{- range include "gpuledger.entries" .Values.host.driverFolders | splitList "," | compact -}}
{{- $folders = append $folders (include "gpuledger.path" (list "host.driverFolders" .)) -}}
{{- end -}}
{{- $gke := toString .Values.host.gke -}}
{{- if or (eq $gke "true") (and (eq $gke "auto") (contains "-gke" .Capabilities.KubeVersion.Version)) -}}
{{- $folders = append $folders "/home/kubernetes/bin/nvidia" -}}
{{- end -}}
{{- range $index, $folder := uniq $folders }}
driver-{{ $index }}: {host: {{ quote $folder }}, agent: {{ print "/host" $folder | quote }}}
{{- end }}
{{- $kubelet := include "gpuledger.path" (list "host.kubeletRoot" .Values.host.kubeletRoot) }}
pod-resources: {host: {{ print $kubelet "/pod-resources" | quote }}, agent: /host/var/lib/kubelet/pod-resources}
pod-names: {host: /var/log/pods, agent: /host/var/log/pods}
container-names: {host: /var/log/containers, agent: /host/var/log/containers}
cgroups: {host: /sys/fs/cgroup, agent: /sys/fs/cgroup}
{{- end }}
