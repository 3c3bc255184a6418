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
      {{- if eq $component "agent" }}
      honorLabels: true # `namespace`, `pod` and `container` name the target, not the agent
      {{- else if $.Values.collector.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "pilotlight.collectorHost" $ }}
        ca: {secret: {name: {{ quote $.Values.collector.tls.secretName }}, key: ca.crt}}
      {{- end }}
{{- end }}
{{- end }}
