{{/* Short enough for a StatefulSet's revision label with "-collector" and a hash after it. */}}
{{- define "pilotlight.name" -}}
{{- $name := ternary .Release.Name (printf "%s-pilotlight" .Release.Name) (contains "pilotlight" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 42 -}}
{{- printf "%s-%s" (trunc 35 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* These three take the root and a component's name, as a list. */}}
{{- define "pilotlight.selector" -}}
app.kubernetes.io/name: pilotlight
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "pilotlight.metadata" -}}
name: {{ include "pilotlight.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "pilotlight.selector" . | nindent 2 }}
{{- end -}}

{{- define "pilotlight.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
labels:
  {{- merge (include "pilotlight.selector" . | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* What all pods have. It takes the root, and the values that say where the pod runs. */}}
{{- define "pilotlight.podSpec" -}}
{{- /* A Service called "pilotlight" would set variables that read as flags. */ -}}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (last .) "affinity" "nodeSelector" "priorityClassName" "tolerations" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "pilotlight.image" -}}
{{- $image := .Values.image -}}
{{- $version := ternary (printf "@%s" $image.digest) (printf ":%s" (toString ($image.tag | default .Chart.AppVersion))) (not (empty $image.digest)) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{/* Not empty on OpenShift, which gives each namespace users and groups of its own. */}}
{{- define "pilotlight.onOpenShift" -}}
{{- $chosen := .Values.openshift -}}
{{- if kindIs "bool" $chosen | ternary $chosen (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end -}}
{{- end -}}

{{- define "pilotlight.unprivileged" -}}
runAsNonRoot: true
{{- if not (include "pilotlight.onOpenShift" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "pilotlight.tokenSecret" -}}
{{- .Values.tokens.existingSecret | default (printf "%s-tokens" (include "pilotlight.name" .)) -}}
{{- end -}}

{{- define "pilotlight.collectorHost" -}}
{{ include "pilotlight.name" . }}-collector.{{ .Release.Namespace }}.svc
{{- end -}}

{{/*
The Secret with the collector's certificate, or nothing for plain text.
With --reuse-values an older release's values have no `enabled`, and TLS is on for them too.
*/}}
{{- define "pilotlight.tlsSecret" -}}
{{- $tls := .Values.collector.tls -}}
{{- if dig "enabled" true $tls -}}
{{- $tls.secretName | default (printf "%s-certificate" (include "pilotlight.name" .)) -}}
{{- else if $tls.secretName -}}
{{- fail "a certificate is named, but TLS is off (leave out collector.tls.enabled or collector.tls.secretName)" -}}
{{- end -}}
{{- end -}}

{{/* Not empty if the chart makes that certificate. */}}
{{- define "pilotlight.makesCertificate" -}}
{{- if and (include "pilotlight.tlsSecret" .) (not .Values.collector.tls.secretName) }}true{{ end -}}
{{- end -}}

{{- define "pilotlight.scheme" -}}
{{ if include "pilotlight.tlsSecret" . }}https{{ else }}http{{ end }}
{{- end -}}

{{- define "pilotlight.anyAddress" -}}
{{ if .Values.ipv6 }}[::]{{ else }}0.0.0.0{{ end }}
{{- end -}}

{{/* Not empty if the cluster's own identities get in. Under --reuse-values, an older release's values have no `access`. */}}
{{- define "pilotlight.kubernetesAuth" -}}
{{- if (.Values.access).kubernetes }}true{{ end -}}
{{- end -}}

{{/* Not empty if agents show their pods' tokens. Those name a node only from 1.30. */}}
{{- define "pilotlight.podToken" -}}
{{- if and (include "pilotlight.kubernetesAuth" .) .Values.agent.podToken (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end -}}
{{- end -}}

{{/* The collector's service account, or nothing for the namespace's default. */}}
{{- define "pilotlight.collectorAccount" -}}
{{- if .Values.collector.serviceAccountName -}}
{{ .Values.collector.serviceAccountName }}
{{- else if include "pilotlight.kubernetesAuth" . -}}
{{ include "pilotlight.name" . }}-collector
{{- end -}}
{{- end -}}
