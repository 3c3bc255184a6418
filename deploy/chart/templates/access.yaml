{{- if include "pilotlight.kubernetesAuth" . }}
{{- $access := .Values.access }}
{{- $base := include "pilotlight.name" . }}
{{- $prefix := printf "%s:%s" .Release.Namespace $base }}
{{- $labels := include "pilotlight.selector" (list . "access") }}
{{- $collector := dict "kind" "ServiceAccount" "name" (include "pilotlight.collectorAccount" .) "namespace" .Release.Namespace }}
{{- if not .Values.collector.serviceAccountName }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pilotlight.metadata" (list . "collector") | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
---
# Lets the collector ask who a caller is, and what they may do. `kubectl pilotlight` sends a user's
# credentials only to a Service that has a binding of this name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s-collector" $prefix | quote }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  {{- list $collector | toYaml | nindent 2 }}
{{- $read := dict "apiGroups" (list "pilotlight.dev") "resources" (list "profiles") "verbs" (list "get") }}
{{- $roles := dict "read" (list $read) }}
{{- range $role, $resource := dict "capture" "captures" "push" "profiles" "symbols" "symbols" "node" "batches" }}
{{- $rules := list (dict "apiGroups" (list "pilotlight.dev") "resources" (list $resource) "verbs" (list "create")) }}
{{- $_ := set $roles $role (ternary (append $rules $read) $rules (eq $role "capture")) }}
{{- end }}
{{- /* The CAs of users' client certificates are in this ConfigMap. */}}
{{- $_ := set $roles "client-ca" (list (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "extension-apiserver-authentication") "verbs" (list "get"))) }}
{{- $_ = set $roles "connect" (list (dict "apiGroups" (list "rbac.authorization.k8s.io") "resources" (list "clusterrolebindings") "resourceNames" (list (printf "%s-collector" $prefix)) "verbs" (list "get"))) }}
{{- range $role, $rules := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-%s" $prefix $role | quote }}
  labels:
    {{- $labels | nindent 4 }}
    {{- with and $access.aggregate (get (dict "read" "view" "capture" "edit") $role) }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- $agents := list (dict "kind" "ServiceAccount" "name" (printf "%s-agent" $base) "namespace" .Release.Namespace) }}
{{- range $role, $subjects := dict "client-ca" (list $collector) "connect" $access.connect "node" (and (include "pilotlight.podToken" .) $agents) }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s-%s" $prefix $role | quote }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ printf "%s-%s" $prefix $role | quote }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
{{- with $access.connect }}
{{- $pods := list }}
{{- range until (max 1 (int $.Values.collector.replicas) | int) }}
{{- $pods = append $pods (printf "%s-collector-%d" $base .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "pilotlight.metadata" (list $ "connect") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [""], resources: [pods], resourceNames: {{ toJson $pods }}, verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], resourceNames: {{ toJson $pods }}, verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "pilotlight.metadata" (list $ "connect") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $base }}-connect}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
