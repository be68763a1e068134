{{/* The ledger's variables, and its volume's path on the host and in the pod. It is empty if the ledger is off. */}}
{{- define "gpuledger.ledger" -}}
{{- $ledger := .Values.ledger -}}
{{- if $ledger.enabled -}}
{{- $folder := include "gpuledger.path" (list "ledger.folder" $ledger.folder) -}}
{{- if eq (toString $ledger.mountParent) "true" -}}
{{- if has (dir $folder) (list "/" "/run" "/var/run") -}}
{{- fail (printf "ledger.mountParent would mount all of %s: choose a deeper ledger.folder" (dir $folder)) -}}
{{- end }}
volume: {host: {{ dir $folder | quote }}, agent: /var/lib}
{{- $folder = print "/var/lib/" (base $folder) }}
{{- else }}
volume: {host: {{ quote $folder }}, agent: /var/lib/gpuledger}
{{- $folder = "/var/lib/gpuledger" }}
{{- end }}
settings:
  GPULEDGER_STATE_DIR: {{ quote $folder }}
  GPULEDGER_RECORDS_ACCESS: {{ quote $ledger.access }}
  GPULEDGER_RETENTION: {{ include "gpuledger.retention" $ledger.retention }}
  GPULEDGER_STATE_LIMIT: {{ include "gpuledger.sizeLimit" $ledger.sizeLimit | quote }}
{{- end }}
{{- end }}
