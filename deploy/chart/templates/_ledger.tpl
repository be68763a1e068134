{{/*
The ledger's variables, and its volume's path on the host and in the pod. It is empty if the ledger is off.
After `helm upgrade --reuse-values` from a chart without these values any of them can be absent, so none is relied on.
*/}}
{{- define "gpuledger.ledger" -}}
{{- $ledger := .Values.ledger | default dict -}}
{{- if dig "enabled" true $ledger -}}
{{- $usual := "/var/lib/gpuledger" -}}
{{- $folder := include "gpuledger.path" (list "ledger.folder" (dig "folder" $usual $ledger)) -}}
{{- $parent := toString (dig "mountParent" "auto" $ledger) -}}
{{- /* A runtime fails the pod if it can't make a volume's folder. The agent just goes without a ledger. */ -}}
{{- if or (eq $parent "true") (and (eq $parent "auto") .Values.security.privileged (eq $folder $usual)) -}}
{{- if has (dir $folder) (list "/" "/run" "/var/run") -}}
{{- fail (printf "ledger.mountParent would mount all of %s: choose a deeper ledger.folder" (dir $folder)) -}}
{{- end }}
volume: {host: {{ dir $folder | quote }}, agent: /var/lib}
{{- $folder = print "/var/lib/" (base $folder) }}
{{- else }}
volume: {host: {{ quote $folder }}, agent: {{ $usual }}}
{{- $folder = $usual }}
{{- end }}
settings:
  GPULEDGER_STATE_DIR: {{ quote $folder }}
  GPULEDGER_RECORDS_ACCESS: {{ $ledger.access | default "" | quote }}
  {{- if hasKey $ledger "retention" }}
  GPULEDGER_RETENTION: {{ include "gpuledger.retention" $ledger.retention }}
  {{- end }}
  {{- if hasKey $ledger "sizeLimit" }}
  GPULEDGER_STATE_LIMIT: {{ include "gpuledger.sizeLimit" $ledger.sizeLimit | quote }}
  {{- end }}
{{- end }}
{{- end }}
