{{/*
These read a value as people type it, and print it as the agent takes it. They refuse what the agent would, in words,
where the schema could only quote a pattern. Most take a list that starts with the value's name and the value.
*/}}

{{/* Takes the name, the value, and what to write instead. */}}
{{- define "gpuledger.refuse" -}}
{{- fail (printf "%s is %q: %s" (index . 0) (toString (index . 1)) (index . 2)) -}}
{{- end }}

{{/* The entries of a list, or of text with commas, joined by commas. */}}
{{- define "gpuledger.entries" -}}
{{- $entries := list -}}
{{- range splitList "," (join "," (. | default list)) -}}
{{- $entries = append $entries (trim .) -}}
{{- end -}}
{{- compact $entries | uniq | join "," -}}
{{- end }}

{{/* Takes the name and the value. Prints its `text` in short units, and its `milliseconds`. */}}
{{- define "gpuledger.readDuration" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 "w" 604800000 "y" 31557600000 -}}
{{- $words := dict "msec" "ms" "millisecond" "ms" "sec" "s" "second" "s" "min" "m" "minute" "m" "hr" "h" "hour" "h" "day" "d" "week" "w" "year" "y" -}}
{{- $typed := index . 1 | toString | lower | trim -}}
{{- if eq $typed "0" }}{{ $typed = "0s" }}{{ end -}}
{{- $isValid := regexMatch `^([0-9]{1,12} *[a-z]+ *)+$` $typed -}}
{{- $text := "" -}}
{{- $milliseconds := 0.0 -}}
{{- range regexFindAll `[0-9]+ *[a-z]+` $typed -1 -}}
{{- $count := regexFind `[0-9]+` . -}}
{{- $unit := regexFind `[a-z]+` . -}}
{{- $unit = get $words (trimSuffix "s" $unit) | default $unit -}}
{{- $isValid = and $isValid (hasKey $units $unit) -}}
{{- $text = print $text $count $unit -}}
{{- $milliseconds = addf $milliseconds (mulf $count (get $units $unit)) -}}
{{- end -}}
{{- if not $isValid -}}
{{- include "gpuledger.refuse" (list (index . 0) (index . 1) "write whole numbers with a unit (ms, s, m, h, d, w or y), like 15s or 1h30m") -}}
{{- end -}}
{{- toJson (dict "text" $text "milliseconds" $milliseconds) -}}
{{- end }}

{{/* Takes the name, the value, the least and the most. */}}
{{- define "gpuledger.duration" -}}
{{- $name := first . -}}
{{- $read := list -}}
{{- range rest . -}}
{{- $read = append $read (include "gpuledger.readDuration" (list $name .) | fromJson) -}}
{{- end -}}
{{- $it := first $read -}}
{{- if or (lt $it.milliseconds (index $read 1).milliseconds) (gt $it.milliseconds (last $read).milliseconds) -}}
{{- include "gpuledger.refuse" (list $name (index . 1) (printf "it must be from %s to %s" (index . 2) (index . 3))) -}}
{{- end -}}
{{- $it.text -}}
{{- end }}

{{- define "gpuledger.recordInterval" -}}
{{- $text := include "gpuledger.duration" (list "recordInterval" . "1s" "1h") -}}
{{- if mod 3600000 (include "gpuledger.readDuration" (list "recordInterval" .) | fromJson).milliseconds -}}
{{- include "gpuledger.refuse" (list "recordInterval" . "it must divide an hour, as 30s, 5m and 15m do") -}}
{{- end -}}
{{- $text -}}
{{- end }}

{{- define "gpuledger.retention" -}}
{{- /* 13m, meant as months, would delete the bills. */ -}}
{{- if regexMatch `[0-9] *[mM]` (toString .) -}}
{{- include "gpuledger.refuse" (list "ledger.retention" . "write it in hours, days, weeks or years, like 400d or 2y") -}}
{{- end -}}
{{- include "gpuledger.duration" (list "ledger.retention" . "1h" "100y") -}}
{{- end }}

{{- define "gpuledger.sizeLimit" -}}
{{- /* Helm would print a large number with an exponent. */ -}}
{{- $typed := kindIs "string" . | ternary (toString . | nospace) (int64 . | toString) -}}
{{- $count := regexFind `^[0-9]+(\.[0-9]+)?` $typed -}}
{{- /* Kubernetes writes 1Gi for 1GiB, and its 500m is half a byte. */ -}}
{{- $unit := trimPrefix $count $typed | upper | trimSuffix "B" | replace "I" "i" -}}
{{- $units := dict "" 1 "K" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- if or (hasSuffix "m" $typed) (lt (mulf $count (get $units $unit)) 1048576.0) -}}
{{- include "gpuledger.refuse" (list "ledger.sizeLimit" . "write a size of at least 1MiB, like 512MiB or 2GB") -}}
{{- end -}}
{{- $count }}{{ with $unit }}{{ . }}B{{ end -}}
{{- end }}

{{/* Takes the name and a path on the host. */}}
{{- define "gpuledger.path" -}}
{{- $path := last . | trim | clean -}}
{{- if not (isAbs $path) -}}
{{- include "gpuledger.refuse" (append . "write the whole path on the node, from /") -}}
{{- else if has $path (list "/" "/run" "/var/run") -}}
{{- include "gpuledger.refuse" (append . "that would mount the runtime's socket; name a deeper folder") -}}
{{- end -}}
{{- $path -}}
{{- end }}

{{/* Takes the name and a list of labels' keys. */}}
{{- define "gpuledger.labelKeys" -}}
{{- $keys := include "gpuledger.entries" (last .) -}}
{{- if not (regexMatch `^[A-Za-z0-9._/,-]*$` $keys) -}}
{{- include "gpuledger.refuse" (list (first .) $keys "a label's key has only letters, digits and the signs - _ . /; part several with commas") -}}
{{- end -}}
{{- $keys -}}
{{- end }}

{{- define "gpuledger.exempt" -}}
{{- $rules := list -}}
{{- range include "gpuledger.entries" . | splitList "," | compact -}}
{{- $parts := splitn "=" 2 . -}}
{{- $glob := $parts._1 | default "" | trim -}}
{{- $rule := print ($parts._0 | trim | lower) "=" $glob -}}
{{- $outsideBrackets := regexReplaceAll `\[(![^/]|[^!])[^\]]*\]` $glob "x" -}}
{{- $isGlob := or (eq $glob "**") (not (regexMatch `\[|\*\*` $outsideBrackets)) -}}
{{- if not (and $isGlob (regexMatch `^(namespace=[-*?[\]![:alnum:]]+|unit=[-*?[\]![:alnum:]:_.\\@]+)$` $rule)) -}}
{{- include "gpuledger.refuse" (list "exempt" . "write namespace=NAME or unit=NAME, with one name or one glob like kube-* in each entry") -}}
{{- end -}}
{{- $rules = append $rules $rule -}}
{{- end -}}
{{- join "," $rules -}}
{{- end }}

{{- define "gpuledger.endpoint" -}}
{{- $scheme := regexFind `(?i)^https?://` (trim .) -}}
{{- $rest := trimPrefix $scheme (trim .) -}}
{{- /* The kubelet fills in a variable, which may be the host or the port. */ -}}
{{- $filled := regexReplaceAll `\$\(\w+\)` $rest "1" -}}
{{- $port := regexFind `^[^/?]*` $filled | regexFind `:[0-9]+$` | trimPrefix ":" | float64 -}}
{{- if not $scheme -}}
{{- include "gpuledger.refuse" (list "otlp.endpoint" . "start it with http://, or with https:// if the collector has TLS") -}}
{{- else if regexMatch `^[^/?]*@` $rest -}}
{{- fail "otlp.endpoint has credentials in it: put them in otlp.headersSecret" -}}
{{- else if or (gt $port 65535.0) (not (regexMatch `^([\w.~-]+|\[[[:xdigit:]:.]+\])(:[0-9]+)?([/?][\w!$%&'()*+,./:;=?@~-]*)?$` $filled)) -}}
{{- include "gpuledger.refuse" (list "otlp.endpoint" . "write it like http://collector:4317, with an IPv6 address in brackets") -}}
{{- end -}}
{{- lower $scheme }}{{ $rest -}}
{{- end }}

{{/* metrics.address, as it stands before the port. */}}
{{- define "gpuledger.address" -}}
{{- $address := . | default "" | trimAll " []" | replace "localhost" "127.0.0.1" -}}
{{- $byte := `(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])` -}}
{{- $groups := regexFindAll `[^:]+` $address -1 | len -}}
{{- $hasRoom := contains "::" $address | ternary (lt $groups 8) (eq $groups 8) -}}
{{- $run := `([[:xdigit:]]{1,4}(:[[:xdigit:]]{1,4})*)?` -}}
{{- if regexMatch (printf `^(%s(\.%s){3})?$` $byte $byte) $address -}}
{{- $address -}}
{{- else if and $hasRoom (regexMatch (printf `^%s(::%s)?$` $run $run) $address) -}}
[{{ $address }}]
{{- else -}}
{{- include "gpuledger.refuse" (list "metrics.address" . "write an IP address with no port, or leave it empty for every address") -}}
{{- end -}}
{{- end }}
