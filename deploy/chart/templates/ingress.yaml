{{- $ingress := .Values.ingress }}
{{- if $ingress.enabled }}
{{- if not (or $ingress.tlsSecretName $ingress.allowHttp) }}
{{- fail "tokens would cross the Ingress in the clear (set ingress.tlsSecretName, or ingress.allowHttp=true if TLS ends elsewhere)" }}
{{- end }}
{{- /* For ingress-nginx, and for F5's. 64 MiB is the largest file that the collector reads. */}}
{{- $annotations := dict "nginx.ingress.kubernetes.io/proxy-body-size" "64m" "nginx.org/client-max-body-size" "64m" }}
{{- if include "pilotlight.tlsSecret" . }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
{{- $_ = set $annotations "nginx.org/ssl-services" (printf "%s-collector" (include "pilotlight.name" .)) }}
{{- end }}
{{- if include "pilotlight.makesCertificate" . }}
{{- $_ := set $annotations "nginx.ingress.kubernetes.io/proxy-ssl-verify" "on" }}
{{- $_ = set $annotations "nginx.ingress.kubernetes.io/proxy-ssl-name" (include "pilotlight.collectorHost" .) }}
{{- $_ = set $annotations "nginx.ingress.kubernetes.io/proxy-ssl-secret" (printf "%s/%s" .Release.Namespace (include "pilotlight.tlsSecret" .)) }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "pilotlight.metadata" (list . "collector") | nindent 2 }}
  annotations:
    {{- mergeOverwrite $annotations ($ingress.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ required "an Ingress needs a host name (set ingress.host)" $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "pilotlight.name" . }}-collector, port: {name: http}}
{{- end }}
