{{- if not (include "gpuledger.noArchive" .) }}
{{- $archive := .Values.archive }}
{{- $name := include "gpuledger.archiveName" . }}
{{- if not $archive.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gpuledger.archiveMetadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $archive.storageClass }}
  storageClassName: {{ trim . | quote }}
  {{- end }}
  {{- $size := toString $archive.size | nospace | upper | trimSuffix "B" | replace "I" "i" }}
  {{- if not (regexMatch `^[0-9]+(\.[0-9]+)?[GT]i?$` $size) }}
  {{- include "gpuledger.refuse" (list "archive.size" $archive.size "write it like 20Gi or 1Ti") }}
  {{- end }}
  resources:
    requests:
      storage: {{ $size }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuledger.archiveMetadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 1
  # Only one process can write the file.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "gpuledger.archiveSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuledger.archiveSelector" . | nindent 8 }}
        {{- with omit (.Values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with $archive.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with include "gpuledger.pullSecrets" . }}
      imagePullSecrets:
        {{- range splitList "," . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" }}
      {{- with get $archive $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- include "gpuledger.archiveAffinity" . | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if not (include "gpuledger.isOpenShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
      containers:
        - name: archive
          image: {{ include "gpuledger.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [archive]
          env:
            - {name: GPULEDGER_STATE_DIR, value: /var/lib/gpuledger}
            - {name: GPULEDGER_LISTEN, value: ":9400"}
            - {name: GPULEDGER_KUBE_API, value: "true"}
            - {name: GPULEDGER_DAEMON_SET, value: {{ include "gpuledger.name" . | quote }}}
            - {name: GPULEDGER_PULL_INTERVAL, value: {{ include "gpuledger.duration" (list "archive.pullInterval" $archive.pullInterval "50ms" "1h") | quote }}}
            - {name: GPULEDGER_RECORDS_ACCESS, value: {{ quote .Values.ledger.access }}}
            {{- with .Values.kubeApi.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ trimAll " []" . | quote }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ $.Values.kubeApi.port | quote }}}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 9400
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $archive.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: archive, mountPath: /var/lib/gpuledger}
            - {name: token, mountPath: /var/run/secrets/gpuledger, readOnly: true}
      volumes:
        - name: archive
          persistentVolumeClaim: {claimName: {{ $archive.existingClaim | default $name | trim | quote }}}
        # The agents admit this token, and the API server doesn't.
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: gpuledger, path: token, expirationSeconds: 600}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuledger.archiveMetadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{- if .Values.rbac.create }}
{{- range $kind, $resource := dict "Role" "pods" "ClusterRole" "nodes" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "gpuledger.archiveMetadata" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
rules:
  - apiGroups: [""]
    resources: [{{ $resource }}]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "gpuledger.archiveMetadata" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
