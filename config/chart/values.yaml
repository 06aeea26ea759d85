# The cluster's name, as in its instances' tags. Required.
cluster: ""
# The SQS queue to read; `ebbtide enroll` prints it. Leave it empty to use config.queue, config.poll or the agent.
queueUrl: ""

# The rest of the daemon's config, with the keys of docs/reference/settings.md. RBAC follows what is switched on here.
# A change restarts the pods.
config: {}
#  hooks: [ebbtide]
#  max_out_of_service: 20%
#  allow: {terminate: true}
#  actions:
#    mute: {type: webhook, url: "https://monitoring.example.com/mute"}

# default.toml: the settings of the bundled policy. A change takes effect without a restart.
settings: {}
#  notice:
#    termination-hook: {drain_timeout: 15m}

evictionWebhook:
  # Protects the drains of Karpenter, cluster-autoscaler, node group updates and kubectl. The control plane has to reach
  # port 9443 of the pods. To only record those drains at first, set config.eviction_webhook.mode to report.
  enabled: true

policies:
  # The ConfigMap that holds default.toml and your own policies. By default, NAME-policies.
  configMap: ""
  # Whether the chart makes that ConfigMap. If not, `settings` and the next two must be empty.
  create: true
  # Your own policies. `ebbtide policy configmap DIR --output values` prints a values file that sets these two.
  data: {}
  binaryData: {}

image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: ebbtide
  # By default, the chart's appVersion.
  tag: ""
  # Pins the image, such as sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of every object. By default the release's, followed by -ebbtide unless it holds that word.
fullnameOverride: ""

serviceAccount:
  create: true
  # By default, the same as every other object. For EKS Pod Identity, associate the IAM role with this name.
  name: ""
  # The IAM role, for IRSA.
  roleArn: ""
  annotations: {}
rbac:
  create: true
  # Confines the daemon's patches of pods to relabelling, and to config.allow.annotate_pods. Without it, as before
  # Kubernetes 1.30, config.allow.relabel_pods is off unless it is set.
  admissionPolicy: true

# One leads and the other stands by; both read the queue.
replicas: 2
podDisruptionBudget:
  enabled: true
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
affinity: {}
# By default, replicas keep to different nodes and zones where there is a choice.
topologySpreadConstraints: []
# For a daemon that uses its node's instance profile where pods cannot reach the metadata service, as on kOps.
# Each replica then needs a node of its own, on which the ports 8080 and 9443 are free.
hostNetwork: false
# By default ClusterFirst, also on the host's network.
dnsPolicy: ""
dnsConfig: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# For the secrets of actions, a proxy or a custom CA.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# A DaemonSet that reads each node's instance metadata, for clusters with no queue.
agent:
  enabled: false
  # Lets each agent change nothing but the report on its own Node. Needs Kubernetes 1.30 or later.
  admissionPolicy: true
  # With the usual hop limit of 1, only the host's network reaches the metadata service.
  hostNetwork: true
  extraArgs: []
  extraEnv: []
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 5m, memory: 24Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  # By default, every node but those of Fargate and EKS Hybrid Nodes.
  affinity: {}

monitoring:
  # These two need the Prometheus Operator; its selectors usually want a label.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    # Where your team can read docs/guides/on-call.md. Each alert then has a runbook_url to its section.
    runbookUrl: ""
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
