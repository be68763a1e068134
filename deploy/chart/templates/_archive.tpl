{{/* Why there is no archive. It is empty if there is one. */}}
{{- define "gpuledger.noArchive" -}}
{{- if not .Values.archive -}}
{{- fail "the values lack this chart's defaults, as after --reuse-values: upgrade with --reset-then-reuse-values" -}}
{{- end -}}
{{- $archive := .Values.archive -}}
{{- $lack := "" -}}
{{- if not (and .Values.kubeApi.enabled .Values.ledger.enabled) -}}
{{- $lack = "it needs kubeApi.enabled and ledger.enabled" -}}
{{- else if regexMatch `^(127\.|\[::1\])` (include "gpuledger.address" .Values.metrics.address) -}}
{{- $lack = "it can't reach the agents at metrics.address" -}}
{{- end -}}
{{- if eq (toString $archive.enabled) "false" -}}
archive.enabled is false
{{- else if eq (toString $archive.enabled) "true" -}}
{{- with $lack }}{{ fail (print "archive.enabled is true, but " .) }}{{ end -}}
{{- else if $lack -}}
{{- $lack -}}
{{- else if not .Values.rbac.create -}}
it needs rbac.create, or archive.enabled=true and roles of your own
{{- else if not (or $archive.existingClaim $archive.storageClass) -}}
{{- /* A lookup finds nothing where Helm can't see the cluster, as under `helm template` and Argo CD. */ -}}
{{- $canStore := or (not (lookup "v1" "Namespace" "" "kube-system")) (lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "gpuledger.archiveName" .)) -}}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
{{- range $key, $value := .metadata.annotations -}}
{{- if and (hasSuffix ".kubernetes.io/is-default-class" $key) (eq $value "true") }}{{ $canStore = true }}{{ end -}}
{{- end -}}
{{- end -}}
{{- if not $canStore }}the cluster has no default StorageClass; set archive.storageClass or archive.existingClaim{{ end -}}
{{- end -}}
{{- end }}

{{- define "gpuledger.archiveName" -}}
{{- include "gpuledger.name" . | trunc 55 | trimSuffix "-" }}-archive
{{- end }}

{{- define "gpuledger.archiveSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-archive
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name and the labels of each of the archive's objects. */}}
{{- define "gpuledger.archiveMetadata" -}}
name: {{ include "gpuledger.archiveName" . }}
labels:
  {{- include "gpuledger.archiveSelector" . | nindent 2 }}
{{- end }}

{{/* Unless the user says otherwise, the archive prefers nodes that are neither spot nodes nor GPU nodes, as those come and go. */}}
{{- define "gpuledger.archiveAffinity" -}}
{{- $terms := list -}}
{{- range $key, $value := dict "karpenter.sh/capacity-type" "spot" "eks.amazonaws.com/capacityType" "SPOT" "cloud.google.com/gke-spot" "true" "cloud.google.com/gke-preemptible" "true" "kubernetes.azure.com/scalesetpriority" "spot" "nvidia.com/gpu.present" "true" -}}
{{- $terms = append $terms (dict "key" $key "operator" "NotIn" "values" (list $value)) -}}
{{- end -}}
{{- $preference := dict "weight" 100 "preference" (dict "matchExpressions" $terms) -}}
{{- .Values.archive.affinity | default (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $preference))) | toYaml -}}
{{- end }}
