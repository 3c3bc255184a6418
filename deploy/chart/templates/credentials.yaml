{{- /* The tokens and the certificate are made in the cluster, unless the user brings both. */}}
{{- $base := include "pilotlight.name" . }}
{{- $makesCertificate := include "pilotlight.makesCertificate" . }}
{{- $secrets := list }}
{{- if not .Values.tokens.existingSecret }}
{{- $secrets = append $secrets "tokens" }}
{{- end }}
{{- if $makesCertificate }}
{{- $secrets = concat $secrets (list "certificate" "ca-keys") }}
{{- end }}
{{- if $secrets }}
{{- $name := printf "%s-tokens" $base }}
{{- $metadata := include "pilotlight.metadata" (list . "tokens") }}
{{- range $secrets }}
---
# The Job fills this in. No manifest holds its data, so none can leak or overwrite it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "pilotlight.metadata" (list $ .) | nindent 2 }}
type: Opaque
{{- end }}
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
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      {{- range $secrets }}
      - {{ $base }}-{{ . }}
      {{- end }}
    verbs: [get, patch]
  {{- if $makesCertificate }}
  - {apiGroups: [""], resources: [services], resourceNames: [{{ $base }}-collector], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{- $pod := include "pilotlight.credentialsPod" (list . (without $secrets "ca-keys")) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so each revision has its own. */}}
  name: {{ $name }}-{{ print $pod .Release.Revision | sha256sum | trunc 6 }}
  {{- omit (fromYaml $metadata) "name" | toYaml | nindent 2 }}
spec:
  template:
    {{- $pod | nindent 4 }}
{{- if $makesCertificate }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "pilotlight.metadata" (list . "renewal") | nindent 2 }}
spec:
  schedule: 17 3 * * *
  concurrencyPolicy: Replace # a run that is stuck does not hold up the next
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        {{- include "pilotlight.credentialsPod" (list . (list "certificate")) | nindent 8 }}
{{- end }}
{{- end }}

{{- /* It takes the root, and a list of what to make: "tokens", "certificate" or both. */}}
{{- define "pilotlight.credentialsPod" -}}
{{- $root := first . -}}
{{- $base := include "pilotlight.name" $root -}}
metadata:
  labels:
    {{- include "pilotlight.selector" (list $root "tokens") | nindent 4 }}
spec:
  {{- include "pilotlight.podSpec" (list $root $root.Values.collector) | nindent 2 }}
  serviceAccountName: {{ $base }}-tokens
  restartPolicy: OnFailure
  containers:
    {{- range last . }}
    - name: {{ . }}
      {{- include "pilotlight.image" $root | nindent 6 }}
      {{- if eq . "tokens" }}
      args: [internal, tokens, {{ $base }}-tokens]
      {{- else }}
      {{- $host := include "pilotlight.collectorHost" $root }}
      args:
        - internal
        - certificate
        - --secret={{ $base }}-certificate
        - --ca-secret={{ $base }}-ca-keys
        - --service={{ $base }}-collector
        - {{ $host }}
        - {{ $host }}.cluster.local
        - {{ trimSuffix ".svc" $host }}
        - {{ $base }}-collector
        - localhost # for a port-forward
        - 127.0.0.1
        {{- range $root.Values.collector.tls.extraNames }}
        - {{ quote . }}
        {{- end }}
      {{- end }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 128Mi}
      securityContext:
        {{- include "pilotlight.unprivileged" $root | nindent 8 }}
    {{- end }}
{{- end }}
