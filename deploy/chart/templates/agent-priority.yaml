{{- with include "pilotlight.ownPriorityClass" . -}}
# Not system-node-critical, which GKE refuses in a namespace that has no quota for it.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ . }}
  labels:
    {{- include "pilotlight.selector" (list $ "agent") | nindent 4 }}
value: 1000000
description: Lets Pilotlight's agent onto a node that is full.
{{- end }}
