{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $agents := dict "podSelector" (dict "matchLabels" (include "pilotlight.selector" (list . "agent") | fromYaml)) }}
{{- range $component, $peers := dict "agent" $policy.scrapers "collector" (concat (list $agents) $policy.clients $policy.scrapers) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "pilotlight.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pilotlight.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would let everyone in. */}}
  {{- with $peers }}
  ingress:
    - ports: [{port: {{ ternary 4041 4040 (eq $component "agent") }}}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}
