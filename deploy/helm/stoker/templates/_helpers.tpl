{{/* What all pods share. Takes `root`, `pod` (values such as those under `api`) and `account`. */}}
{{- define "stoker.pod" -}}
# A Service named stoker would otherwise set STOKER_PORT.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{ toJson .root.Values.podSecurityContext }}
{{- with .account }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "runtimeClassName" "priorityClassName" }}
{{- with get $.pod $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What all containers share. Takes `root` and `pod`. */}}
{{- define "stoker.container" -}}
{{- $settings := .root.Values.settings -}}
securityContext: {{ toJson .root.Values.securityContext }}
envFrom:
  - secretRef: { name: {{ .root.Values.secret }} }
env:
  - { name: STOKER_HEALTH_HOST, value: 0.0.0.0 }
  {{- $_ := required "settings.files_url must name a bucket that the API and all workers can reach" $settings.files_url }}
  {{- $_ := required "settings.public_url must say how clients reach the API" $settings.public_url }}
  {{- if not $settings.models }}{{ fail "settings.models must hold at least one model" }}{{ end }}
  {{- range $name, $value := $settings }}
  - name: STOKER_{{ upper $name }}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
  {{- range .pod.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The volumes of every pod, as list items. Takes the pod's values. */}}
{{- define "stoker.volumes" -}}
- { name: tmp, emptyDir: {} }
{{- range .extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "stoker.volumeMounts" -}}
- { name: tmp, mountPath: /tmp }
{{- range .extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes `pod` and `selector`, whose labels win so that the Deployment always finds its pods. */}}
{{- define "stoker.podMetadata" -}}
labels: {{ merge (dict) .selector (.pod.podLabels | default dict) | toJson }}
{{- with .pod.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes `name`, `pod` and `selector`. */}}
{{- define "stoker.disruptionBudget" -}}
{{- with .pod.disruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.name }}
spec:
  {{- /* Helm merges the default maxUnavailable into a budget that gives minAvailable, and only one is allowed. */}}
  {{- hasKey . "minAvailable" | ternary (omit . "maxUnavailable") . | toYaml | nindent 2 }}
  {{- if not .unhealthyPodEvictionPolicy }}
  # A pod that cannot start must not hold up the draining of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector: { matchLabels: {{ toJson $.selector }} }
{{- end }}
{{- end }}

{{- define "stoker.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary .Release.Name "") }}
{{- end }}

{{/* Takes the pod's values. A default request beside a lower limit would be refused, so a limit turns it off. */}}
{{- define "stoker.workerResources" -}}
{{- $resources := deepCopy (.resources | default dict) }}
{{- $requests := $resources.requests | default dict }}
{{- range $name, $amount := .defaultRequests }}
{{- if not (or (hasKey $requests $name) (hasKey ($resources.limits | default dict) $name)) }}
{{- $_ := set $requests $name $amount }}
{{- end }}
{{- end }}
{{- set $resources "requests" $requests | toJson }}
{{- end }}

{{- define "stoker.workerName" -}}
{{ printf "%s-worker-%s" .release .model | lower | replace "_" "-" | replace "." "-" | trunc 63 | trimSuffix "-" }}
{{- end }}
