{{- if .Values.ingress.enabled }}
{{- $host := .Values.ingress.host | default (urlParse .Values.settings.public_url).hostname }}
{{- $_ := required "ingress.host must be set, since settings.public_url names no host" $host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}-api
  {{- with .Values.ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls: [{ hosts: [{{ quote $host }}], secretName: {{ quote . }} }]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: { service: { name: {{ .Release.Name }}-api, port: { name: http } } }
{{- end }}
