# Images built from deploy/Dockerfile and pushed to your own registry.
images:
  api: stoker-api
  worker: stoker-worker-gpu
imagePullSecrets: []  # Such as [{ name: registry }]

# A Secret that you create. It holds STOKER_DATABASE_URL, STOKER_REDIS_URL and STOKER_ADMIN_KEY, and any of
# AWS_*, HF_TOKEN and STOKER_TENANTS__NAME__WEBHOOK_SECRET.
secret: stoker

# Anything that stoker.toml takes. Each model gets a Deployment of workers.
settings:
  files_url: ""   # Required, such as s3://bucket/stoker
  public_url: ""  # Required: how clients reach the API, for signed URLs
  log_format: json
  # Required. Helm sorts these, so each task's default is the model whose name comes first in the alphabet.
  models: {}
  #  chat: { source: Qwen/Qwen3-4B-Instruct-2507, slots: 256, max_workers: 4, engine: { max_model_len: 16384 } }

# For reaching the bucket by workload identity. Stoker never calls Kubernetes, so the account needs no role.
serviceAccount:
  # An account that the chart creates does not yet exist for the first migration, so migrations use the default one.
  create: false
  name: ""  # The release's name if created, and else the namespace's default account
  annotations: {}

# For every pod. These meet the `restricted` Pod Security level. Set a key to null to leave it out.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  # Otherwise each new pod walks the whole cache of weights.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  # Stoker writes only to the chart's volumes, so this can be true unless a runner of your own writes elsewhere.
  readOnlyRootFilesystem: false

api:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 256Mi }
  annotations: {}  # Of the Deployment
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  runtimeClassName: ""
  priorityClassName: ""
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  disruptionBudget: { maxUnavailable: 1 }  # Or null, for none

# The migration's pod is set up as the API's are, but for labels and annotations. Any key here replaces the API's.
migrate: {}

workers:
  resources:
    limits: { nvidia.com/gpu: 1 }
  # Requested where `resources` has neither a request nor a limit.
  defaultRequests: { cpu: 1, memory: 4Gi }
  annotations: {}  # Of the Deployment
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  runtimeClassName: ""  # `nvidia`, where that is not the nodes' default runtime
  priorityClassName: ""
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  disruptionBudget: { maxUnavailable: 1 }  # For each pool. Or null, for none
  # Where weights and compiled kernels are kept. A claim that many pods can mount saves each new worker the download.
  cacheClaim: ""
  # The size of /dev/shm, which tensor parallelism needs. Left empty, only the pod's memory limit bounds it.
  sharedMemory: ""

# For one model's pods: `image`, and any key of `workers`, which it replaces whole.
pools: {}

service:
  type: ClusterIP
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""  # The host of settings.public_url, if empty
  tlsSecret: ""
  annotations: {}

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  # A Secret whose `key` is a metrics key. KEDA's will do.
  secret: stoker-metrics
  interval: 30s
  labels: {}

keda:
  enabled: false
  # A Secret whose `key` is from `stoker keys create --tenant keda --metrics`.
  secret: stoker-metrics
