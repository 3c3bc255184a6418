{{- with .Values.agent.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pilotlight.metadata" (list $ "rules") | nindent 2 }}
data:
  rules.yaml: {{ toJson . }}
{{- end }}
