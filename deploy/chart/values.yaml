image:
  # Where the image is. A published chart names its own.
  repository: registry.example.com/gpuledger
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., which outranks the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
# The same as image.pullSecrets, as names or as {name: ...}.
imagePullSecrets: []
# The name of the DaemonSet and of the other objects. It is made from the release's if empty.
fullnameOverride: ""

# How often to export (50ms to 1h), how often to read NVML (50ms to 10s), and how long an ended account stays (up to 24h).
interval: 15s
sampleInterval: 1s
linger: 5m
# auto, fexit, kprobe, tracepoint or procfs.
tracker: auto
# Who may use GPUs without asking: namespace=GLOB or unit=GLOB.
exempt: []

# How often each account gets a usage record. It must divide an hour.
recordInterval: 1h
ledger:
  # Keeps the usage records on each node's disk, so that a crash or an outage of the collector loses none.
  enabled: true
  # On the host. It is made if it is missing, and stays after an uninstall.
  folder: /var/lib/gpuledger
  # With true the folder above it is mounted, and the pod starts even where the ledger's can't be made, as under a read-only root.
  mountParent: false
  # How long records are kept, in hours (h), days (d), weeks (w) or years (y).
  retention: 400d
  # Past this size the oldest records go. At least 1MiB.
  sizeLimit: 1GiB
  # Who may read /records on the metrics port: loopback (which a port-forward is), any or none.
  access: loopback

# Keeps a copy of every agent's records, so that a bill is whole after nodes have gone.
archive:
  # auto, true or false. `auto` leaves it out where it could not run, and the notes then say why.
  enabled: auto
  # Its volume, which stays after an uninstall. The class is the cluster's default if empty.
  storageClass: ""
  size: 20Gi
  # A PersistentVolumeClaim of your own, in place of that one.
  existingClaim: ""
  # From 50ms to 1h. A node that dies loses this and one `interval`.
  pullInterval: 15s
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 512Mi
  nodeSelector:
    kubernetes.io/os: linux
  # If this is empty, it prefers nodes that are neither spot nodes nor GPU nodes.
  affinity: {}
  tolerations: []
  priorityClassName: ""

kubeApi:
  # Asks the API server about this node's pods, for their controllers, labels, annotations and claims.
  enabled: true
  # The labels to export, of each pod and of its namespace. The rules add up by all of them.
  # The dashboard offers all, and starts on the namespace's first other than `team`, or else on the pod's.
  podLabels: [team]
  namespaceLabels: [team]
  # The node's labels that each record gets, for rates and for `--by spot` or `--by node-label:KEY`.
  nodeLabels:
    - node.kubernetes.io/instance-type
    - topology.kubernetes.io/region
    - karpenter.sh/capacity-type
    - eks.amazonaws.com/capacityType
    - cloud.google.com/gke-spot
    - cloud.google.com/gke-preemptible
    - kubernetes.azure.com/scalesetpriority
  # The API server's address, where its Service can't be reached.
  host: ""
  port: 443

metrics:
  # Serves /metrics and the probes, if empty on every IPv4 and IPv6 address. One address, such as 127.0.0.1, needs hostNetwork.
  address: ""
  port: 9400
  # Adds dcgm-exporter's series, under its `legacy` or its `4.9` names.
  dcgmCompat: ""

otlp:
  # Pushes metrics and usage records here. $(HOST_IP) is the node's address; on IPv6 write http://[$(HOST_IP)]:4317.
  endpoint: ""
  # grpc or http/protobuf.
  protocol: grpc
  # Becomes k8s.cluster.name, in the records too, with or without an endpoint.
  clusterName: ""
  # A Secret whose key `headers` holds name=value,name=value.
  headersSecret: ""
  # A Secret whose key `ca.crt` signs the collector's certificate.
  caSecret: ""
  # A Secret with the agent's own `tls.crt` and `tls.key`.
  clientSecret: ""

# These two need the Prometheus Operator. Its Prometheus usually selects them by a label.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

host:
  # k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
  kubeletRoot: /var/lib/kubelet
  # Where to look for the driver's library. The runtime creates a folder that is missing, and fails
  # the pod if it can't, as on a read-only root. Every system has /usr and can write to /run.
  driverFolders: [/usr, /run/nvidia]
  # Whether to add GKE's driver folder. `auto` asks the API server's version.
  gke: auto
  # The library's path on the host, inside one of those folders. It is searched for if empty.
  nvmlLibrary: ""

gpuOperator:
  # Lets go of the driver while GPU Operator has paused its own clients on the node. It needs kubeApi.
  yield: true
  # Lets GPU Operator 26.7 and later evict the agent for a driver upgrade or a new MIG layout.
  # The agent then runs only on nodes that have the label nvidia.com/gpu.deploy.client=true.
  evict: false

security:
  # With false the agent gets only the capabilities below, and needs runtimeClassName for its devices.
  privileged: true
  capabilities:
    # Load the probes and make their maps.
    - BPF
    # Attach the probes, and let them read the kernel's memory.
    - PERFMON
    # See which devices other users' processes hold open, in /proc/<pid>/fd.
    - SYS_PTRACE
    # List those folders, and the kubelet's log folders.
    - DAC_READ_SEARCH
  # The SELinux type that may read the host's processes. Bottlerocket: super_t.
  seLinuxType: spc_t
  # Whether to grant OpenShift's `privileged` SCC to the service account. `auto` asks the API server what it has.
  openShift: auto

# NVIDIA's container runtime, usually `nvidia`. Only an agent that isn't privileged needs it.
runtimeClassName: ""
hostNetwork: false

serviceAccount:
  create: true
  # The DaemonSet's name if empty.
  name: ""
rbac:
  create: true
  # Who may read every bill with `kubectl gpuledger report`, such as {kind: Group, name: finance}.
  # A ServiceAccount needs its namespace too.
  billReaders: []
  # More kinds that stand between a pod and its top controller, such as rayclusters.ray.io under a RayJob.
  # The agent may always read ReplicaSets, Deployments, StatefulSets and Jobs.
  controllers: []

resources:
  requests:
    # More than it uses: on a saturated node, this is what keeps it sampling on time.
    cpu: 50m
    memory: 64Mi
  # There is room for the driver's library, and for `gpuledger ps` or `top` beside the agent.
  limits:
    cpu: "1"
    memory: 256Mi

# No label marks every GPU node, so by default the agent runs on all Linux nodes.
nodeSelector:
  kubernetes.io/os: linux
# Fargate and virtual-kubelet nodes are left out, whatever else this says.
affinity: {}
# GPU pools have taints of many names, and a node without an agent is not billed.
tolerations:
  - operator: Exists
# Without a class the agent is evicted before the pods that it bills. On a full node, this one lets it preempt a pod.
priorityClassName: system-node-critical
# Adds the ResourceQuota without which GKE refuses a system class outside kube-system.
priorityQuota: true
maxUnavailable: 10%

podAnnotations: {}
podLabels: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
