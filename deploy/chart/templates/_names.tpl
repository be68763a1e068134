{{- define "gpuledger.name" -}}
{{- with .Values.fullnameOverride -}}
{{- if not (regexMatch `^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$` (trim .)) -}}
{{- include "gpuledger.refuse" (list "fullnameOverride" . "write up to 63 small letters, digits and dashes, starting with a letter") -}}
{{- end -}}
{{- trim . -}}
{{- else -}}
{{- .Release.Name }}{{ if not (contains .Chart.Name .Release.Name) }}-{{ .Chart.Name }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "gpuledger.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "gpuledger.name" .) -}}
{{- else -}}
{{- required "serviceAccount.name is needed when serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "gpuledger.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuledger.labels" -}}
{{ include "gpuledger.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of a namespaced object. Takes a list: the root context and more labels. */}}
{{- define "gpuledger.metadata" -}}
{{- $root := first . -}}
name: {{ include "gpuledger.name" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "gpuledger.labels" $root | nindent 2 }}
  {{- with last . }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
