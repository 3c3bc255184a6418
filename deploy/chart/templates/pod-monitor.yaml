{{- $monitor := .Values.podMonitor }}
{{- if $monitor.enabled }}
{{- range $component, $port := dict "agent" "metrics" "collector" "http" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (include "pilotlight.metadata" (list $ $component) | fromYaml) (dict "labels" $monitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "pilotlight.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ $port }}
      interval: {{ $monitor.interval }}
      honorLabels: true # `namespace` and `container` name what is profiled, not this pod
      {{- if and (eq $component "agent") $monitor.agentTokenSecretName }}
      authorization:
        credentials: {name: {{ quote $monitor.agentTokenSecretName }}, key: token}
      {{- else if eq $component "collector" }}
      {{- with dig "tokenKey" "read" $monitor }}
      authorization: # without it, no regression is named
        credentials: {name: {{ include "pilotlight.tokenSecret" $ | quote }}, key: {{ quote . }}}
      {{- end }}
      {{- with include "pilotlight.tlsSecret" $ }}
      scheme: https
      tlsConfig:
        serverName: {{ include "pilotlight.collectorHost" $ }}
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
