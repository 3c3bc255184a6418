{{/* What the agent's pods have in common with those that check the nodes for it. */}}
{{- define "pilotlight.agentSecurityContext" -}}
{{- $agent := .Values.agent -}}
runAsUser: 0 # the runtime's socket is root's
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
    - IPC_LOCK # map perf buffers where other eBPF agents have used up the shared allowance
    {{- if dig "java" "otherUsers" false $agent }}
    - SETUID # attach to a JVM as its own user,
    - SETGID # and in its own group
    {{- end }}
    {{- if dig "node" "inspector" false $agent }}
    - KILL # have Node open its inspector,
    - SYS_ADMIN # and reach that inside its pod's network
    {{- else if $agent.sysAdmin }}
    - SYS_ADMIN # sample where kernel.perf_event_paranoid is above 2
    {{- end }}
seccompProfile: {type: {{ $agent.seccompProfile }}}
{{- end }}
{{- if not (include "pilotlight.appArmorMetadata" .) }}
appArmorProfile: {type: Unconfined} # the default profile hides other processes
{{- end }}
{{- with $agent.seLinuxOptions | default (and (include "pilotlight.onOpenShift" .) (dict "type" "spc_t")) }}
seLinuxOptions:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* Before Kubernetes 1.30, the AppArmor profile is set by an annotation. */}}
{{- define "pilotlight.appArmorMetadata" -}}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version -}}
annotations: {container.apparmor.security.beta.kubernetes.io/agent: unconfined}
{{- end -}}
{{- end -}}

{{/* The node's path of the runtime's socket, or nothing if the agent is to find it. */}}
{{- define "pilotlight.runtimeSocket" -}}
{{- .Values.agent.runtimeSocket | default .Values.agent.containerdSocket | default "" -}}
{{- end -}}

{{- define "pilotlight.nodeEnv" -}}
# Not flags, so that `pilotlight doctor` and `record` have them under `kubectl exec`.
{{- with .Values.agent.runtime }}
- {name: PILOTLIGHT_RUNTIME, value: {{ quote . }}}
{{- end }}
{{- with include "pilotlight.runtimeSocket" . }}
- {name: PILOTLIGHT_RUNTIME_SOCKET, value: {{ printf "/host/runtime/%s" (base .) | quote }}}
{{- end }}
- {name: PILOTLIGHT_HOST_ROOT, value: /host}
- {name: PILOTLIGHT_CGROUP_ROOT, value: /host/cgroup}
{{- end -}}

{{- define "pilotlight.nodeMounts" -}}
# A directory, because a runtime makes a new socket when it restarts. With
# propagation, the agent does not keep other containers' file systems mounted.
- {name: runtime, mountPath: /host/{{ if include "pilotlight.runtimeSocket" . }}runtime{{ else }}run{{ end }}, readOnly: true, mountPropagation: HostToContainer}
- {name: cgroup, mountPath: /host/cgroup, readOnly: true}
{{- end -}}

{{- define "pilotlight.nodeVolumes" -}}
{{- $socket := include "pilotlight.runtimeSocket" . -}}
- name: runtime
  hostPath: {path: {{ ternary "/run" (dir $socket) (empty $socket) | quote }}, type: Directory}
- name: cgroup
  hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- end -}}

{{/* On Fargate and on virtual kubelets an agent would stay Pending, and `helm --wait` with it. */}}
{{- define "pilotlight.realNodes" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: kubernetes.io/os, operator: In, values: [linux]}
          - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
          - {key: type, operator: NotIn, values: [virtual-kubelet]}
{{- end -}}

{{/* The name of the PriorityClass that the chart makes, if it makes one. */}}
{{- define "pilotlight.ownPriorityClass" -}}
{{- if and (dig "createPriorityClass" true .Values.agent) (not .Values.agent.priorityClassName) -}}
agent.{{ include "pilotlight.name" . }}.{{ .Release.Namespace }}
{{- end -}}
{{- end -}}

{{/* The agent's resources, with requests that suit the nodes where none are given. */}}
{{- define "pilotlight.agentResources" -}}
{{- $cores := int (.Values.agent.nodeCores | default 16) -}}
{{- $requests := dict "cpu" (printf "%dm" (add 36 (mul 4 $cores))) "memory" (printf "%dMi" (add 96 (mul 2 $cores))) -}}
{{- mergeOverwrite (dict "requests" $requests) (.Values.agent.resources | default dict) | toYaml -}}
{{- end }}
