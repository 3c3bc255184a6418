{{- /* Of OpenShift's security context constraints, only this one allows hostPID with added capabilities. */}}
{{- if include "pilotlight.onOpenShift" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "pilotlight.metadata" (list . "agent-scc") | nindent 2 }}
{{ include "pilotlight.privilegedBinding" (list . "agent") }}
{{- if and .Release.IsInstall (dig "checkNodes" true .Values.agent) }}
{{- /* The check of the nodes runs before the agent's account exists. */}}
{{- range $kind, $version := dict "ServiceAccount" "v1" "RoleBinding" "rbac.authorization.k8s.io/v1" }}
---
apiVersion: {{ $version }}
kind: {{ $kind }}
metadata:
  {{- include "pilotlight.metadata" (list $ "node-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- if eq $kind "RoleBinding" }}
{{ include "pilotlight.privilegedBinding" (list $ "node-check") }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* It takes the root and a component's name. */}}
{{- define "pilotlight.privilegedBinding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: {{ include "pilotlight.name" (first .) }}-{{ last . }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}
