{{- range $model, $config := .Values.settings.models }}
{{- $name := include "stoker.workerName" (dict "release" $.Release.Name "model" $model) }}
{{- $pod := deepCopy $.Values.workers }}
{{- range $key, $value := get $.Values.pools $model | default dict }}{{ $_ := set $pod $key $value }}{{ end }}
{{- $selector := dict "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $name }}
{{- $least := dig "min_workers" 1 $config | int }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- with $pod.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if not $.Values.keda.enabled }}
  replicas: {{ max 1 $least }}
  {{- end }}
  # One at a time, and with no need of a spare GPU.
  strategy: { rollingUpdate: { maxSurge: 1, maxUnavailable: 1 } }
  progressDeadlineSeconds: 3600
  selector: { matchLabels: {{ toJson $selector }} }
  template:
    metadata:
      {{- include "stoker.podMetadata" (dict "pod" $pod "selector" $selector) | nindent 6 }}
    spec:
      {{- include "stoker.pod" (dict "root" $ "pod" $pod "account" (include "stoker.serviceAccount" $)) | nindent 6 }}
      # drain_seconds, and then time to hand over what is left.
      terminationGracePeriodSeconds: {{ dig "drain_seconds" 20 $config | ceil | int | add 40 }}
      containers:
        - name: worker
          image: {{ $pod.image | default $.Values.images.worker }}
          command: [stoker, worker, --model, {{ quote $model }}, --health-port, "8001"]
          {{- include "stoker.container" (dict "root" $ "pod" $pod) | nindent 10 }}
          ports: [{ name: health, containerPort: 8001 }]
          livenessProbe: { httpGet: { path: /healthz, port: health }, timeoutSeconds: 10, failureThreshold: 12 }
          readinessProbe: { httpGet: { path: /readyz, port: health }, timeoutSeconds: 5, periodSeconds: 5 }
          resources: {{ include "stoker.workerResources" $pod }}
          volumeMounts:
            - { name: cache, mountPath: /data/cache }
            - { name: shm, mountPath: /dev/shm }
            {{- include "stoker.volumeMounts" $pod | nindent 12 }}
      volumes:
        {{- if $pod.cacheClaim }}
        - { name: cache, persistentVolumeClaim: { claimName: {{ $pod.cacheClaim }} } }
        {{- else }}
        - { name: cache, emptyDir: {} }
        {{- end }}
        - name: shm
          emptyDir:
            medium: Memory
            {{- with $pod.sharedMemory }}
            sizeLimit: {{ quote . }}
            {{- end }}
        {{- include "stoker.volumes" $pod | nindent 8 }}
{{- include "stoker.disruptionBudget" (dict "name" $name "pod" $pod "selector" $selector) }}
{{- end }}
