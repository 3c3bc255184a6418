{{- /*
Before an install, `pilotlight doctor` runs as the agent would, on one node of each operating system
and kernel. If it fails, Helm prints what it found.

Only nodes that surely get an agent and can start a pod now are taken: those with no taint. A template
cannot evaluate a user's own node affinity, and sees no nodes under `helm template`.
*/}}
{{- $agent := .Values.agent }}
{{- $ownAffinity := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "" ($agent.affinity | default dict) }}
{{- if and .Release.IsInstall (dig "checkNodes" true $agent) (not $ownAffinity) }}
{{- $nodeByKind := dict }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $fits := and (not .spec.taints) (eq (get $labels "kubernetes.io/os") "linux") (ne (get $labels "type") "virtual-kubelet") }}
{{- range $name, $value := $agent.nodeSelector }}
{{- $fits = and $fits (eq (get $labels $name) $value) }}
{{- end }}
{{- if $fits }}
{{- $_ := set $nodeByKind (print .status.nodeInfo.osImage .status.nodeInfo.kernelVersion) .metadata.name }}
{{- end }}
{{- end }}
{{- $maxNodes := 4 }}
{{- range $index, $node := values $nodeByKind | sortAlpha }}
{{- if lt $index $maxNodes }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "pilotlight.name" $ }}-node-check-{{ $index }}
  {{- omit (include "pilotlight.metadata" (list $ "node-check") | fromYaml) "name" | toYaml | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-output-log-policy: hook-failed
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- /* A mesh's sidecar would keep the pod from ending. */}}
      {{- $noSidecar := dict "sidecar.istio.io/inject" "false" "linkerd.io/inject" "disabled" }}
      {{- $pod := dict "annotations" $noSidecar "labels" (include "pilotlight.selector" (list $ "node-check") | fromYaml) }}
      {{- merge $pod (include "pilotlight.appArmorMetadata" $ | fromYaml) | toYaml | nindent 6 }}
    spec:
      {{- include "pilotlight.podSpec" (list $ dict) | nindent 6 }}
      nodeName: {{ quote $node }}
      restartPolicy: Never
      {{- if include "pilotlight.onOpenShift" $ }}
      serviceAccountName: {{ include "pilotlight.name" $ }}-node-check
      {{- end }}
      automountServiceAccountToken: false
      hostPID: true
      containers:
        - name: agent
          {{- include "pilotlight.image" $ | nindent 10 }}
          args: [doctor]
          env:
            {{- include "pilotlight.nodeEnv" $ | nindent 12 }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            requests: {cpu: 0, memory: 0} # a full node takes it too
            limits: {cpu: 1, memory: 1Gi}
          securityContext:
            {{- include "pilotlight.agentSecurityContext" $ | nindent 12 }}
          volumeMounts:
            {{- include "pilotlight.nodeMounts" $ | nindent 12 }}
      volumes:
        {{- include "pilotlight.nodeVolumes" $ | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}
