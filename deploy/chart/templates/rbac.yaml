{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpuledger.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
{{- end }}
{{- if and .Values.rbac.create .Values.kubeApi.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpuledger.name" . }}
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- if include "gpuledger.entries" .Values.kubeApi.namespaceLabels }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  {{- if not (include "gpuledger.noArchive" .) }}
  # To tell the archive from a tenant.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- end }}
  {{- if or (include "gpuledger.yields" .) (include "gpuledger.entries" .Values.kubeApi.nodeLabels) }}
  # For the node's labels, and to see GPU Operator pause its clients.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  # To find the controller above each of these.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- range include "gpuledger.entries" .Values.rbac.controllers | lower | splitList "," | compact }}
  {{- if not (regexMatch `^[a-z0-9]+(\.[a-z0-9-]+)+$` .) }}
  {{- include "gpuledger.refuse" (list "rbac.controllers" . "write the resource's plural and its group, like rayclusters.ray.io") }}
  {{- end }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ quote $parts._1 }}]
    resources: [{{ quote $parts._0 }}]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gpuledger.name" . }}
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gpuledger.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpuledger.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
