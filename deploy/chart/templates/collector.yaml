{{- $collector := .Values.collector }}
{{- $name := printf "%s-collector" (include "pilotlight.name" .) }}
{{- $tls := include "pilotlight.tlsSecret" . }}
{{- $replicas := $collector.replicas | int }}
{{- $objects := $collector.objectStore }}
{{- $catalog := $collector.catalog }}
{{- $webhook := $collector.regressionWebhook }}
{{- $sourceTokens := and $collector.sourceHosts ($collector.sourceTokens).secretName }}
{{- $ingressUrl := and .Values.ingress.enabled .Values.ingress.host (printf "http%s://%s/" (ternary "s" "" (not (empty .Values.ingress.tlsSecretName))) .Values.ingress.host) }}
{{- $webUrl := $collector.webUrl | default $ingressUrl }}
{{- $kubernetesAuth := include "pilotlight.kubernetesAuth" . }}
{{- $oidc := (.Values.access).oidc | default dict }}
{{- $oidcFiles := dict }}
{{- if $oidc.issuer }}
{{- if not (and $kubernetesAuth $oidc.clientId $webUrl) }}
{{- fail "access.oidc needs access.kubernetes, a clientId, and the page's address (set ingress.host or collector.webUrl)" }}
{{- end }}
{{- range $flag, $secret := dict "client-secret-file" $oidc.clientSecret "ca" $oidc.ca }}
{{- if ($secret).secretName }}
{{- $_ := set $oidcFiles $flag $secret }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $catalog.secretName (not $objects.url) }}
{{- fail "collector.catalog needs a bucket that all collectors share (set collector.objectStore.url)" }}
{{- end }}
{{- if and (gt $replicas 1) (not $catalog.secretName) }}
{{- fail "more than one collector needs a shared store (set collector.catalog.secretName and collector.objectStore.url)" }}
{{- end }}
{{- if and $objects.url (not $catalog.secretName) (not $collector.persistence.enabled) }}
{{- fail "the bucket's catalog would go with the pod (set collector.catalog.secretName, or collector.persistence.enabled)" }}
{{- end }}
{{- $scheme := include "pilotlight.scheme" . | upper -}}
# A StatefulSet, so that two collectors never have the volume at once.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "pilotlight.metadata" (list . "collector") | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # lets an upgrade replace a pod that is not ready
  selector:
    matchLabels:
      {{- include "pilotlight.selector" (list . "collector") | nindent 6 }}
  template:
    metadata:
      {{- include "pilotlight.podMetadata" (list . "collector") | nindent 6 }}
    spec:
      {{- include "pilotlight.podSpec" (list . $collector) | nindent 6 }}
      # Left out, it would keep the name that an earlier release gave it.
      serviceAccountName: {{ include "pilotlight.collectorAccount" . | default "default" | quote }}
      automountServiceAccountToken: {{ not (empty $kubernetesAuth) }}
      securityContext:
        {{- if not (include "pilotlight.onOpenShift" .) }}
        fsGroup: 65532
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: collector
          {{- include "pilotlight.image" . | nindent 10 }}
          args:
            - collector
            - --listen={{ include "pilotlight.anyAddress" . }}:4040
            - --data-dir=/var/lib/pilotlight/collector
            {{- with $objects.url }}
            - {{ print "--object-store=" . | quote }}
            {{- end }}
            - --token-dir=/etc/pilotlight/tokens
            {{- if $kubernetesAuth }}
            - --kubernetes-auth
            {{- end }}
            {{- range $flag, $value := dict "issuer" $oidc.issuer "client-id" $oidc.clientId "username-claim" $oidc.usernameClaim "username-prefix" $oidc.usernamePrefix "groups-claim" $oidc.groupsClaim "groups-prefix" $oidc.groupsPrefix "scopes" (join "," $oidc.scopes) }}
            {{- if and $oidc.issuer $value }}
            - {{ printf "--oidc-%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range $flag, $_ := $oidcFiles }}
            - --oidc-{{ $flag }}=/etc/pilotlight/oidc/{{ $flag }}
            {{- end }}
            {{- if $tls }}
            - --tls-cert=/etc/pilotlight/tls/tls.crt
            - --tls-key=/etc/pilotlight/tls/tls.key
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            {{- with $collector.retention }}
            - --retention={{ . }}
            {{- end }}
            {{- with $collector.captureRetention }}
            - --capture-retention={{ . }}
            {{- end }}
            {{- with $collector.maxSize }}
            - --max-size={{ . }}
            {{- end }}
            {{- with and (or $webhook.secretName $oidc.issuer) $webUrl }}
            - {{ print "--web-url=" . | quote }}
            {{- end }}
            {{- $prices := $collector.prices | default dict }}
            {{- range $flag, $price := dict "core-hour-price" $prices.coreHour "gib-hour-price" $prices.gibHour }}
            {{- if not (kindIs "invalid" $price) }}
            - {{ print "--" $flag "=" $price | quote }}
            {{- else if $prices.currency }}
            {{- fail "collector.prices.currency needs both coreHour and gibHour, as the defaults are in dollars" }}
            {{- end }}
            {{- end }}
            {{- with $prices.currency }}
            - {{ print "--currency=" . | quote }}
            {{- end }}
            {{- with $collector.sourceHosts }}
            - {{ print "--source-hosts=" (join "," .) | quote }}
            {{- end }}
            {{- if $sourceTokens }}
            - --source-token-file=/etc/pilotlight/source/tokens
            {{- end }}
            {{- with $collector.symbolServers }}
            - {{ print "--symbol-servers=" (join "," .) | quote }}
            {{- end }}
            {{- if $collector.watches }}
            - --watches=/etc/pilotlight/watches/watches.yaml
            {{- end }}
            {{- range $collector.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or $catalog.secretName $webhook.secretName $collector.extraEnv }}
          env:
            {{- range $name, $secret := dict "CATALOG" $catalog "REGRESSION_WEBHOOK" $webhook }}
            {{- with $secret.secretName }}
            - name: PILOTLIGHT_{{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ $secret.key | default "url" | quote }}}
            {{- end }}
            {{- end }}
            {{- with $collector.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with $objects.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 4040}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 30
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $collector.resources | nindent 12 }}
          securityContext:
            {{- include "pilotlight.unprivileged" . | nindent 12 }}
          volumeMounts:
            {{- if not $catalog.secretName }}
            - {name: data, mountPath: /var/lib/pilotlight}
            {{- end }}
            - {name: tmp, mountPath: /tmp} # for SQLite's temporary tables, and for debug files
            - {name: tokens, mountPath: /etc/pilotlight/tokens, readOnly: true}
            {{- if $oidcFiles }}
            - {name: oidc, mountPath: /etc/pilotlight/oidc, readOnly: true}
            {{- end }}
            {{- if $sourceTokens }}
            - {name: source, mountPath: /etc/pilotlight/source, readOnly: true}
            {{- end }}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/pilotlight/tls, readOnly: true}
            {{- end }}
            {{- if $collector.watches }}
            - {name: watches, mountPath: /etc/pilotlight/watches, readOnly: true}
            {{- end }}
      volumes:
        {{- if $collector.watches }}
        - name: watches
          configMap: {name: {{ include "pilotlight.name" . }}-watches}
        {{- end }}
        {{- if not $catalog.secretName }}
        - name: data
          {{- if $collector.persistence.enabled }}
          persistentVolumeClaim: {claimName: {{ $collector.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        - name: tmp
          emptyDir: {sizeLimit: 5Gi}
        - name: tokens
          secret:
            secretName: {{ include "pilotlight.tokenSecret" . | quote }}
            defaultMode: 288 # 0440
            {{- if not .Values.tokens.existingSecret }}
            # Naming the keys holds the pod back until the Job has made them.
            items:
              {{- range list "agent" "push" "read" "capture" "symbols" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
            {{- end }}
        {{- with $oidcFiles }}
        - name: oidc
          projected:
            defaultMode: 288
            sources:
              {{- range $flag, $secret := . }}
              - secret: {name: {{ quote $secret.secretName }}, items: [{key: {{ quote $secret.key }}, path: {{ $flag }}}]}
              {{- end }}
        {{- end }}
        {{- with $sourceTokens }}
        - name: source
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
            items: [{key: {{ $collector.sourceTokens.key | default "tokens" | quote }}, path: tokens}]
        {{- end }}
        {{- if $tls }}
        - name: tls
          secret:
            secretName: {{ quote $tls }}
            defaultMode: 288
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
---
{{- $annotations := dict "pilotlight.dev/token-secret" (include "pilotlight.tokenSecret" .) }}
{{- if $tls }}
{{- $annotations = merge $annotations (dict "pilotlight.dev/tls-secret" $tls "pilotlight.dev/tls-server-name" (include "pilotlight.collectorHost" .)) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "pilotlight.metadata" (list . "collector") | nindent 2 }}
  annotations:
    {{- merge $annotations $collector.service.annotations | toYaml | nindent 4 }}
spec:
  type: {{ $collector.service.type }}
  selector:
    {{- include "pilotlight.selector" (list . "collector") | nindent 4 }}
  ports:
    # HTTP/1.1 and gRPC share the port, so a service mesh must not take it for either.
    - {name: http, port: {{ $collector.service.port }}, targetPort: http, appProtocol: tcp}
{{- if and $collector.persistence.enabled (not $collector.persistence.existingClaim) (not $catalog.secretName) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "pilotlight.metadata" (list . "collector") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $collector.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $collector.persistence.size }}}
{{- end }}
