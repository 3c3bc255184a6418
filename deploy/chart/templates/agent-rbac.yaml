apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pilotlight.metadata" (list . "agent") | nindent 2 }}
automountServiceAccountToken: false
{{- $asked := without ((.Values.agent.go | default dict).components | default list) "etcd" }}
{{- if or .Values.agent.watchPods $asked }}
{{- $role := printf "%s:%s-agent" .Release.Namespace (include "pilotlight.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "pilotlight.selector" (list . "agent") | nindent 4 }}
rules:
  {{- if .Values.agent.watchPods }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- end }}
  {{- if without $asked "kubelet" }}
  - {nonResourceURLs: [/debug/pprof/*], verbs: [get]}
  {{- end }}
  {{- if has "kubelet" $asked }}
  # The kubelet has no narrower right for its profiles. This one also allows exec in any container.
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
  {{- end }}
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
