{{- define "gpuledger.image" -}}
{{- $image := .Values.image -}}
{{- $digest := $image.digest | default "" | trim | lower | trimPrefix "@" | trimPrefix "sha256:" -}}
{{- if not (regexMatch `^([[:xdigit:]]{64})?$` $digest) -}}
{{- include "gpuledger.refuse" (list "image.digest" $image.digest "write sha256: and its 64 hexadecimal digits") -}}
{{- end -}}
{{- trim $image.repository -}}
{{- with $image.tag | default (empty $digest | ternary .Chart.AppVersion "") }}:{{ trim . }}{{ end -}}
{{- with $digest }}@sha256:{{ . }}{{ end -}}
{{- end }}

{{/* The names of the Secrets, joined by commas. Other charts take imagePullSecrets as names or as objects. */}}
{{- define "gpuledger.pullSecrets" -}}
{{- $names := list -}}
{{- range concat (.Values.image.pullSecrets | default list) (.Values.imagePullSecrets | default list) -}}
{{- if kindIs "map" . }}{{ $names = append $names .name }}{{ else }}{{ $names = append $names . }}{{ end -}}
{{- end -}}
{{- include "gpuledger.entries" $names -}}
{{- end }}

{{/* The user's affinity, less the nodes that are no machines. A node must match any one term, so each gets the exceptions. */}}
{{- define "gpuledger.affinity" -}}
{{- $exceptions := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- $terms := ($nodes.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $exceptions) -}}
{{- end -}}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- toYaml (set $affinity "nodeAffinity" $nodes) -}}
{{- end }}

{{/* Not empty if the agent follows GPU Operator's pauses. */}}
{{- define "gpuledger.yields" -}}
{{- if and .Values.kubeApi.enabled .Values.gpuOperator.yield }}true{{ end -}}
{{- end }}

{{/* Not empty on OpenShift. */}}
{{- define "gpuledger.isOpenShift" -}}
{{- $value := toString .Values.security.openShift -}}
{{- if or (eq $value "true") (and (eq $value "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end -}}
{{- end }}
