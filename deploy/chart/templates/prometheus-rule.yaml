{{- $rule := .Values.prometheusRule | default dict }}
{{- if $rule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "pilotlight.metadata" (list . "alerts") | fromYaml) (dict "labels" ($rule.labels | default dict)) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
