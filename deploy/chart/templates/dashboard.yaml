{{- $dashboard := .Values.dashboard | default dict }}
{{- if $dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $labels := $dashboard.labels | default (dict "grafana_dashboard" "1") }}
  {{- merge (include "pilotlight.metadata" (list . "dashboard") | fromYaml) (dict "labels" $labels) | toYaml | nindent 2 }}
data:
  pilotlight.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
