{{- $class := .Values.priorityClassName | default "" -}}
{{- if and (hasPrefix "system-" $class) (ne .Release.Namespace "kube-system") .Values.priorityQuota }}
---
# GKE admits this priority class only to a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "gpuledger.metadata" (list . dict) | nindent 2 }}
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ $class }}]}
{{- end }}
{{- if and .Values.rbac.create (include "gpuledger.isOpenShift" .) }}
{{- $name := print (include "gpuledger.name" .) "-scc" }}
---
# Of OpenShift's own constraints, only this one allows capabilities together with hostPID and host folders.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuledger.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpuledger.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
