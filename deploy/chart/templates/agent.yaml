{{- $agent := .Values.agent }}
{{- $java := $agent.java | default dict }}
{{- $go := $agent.go | default dict }}
{{- $scrape := $go.scrape | default dict }}
{{- $etcd := and (has "etcd" ($go.components | default list)) $go.etcdSecretName }}
{{- $tls := .Values.collector.tls.secretName }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $pod := include "pilotlight.podMetadata" (list . "agent") | fromYaml }}
{{- with $agent.rules }}
{{- /* Agents read the file when they start, so a change has to replace them. */}}
{{- $pod = merge $pod (dict "annotations" (dict "pilotlight.dev/rules-checksum" (sha256sum .))) }}
{{- end }}
{{- if not $hasAppArmorField }}
{{- $pod = merge $pod (dict "annotations" (dict "container.apparmor.security.beta.kubernetes.io/agent" "unconfined")) }}
{{- end -}}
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
      {{- include "pilotlight.podSpec" (list . $agent) | nindent 6 }}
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
            # Not flags, so that `pilotlight doctor` and `record` have them under `kubectl exec`.
            - {name: PILOTLIGHT_CONTAINERD_SOCKET, value: {{ printf "/host/containerd/%s" (base $agent.containerdSocket) | quote }}}
            - {name: PILOTLIGHT_CGROUP_ROOT, value: /host/cgroup}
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
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            runAsUser: 0 # containerd's socket is root's
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if $agent.privileged }}
            privileged: true
            {{- else }}
            {{- if not $agent.sysAdmin }}
            allowPrivilegeEscalation: false
            {{- end }}
            capabilities:
              drop: [ALL]
              add:
                - BPF # load the eBPF programs
                - PERFMON # sample every CPU
                - SYS_PTRACE # see which files other processes have mapped
                - CHECKPOINT_RESTORE # open programs that were deleted or replaced
                - DAC_READ_SEARCH # read the programs of other users
                - SYSLOG # name kernel frames
                {{- if $java.otherUsers }}
                - SETUID # attach to a JVM as its own user,
                - SETGID # and in its own group
                {{- end }}
                {{- if $agent.sysAdmin }}
                - SYS_ADMIN # sample where kernel.perf_event_paranoid is above 2
                {{- end }}
            seccompProfile: {type: {{ $agent.seccompProfile }}}
            {{- end }}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined} # the default profile hides other processes
            {{- end }}
            {{- with $agent.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            # The socket's directory, because containerd makes a new socket when it restarts. With
            # propagation, the agent does not keep other containers' file systems mounted.
            - {name: containerd, mountPath: /host/containerd, readOnly: true, mountPropagation: HostToContainer}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            - {name: spool, mountPath: /var/lib/pilotlight/agent}
            - {name: token, mountPath: /etc/pilotlight/tokens, readOnly: true}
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
        - name: containerd
          hostPath: {path: {{ dir $agent.containerdSocket | quote }}, type: Directory}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: spool
          hostPath:
            path: {{ printf "%s/%s.%s" $agent.spool.hostPath .Release.Namespace .Release.Name | clean | quote }}
            type: DirectoryOrCreate
        - name: token
          secret:
            secretName: {{ include "pilotlight.tokenSecret" . | quote }}
            items: [{key: agent, path: agent}]
        {{- if $tls }}
        - name: tls
          secret:
            secretName: {{ quote $tls }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
