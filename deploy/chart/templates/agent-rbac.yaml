apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pilotlight.metadata" (list . "agent") | nindent 2 }}
automountServiceAccountToken: false
{{- if .Values.agent.watchPods }}
{{- $role := printf "%s:%s-agent" .Release.Namespace (include "pilotlight.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "pilotlight.selector" (list . "agent") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "pilotlight.selector" (list . "agent") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "pilotlight.name" . }}-agent, namespace: {{ quote .Release.Namespace }}}
{{- end }}
