{{- with .Values.collector.watches }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pilotlight.metadata" (list $ "watches") | nindent 2 }}
data:
  watches.yaml: {{ dict "watches" . | toYaml | toJson }}
{{- end }}
