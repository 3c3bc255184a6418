{{- $agent := .Values.agent }}
{{- $java := $agent.java | default dict }}
{{- $go := $agent.go | default dict }}
{{- $scrape := $go.scrape | default dict }}
{{- $etcd := and (has "etcd" ($go.components | default list)) $go.etcdSecretName }}
{{- $metricsToken := .Values.podMonitor.agentTokenSecretName }}
{{- $tls := include "pilotlight.tlsSecret" . }}
{{- $pod := include "pilotlight.podMetadata" (list . "agent") | fromYaml }}
{{- with $agent.rules }}
{{- /* Agents read the file when they start, so a change has to replace them. */}}
{{- $pod = merge $pod (dict "annotations" (dict "pilotlight.dev/rules-checksum" (sha256sum .))) }}
{{- end }}
{{- $pod = merge $pod (include "pilotlight.appArmorMetadata" . | fromYaml) }}
{{- $placement := pick $agent "nodeSelector" "tolerations" }}
{{- $_ := set $placement "affinity" (merge (deepCopy ($agent.affinity | default dict)) (include "pilotlight.realNodes" . | fromYaml)) }}
{{- $_ = set $placement "priorityClassName" ($agent.priorityClassName | default (include "pilotlight.ownPriorityClass" .)) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "pilotlight.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "pilotlight.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $agent.maxUnavailable }}
  template:
    metadata:
      {{- toYaml $pod | nindent 6 }}
    spec:
      {{- include "pilotlight.podSpec" (list . $placement) | nindent 6 }}
      serviceAccountName: {{ include "pilotlight.name" . }}-agent
      automountServiceAccountToken: {{ or $agent.watchPods (not (empty $go.components)) }}
      hostPID: true # to see the processes that it samples
      {{- if and $go.components (dig "hostNetwork" true $go) }}
      hostNetwork: true # to reach the components that listen on the node's loopback
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: agent
          {{- include "pilotlight.image" . | nindent 10 }}
          args:
            - agent
            - --collector={{ include "pilotlight.scheme" . }}://{{ include "pilotlight.collectorHost" . }}:{{ .Values.collector.service.port }}
            - --token-file=/etc/pilotlight/tokens/agent
            {{- if $tls }}
            - --tls-ca=/etc/pilotlight/tls/ca.crt
            {{- end }}
            - --state-dir=/var/lib/pilotlight/agent
            - --metrics-listen={{ include "pilotlight.anyAddress" . }}:4041
            {{- if $metricsToken }}
            - --metrics-token-file=/etc/pilotlight/metrics/token
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            - --frequency={{ $agent.frequency }}
            - --interval={{ $agent.interval }}
            - --spool-size={{ $agent.spool.size }}
            {{- if $agent.watchPods }}
            - --watch-pods
            {{- end }}
            {{- if $agent.rules }}
            - --rules=/etc/pilotlight/rules/rules.yaml
            {{- end }}
            {{- if $agent.host }}
            - --host
            {{- end }}
            {{- range $flag, $value := dict "namespaces" (join "," $agent.namespaces) "exclude-namespaces" (join "," $agent.excludeNamespaces) "pod-selector" $agent.podSelector "drop-pod-labels" (join "," $agent.dropPodLabels) "async-profiler" $java.asyncProfiler "components" (join "," $go.components) }}
            {{- if $value }}
            - {{ printf "--%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range $component, $port := $go.ports }}
            - --component-port={{ $component }}={{ $port }}
            {{- end }}
            {{- if $etcd }}
            - --etcd-cert=/etc/pilotlight/etcd/tls.crt
            - --etcd-key=/etc/pilotlight/etcd/tls.key
            {{- end }}
            {{- if not (dig "pods" true $scrape) }}
            - --scrape-pods=false
            {{- end }}
            {{- if ne ($scrape.interval | default "60s") "60s" }}
            - --scrape-interval={{ $scrape.interval }}
            {{- end }}
            {{- if $scrape.components }}
            - --scrape-components
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PILOTLIGHT_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "pilotlight.nodeEnv" . | nindent 12 }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 4041}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- include "pilotlight.agentResources" . | nindent 12 }}
          securityContext:
            {{- include "pilotlight.agentSecurityContext" . | nindent 12 }}
          volumeMounts:
            {{- include "pilotlight.nodeMounts" . | nindent 12 }}
            - {name: spool, mountPath: /var/lib/pilotlight/agent}
            - {name: token, mountPath: /etc/pilotlight/tokens, readOnly: true}
            {{- if $metricsToken }}
            - {name: metrics-token, mountPath: /etc/pilotlight/metrics, readOnly: true}
            {{- end }}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/pilotlight/tls, readOnly: true}
            {{- end }}
            {{- if $etcd }}
            - {name: etcd, mountPath: /etc/pilotlight/etcd, readOnly: true}
            {{- end }}
            {{- if $agent.rules }}
            - {name: rules, mountPath: /etc/pilotlight/rules, readOnly: true}
            {{- end }}
      volumes:
        {{- with $metricsToken }}
        - name: metrics-token
          secret:
            secretName: {{ quote . }}
            items: [{key: token, path: token}]
        {{- end }}
        {{- if $agent.rules }}
        - name: rules
          configMap: {name: {{ include "pilotlight.name" . }}-rules}
        {{- end }}
        {{- if $etcd }}
        - name: etcd
          secret:
            secretName: {{ quote $etcd }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
        {{- include "pilotlight.nodeVolumes" . | nindent 8 }}
        - name: spool
          hostPath:
            path: {{ printf "%s/%s.%s" $agent.spool.hostPath .Release.Namespace .Release.Name | clean | quote }}
            type: DirectoryOrCreate
        - name: token
          {{- if include "pilotlight.podToken" . }}
          projected:
            sources:
              - serviceAccountToken: {audience: pilotlight, expirationSeconds: 14400, path: agent}
          {{- else }}
          secret:
            secretName: {{ include "pilotlight.tokenSecret" . | quote }}
            items: [{key: agent, path: agent}]
          {{- end }}
        {{- if $tls }}
        - name: tls
          secret:
            secretName: {{ quote $tls }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
