{{- /* The chosen labels, as Prometheus names them. A namespace's label comes first, unless it is the default. */ -}}
{{- $chosen := list -}}
{{- range $of, $keys := dict "namespace" .Values.kubeApi.namespaceLabels "pod" .Values.kubeApi.podLabels -}}
{{- range include "gpuledger.entries" $keys | splitList "," | compact -}}
{{- if $.Values.kubeApi.enabled -}}
{{- $chosen = append $chosen (printf "k8s_%s_label_%s" $of (regexReplaceAll `[^A-Za-z0-9]` . "_")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if has "k8s_namespace_label_team" $chosen -}}
{{- $chosen = append (without $chosen "k8s_namespace_label_team") "k8s_namespace_label_team" -}}
{{- end -}}
{{- $chosen = append $chosen "k8s_namespace_name" | uniq -}}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "gpuledger.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuledger.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ include "gpuledger.duration" (list "podMonitor.interval" .Values.podMonitor.interval "1ms" "1y") }}
      honorLabels: true
      relabelings:
        # The node's name outlasts the agent's address, so a new agent continues the same series.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, replacement: gpuledger, targetLabel: job}
        # These would name the agent's own pod on every series.
        - {action: labeldrop, regex: namespace|pod|container|endpoint}
{{- if not (include "gpuledger.noArchive" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "gpuledger.archiveMetadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      {{- include "gpuledger.archiveSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, replacement: {{ include "gpuledger.archiveName" . }}, targetLabel: instance}
        - {action: replace, replacement: gpuledger-archive, targetLabel: job}
        - {action: labeldrop, regex: namespace|pod|container|endpoint}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpuledger.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/rules.yaml" | replace "k8s_pod_label_team, k8s_namespace_label_team, k8s_namespace_name" (join ", " $chosen) | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuledger.metadata" (list . .Values.dashboard.labels) | nindent 2 }}
data:
  gpuledger.json: |
    {{- $dashboard := .Files.Get "files/dashboard.json" | replace "k8s_pod_label_team,k8s_namespace_label_team,k8s_namespace_name" (join "," $chosen) }}
    {{- $current := `{"text": %[1]q, "value": %[1]q}` }}
    {{- $dashboard | replace (printf $current "k8s_pod_label_team") (printf $current (first $chosen)) | trim | nindent 4 }}
{{- end }}
