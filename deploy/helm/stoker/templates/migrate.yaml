{{- /* The API's labels and annotations may ask for a sidecar, and a Job with one never ends. */}}
{{- $pod := omit .Values.api "podLabels" "podAnnotations" }}
{{- range $key, $value := .Values.migrate }}{{ $_ := set $pod $key $value }}{{ end }}
{{- /* This hook runs before the chart's own account is created. */}}
{{- $account := .Values.serviceAccount.create | ternary "" .Values.serviceAccount.name }}
{{- $labels := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/component" "migrate" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    # The running release keeps working on the new schema.
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    metadata:
      {{- include "stoker.podMetadata" (dict "pod" $pod "selector" $labels) | nindent 6 }}
    spec:
      {{- include "stoker.pod" (dict "root" . "pod" $pod "account" $account) | nindent 6 }}
      restartPolicy: OnFailure
      containers:
        - name: migrate
          image: {{ .Values.images.api }}
          command: [stoker, migrate]
          {{- include "stoker.container" (dict "root" . "pod" $pod) | nindent 10 }}
          resources: {{ toJson $pod.resources }}
          volumeMounts:
            {{- include "stoker.volumeMounts" $pod | nindent 12 }}
      volumes:
        {{- include "stoker.volumes" $pod | nindent 8 }}
