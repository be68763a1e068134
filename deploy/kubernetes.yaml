# Rendered from the chart: deploy/render.sh >deploy/kubernetes.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: gpuledger
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits this priority class only to a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuledger
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/version: "dev"
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
  namespace: "gpuledger"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/version: "dev"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
  namespace: "gpuledger"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/version: "dev"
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
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To tell the archive from a tenant.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # For the node's labels, and to see GPU Operator pause its clients.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # To find the controller above each of these.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuledger-archive
subjects:
  - kind: ServiceAccount
    name: gpuledger-archive
    namespace: "gpuledger"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/version: "dev"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuledger
subjects:
  - kind: ServiceAccount
    name: gpuledger
    namespace: "gpuledger"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
  namespace: "gpuledger"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
# What `kubectl gpuledger report` needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuledger-bills
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/version: "dev"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # A port-forward over WebSocket is a GET. Newer API servers ask for create as well.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
  namespace: "gpuledger"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpuledger-archive
subjects:
  - kind: ServiceAccount
    name: gpuledger-archive
    namespace: "gpuledger"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuledger
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/version: "dev"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/instance: "gpuledger"
  updateStrategy:
    rollingUpdate:
      # A second agent is not ready until the first has let go of the ledger. Without one, both would bill.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger
        app.kubernetes.io/instance: "gpuledger"
        app.kubernetes.io/version: "dev"
    spec:
      serviceAccountName: gpuledger
      automountServiceAccountToken: true
      # A Service named gpuledger would set GPULEDGER_* variables.
      enableServiceLinks: false
      # The driver hides processes that its caller can't see.
      hostPID: true
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      containers:
        - name: gpuledger
          image: "registry.example.com/gpuledger:dev"
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - name: GPULEDGER_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: GPULEDGER_ARCHIVE_ACCOUNT
              value: "gpuledger/gpuledger-archive"
            - name: GPULEDGER_HOST_ROOT
              value: "/host"
            - name: GPULEDGER_INTERVAL
              value: "15s"
            - name: GPULEDGER_KUBE_API
              value: "true"
            - name: GPULEDGER_LINGER
              value: "5m"
            - name: GPULEDGER_LISTEN
              value: ":9400"
            - name: GPULEDGER_LOG_ROOT
              value: "/host/var/log"
            - name: GPULEDGER_MAKE_DEVICE_NODES
              value: "true"
            - name: GPULEDGER_NAMESPACE_LABELS
              value: "team"
            - name: GPULEDGER_NODE_LABELS
              value: "node.kubernetes.io/instance-type,topology.kubernetes.io/region,karpenter.sh/capacity-type,eks.amazonaws.com/capacityType,cloud.google.com/gke-spot,cloud.google.com/gke-preemptible,kubernetes.azure.com/scalesetpriority"
            - name: GPULEDGER_POD_LABELS
              value: "team"
            - name: GPULEDGER_RECORDS_ACCESS
              value: "loopback"
            - name: GPULEDGER_RECORD_INTERVAL
              value: "1h"
            - name: GPULEDGER_RETENTION
              value: "400d"
            - name: GPULEDGER_SAMPLE_INTERVAL
              value: "1s"
            - name: GPULEDGER_STATE_DIR
              value: "/var/lib/gpuledger"
            - name: GPULEDGER_STATE_LIMIT
              value: "1GiB"
            - name: GPULEDGER_TRACKER
              value: "auto"
          ports:
            - name: metrics
              containerPort: 9400
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Use is not measured during a restart, so this one is patient.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          volumeMounts:
            - name: cgroups
              mountPath: "/sys/fs/cgroup"
              readOnly: true
              mountPropagation: HostToContainer
            - name: container-names
              mountPath: "/host/var/log/containers"
              readOnly: true
              mountPropagation: HostToContainer
            - name: driver-0
              mountPath: "/host/usr"
              readOnly: true
              mountPropagation: HostToContainer
            - name: driver-1
              mountPath: "/host/run/nvidia"
              readOnly: true
              mountPropagation: HostToContainer
            - name: pod-names
              mountPath: "/host/var/log/pods"
              readOnly: true
              mountPropagation: HostToContainer
            - name: pod-resources
              mountPath: "/host/var/lib/kubelet/pod-resources"
              readOnly: true
              mountPropagation: HostToContainer
            - name: ledger
              mountPath: "/var/lib/gpuledger"
              # Or the agent would keep other pods' volumes mounted, under /var/lib/kubelet.
              mountPropagation: HostToContainer
      # No hostPath has a type: the kubelet would check it in its own root, which on Talos is not the host's.
      volumes:
        - name: cgroups
          hostPath: {path: "/sys/fs/cgroup"}
        - name: container-names
          hostPath: {path: "/var/log/containers"}
        - name: driver-0
          hostPath: {path: "/usr"}
        - name: driver-1
          hostPath: {path: "/run/nvidia"}
        - name: pod-names
          hostPath: {path: "/var/log/pods"}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources"}
        - name: ledger
          hostPath: {path: "/var/lib/gpuledger"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuledger-archive
  labels:
    app.kubernetes.io/name: gpuledger-archive
    app.kubernetes.io/instance: "gpuledger"
  namespace: "gpuledger"
spec:
  replicas: 1
  # Only one process can write the file.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger-archive
      app.kubernetes.io/instance: "gpuledger"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger-archive
        app.kubernetes.io/instance: "gpuledger"
    spec:
      serviceAccountName: gpuledger-archive
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: cloud.google.com/gke-preemptible
                operator: NotIn
                values:
                - "true"
              - key: cloud.google.com/gke-spot
                operator: NotIn
                values:
                - "true"
              - key: eks.amazonaws.com/capacityType
                operator: NotIn
                values:
                - SPOT
              - key: karpenter.sh/capacity-type
                operator: NotIn
                values:
                - spot
              - key: kubernetes.azure.com/scalesetpriority
                operator: NotIn
                values:
                - spot
              - key: nvidia.com/gpu.present
                operator: NotIn
                values:
                - "true"
            weight: 100
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      containers:
        - name: archive
          image: "registry.example.com/gpuledger:dev"
          imagePullPolicy: IfNotPresent
          args: [archive]
          env:
            - {name: GPULEDGER_STATE_DIR, value: /var/lib/gpuledger}
            - {name: GPULEDGER_LISTEN, value: ":9400"}
            - {name: GPULEDGER_KUBE_API, value: "true"}
            - {name: GPULEDGER_DAEMON_SET, value: "gpuledger"}
            - {name: GPULEDGER_PULL_INTERVAL, value: "15s"}
            - {name: GPULEDGER_RECORDS_ACCESS, value: "loopback"}
          ports:
            - name: metrics
              containerPort: 9400
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: archive, mountPath: /var/lib/gpuledger}
            - {name: token, mountPath: /var/run/secrets/gpuledger, readOnly: true}
      volumes:
        - name: archive
          persistentVolumeClaim: {claimName: "gpuledger-archive"}
        # The agents admit this token, and the API server doesn't.
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: gpuledger, path: token, expirationSeconds: 600}
