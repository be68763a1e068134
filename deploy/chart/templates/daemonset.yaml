{{- $folders := include "gpuledger.hostFolders" . | fromYaml }}
{{- $ledger := (include "gpuledger.ledger" . | fromYaml).volume }}
{{- $secrets := dict "ca" .Values.otlp.caSecret "client" .Values.otlp.clientSecret }}
{{- $nodeSelector := deepCopy (.Values.nodeSelector | default dict) }}
{{- $probed := "" }}
{{- $address := include "gpuledger.address" .Values.metrics.address }}
{{- if not (has $address (list "" "0.0.0.0" "[::]")) }}
{{- if not .Values.hostNetwork }}
{{- fail "metrics.address must be empty, 0.0.0.0 or [::] without hostNetwork, or the kubelet's probes can't reach it" }}
{{- end }}
{{- $probed = printf ", host: %q" (trimAll "[]" $address) }}
{{- end }}
{{- if not (regexMatch `^([1-9][0-9]*|([1-9][0-9]?|100)%)$` (toString .Values.maxUnavailable)) }}
{{- include "gpuledger.refuse" (list "maxUnavailable" .Values.maxUnavailable "write a number of nodes, or from 1% to 100%") }}
{{- end }}
{{- if .Values.gpuOperator.evict }}
{{- $_ := set $nodeSelector "nvidia.com/gpu.deploy.client" "true" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuledger.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuledger.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # A second agent is not ready until the first has let go of the ledger. Without one, both would bill.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "gpuledger.labels" . | nindent 8 }}
        {{- with omit (.Values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- $appArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
      {{- if not (or .Values.security.privileged $appArmorField) }}
      {{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/gpuledger" "unconfined" }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gpuledger.serviceAccount" . }}
      automountServiceAccountToken: {{ .Values.kubeApi.enabled }}
      # A Service named gpuledger would set GPULEDGER_* variables.
      enableServiceLinks: false
      # The driver hides processes that its caller can't see.
      hostPID: true
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with include "gpuledger.pullSecrets" . }}
      imagePullSecrets:
        {{- range splitList "," . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- include "gpuledger.affinity" . | nindent 8 }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: gpuledger
          image: {{ include "gpuledger.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - name: GPULEDGER_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- range $name, $value := include "gpuledger.settings" . | fromYaml }}
            {{- if $value }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- with .Values.otlp.headersSecret }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: headers}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics{{ $probed }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Use is not measured during a restart, so this one is patient.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics{{ $probed }}}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics{{ $probed }}}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.security.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: {{ include "gpuledger.entries" .Values.security.capabilities | upper | replace "CAP_" "" | splitList "," | compact | toJson }}
            seccompProfile: {type: RuntimeDefault}
            {{- if $appArmorField }}
            # The runtime's profile forbids reading other processes' descriptors.
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- with .Values.security.seLinuxType }}
            seLinuxOptions: {type: {{ quote . }}}
            {{- end }}
            {{- end }}
          volumeMounts:
            {{- range $name, $folder := $folders }}
            - name: {{ $name }}
              mountPath: {{ quote $folder.agent }}
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
            {{- with $ledger }}
            - name: ledger
              mountPath: {{ quote .agent }}
              # Or the agent would keep other pods' volumes mounted, under /var/lib/kubelet.
              mountPropagation: HostToContainer
            {{- end }}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - name: otlp-{{ $name }}
              mountPath: /etc/gpuledger/{{ $name }}
              readOnly: true
            {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      # No hostPath has a type: the kubelet would check it in its own root, which on Talos is not the host's.
      volumes:
        {{- range $name, $folder := $folders }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $folder.host }}}
        {{- end }}
        {{- with $ledger }}
        - name: ledger
          hostPath: {path: {{ quote .host }}}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: otlp-{{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
