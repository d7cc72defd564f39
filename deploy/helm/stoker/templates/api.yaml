{{- $name := printf "%s-api" .Release.Name }}
{{- $pod := .Values.api }}
{{- $selector := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/component" "api" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- with $pod.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  replicas: {{ $pod.replicas }}
  selector: { matchLabels: {{ toJson $selector }} }
  template:
    metadata:
      {{- include "stoker.podMetadata" (dict "pod" $pod "selector" $selector) | nindent 6 }}
    spec:
      {{- include "stoker.pod" (dict "root" . "pod" $pod "account" (include "stoker.serviceAccount" .)) | nindent 6 }}
      terminationGracePeriodSeconds: 20
      containers:
        - name: api
          image: {{ .Values.images.api }}
          command: [stoker, api, --host, 0.0.0.0, --port, "8000"]
          {{- include "stoker.container" (dict "root" . "pod" $pod) | nindent 10 }}
          ports: [{ name: http, containerPort: 8000 }]
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 5, periodSeconds: 5 }
          # Time for the Service to stop sending requests here.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          resources: {{ toJson $pod.resources }}
          volumeMounts:
            {{- include "stoker.volumeMounts" $pod | nindent 12 }}
      volumes:
        {{- include "stoker.volumes" $pod | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ toJson $selector }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ toJson $selector }}
  ports: [{ name: http, port: 8000, targetPort: http }]
{{- include "stoker.disruptionBudget" (dict "name" $name "pod" $pod "selector" $selector) }}
