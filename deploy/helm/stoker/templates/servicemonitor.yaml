{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}-api
  {{- with .Values.serviceMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  # Every replica reports the whole fleet, so workers need no scrape.
  selector:
    matchLabels: { app.kubernetes.io/instance: {{ quote .Release.Name }}, app.kubernetes.io/component: api }
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization: { type: Bearer, credentials: { name: {{ .Values.serviceMonitor.secret }}, key: key } }
{{- end }}
