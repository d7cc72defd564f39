# Every option of the chart, turned on.
imagePullSecrets: [{ name: registry }]
serviceAccount:
  create: true
  annotations: { iam.gke.io/gcp-service-account: stoker@project.example }
securityContext: { readOnlyRootFilesystem: true }

settings:
  files_url: s3://bucket/stoker
  public_url: https://stoker.example:8443
  models:
    chat: { source: Qwen/Qwen3-4B-Instruct-2507, max_workers: 4, engine: { tensor_parallel_size: 2 } }
    My_Ears.v2: { task: whisper, source: openai/whisper-base, min_workers: 0 }

api:
  annotations: { owner: search }
  podAnnotations: { mesh.example/inject: "true" }
  podLabels: { team: search }
  nodeSelector: { pool: general }
  tolerations: [{ key: spot, operator: Exists }]
  priorityClassName: serving
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: { matchLabels: { team: search } }
  extraEnv: [{ name: PGSSLROOTCERT, value: /etc/authority/ca.crt }]
  extraVolumes: [{ name: authority, secret: { secretName: authority } }]
  extraVolumeMounts: [{ name: authority, mountPath: /etc/authority, readOnly: true }]
  disruptionBudget: { minAvailable: 1 }

migrate:
  podAnnotations: { mesh.example/inject: "false" }

workers:
  runtimeClassName: nvidia
  cacheClaim: weights
  podAnnotations: { cluster-autoscaler.kubernetes.io/safe-to-evict: "true" }
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{ matchExpressions: [{ key: nvidia.com/gpu.present, operator: Exists }] }]
  extraVolumes: [{ name: adapters, persistentVolumeClaim: { claimName: adapters } }]
  extraVolumeMounts: [{ name: adapters, mountPath: /adapters }]

pools:
  chat:
    resources: { limits: { nvidia.com/gpu: 2 } }
    sharedMemory: 8Gi
  My_Ears.v2:
    image: stoker-worker-cpu
    resources: { limits: { memory: 2Gi } }
    runtimeClassName: ""
    affinity: {}
    disruptionBudget: {}

service:
  annotations: { cloud.google.com/neg: '{"ingress": true}' }
ingress:
  enabled: true
  className: nginx
  tlsSecret: stoker-tls
  annotations: { nginx.ingress.kubernetes.io/proxy-buffering: "off" }
serviceMonitor:
  enabled: true
  labels: { release: prometheus }
keda:
  enabled: true
