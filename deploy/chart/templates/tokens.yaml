{{- if not .Values.tokens.existingSecret }}
{{- $name := include "pilotlight.tokenSecret" . }}
{{- $metadata := include "pilotlight.metadata" (list . "tokens") -}}
# The Job fills this in. No manifest holds its data, so none can leak or overwrite it.
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{- $pod := include "pilotlight.tokenPod" . }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so each revision has its own. */}}
  name: {{ $name }}-{{ print $pod .Release.Revision | sha256sum | trunc 6 }}
  {{- omit (fromYaml $metadata) "name" | toYaml | nindent 2 }}
spec:
  template:
    {{- $pod | nindent 4 }}
{{- end }}

{{- define "pilotlight.tokenPod" -}}
metadata:
  labels:
    {{- include "pilotlight.selector" (list . "tokens") | nindent 4 }}
spec:
  {{- include "pilotlight.podSpec" (list . .Values.collector) | nindent 2 }}
  serviceAccountName: {{ include "pilotlight.tokenSecret" . }}
  restartPolicy: OnFailure
  containers:
    - name: tokens
      {{- include "pilotlight.image" . | nindent 6 }}
      args: [internal, tokens, {{ include "pilotlight.tokenSecret" . }}]
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 128Mi}
      securityContext:
        {{- include "pilotlight.unprivileged" . | nindent 8 }}
{{- end }}
