# Made from deploy/chart by `cargo xtask manifest`. It needs Kubernetes 1.30 or later.
apiVersion: v1
kind: Namespace
metadata:
  name: pilotlight
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the agent
---
# Not system-node-critical, which GKE refuses in a namespace that has no quota for it.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: agent.pilotlight.pilotlight
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: agent
value: 1000000
description: Lets Pilotlight's agent onto a node that is full.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotlight-collector
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: collector
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotlight-agent
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: agent
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotlight-tokens
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: tokens
---
# The Job fills this in. No manifest holds its data, so none can leak or overwrite it.
apiVersion: v1
kind: Secret
metadata:
  name: pilotlight-tokens
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: tokens
type: Opaque
---
# The Job fills this in. No manifest holds its data, so none can leak or overwrite it.
apiVersion: v1
kind: Secret
metadata:
  name: pilotlight-certificate
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: certificate
type: Opaque
---
# The Job fills this in. No manifest holds its data, so none can leak or overwrite it.
apiVersion: v1
kind: Secret
metadata:
  name: pilotlight-ca-keys
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: ca-keys
type: Opaque
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pilotlight-collector
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: collector
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-capture"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {"apiGroups":["pilotlight.dev"],"resources":["captures"],"verbs":["create"]}
  - {"apiGroups":["pilotlight.dev"],"resources":["profiles"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-client-ca"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
rules:
  - {"apiGroups":[""],"resourceNames":["extension-apiserver-authentication"],"resources":["configmaps"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-connect"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
rules:
  - {"apiGroups":["rbac.authorization.k8s.io"],"resourceNames":["pilotlight:pilotlight-collector"],"resources":["clusterrolebindings"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-node"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
rules:
  - {"apiGroups":["pilotlight.dev"],"resources":["batches"],"verbs":["create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-push"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
rules:
  - {"apiGroups":["pilotlight.dev"],"resources":["profiles"],"verbs":["create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-read"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {"apiGroups":["pilotlight.dev"],"resources":["profiles"],"verbs":["get"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-symbols"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
rules:
  - {"apiGroups":["pilotlight.dev"],"resources":["symbols"],"verbs":["create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pilotlight:pilotlight-agent"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
# Lets the collector ask who a caller is, and what they may do. `kubectl pilotlight` sends a user's
# credentials only to a Service that has a binding of this name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pilotlight:pilotlight-collector"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - kind: ServiceAccount
    name: pilotlight-collector
    namespace: pilotlight
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pilotlight:pilotlight-client-ca"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pilotlight:pilotlight-client-ca"}
subjects:
  - kind: ServiceAccount
    name: pilotlight-collector
    namespace: pilotlight
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pilotlight:pilotlight-connect"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pilotlight:pilotlight-connect"}
subjects:
  - kind: Group
    name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pilotlight:pilotlight-node"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pilotlight:pilotlight-node"}
subjects:
  - kind: ServiceAccount
    name: pilotlight-agent
    namespace: pilotlight
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pilotlight:pilotlight-agent"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pilotlight:pilotlight-agent"}
subjects:
  - {kind: ServiceAccount, name: pilotlight-agent, namespace: "pilotlight"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pilotlight-connect
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: connect
rules:
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [""], resources: [pods], resourceNames: ["pilotlight-collector-0"], verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], resourceNames: ["pilotlight-collector-0"], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pilotlight-tokens
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: tokens
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      - pilotlight-tokens
      - pilotlight-certificate
      - pilotlight-ca-keys
    verbs: [get, patch]
  - {apiGroups: [""], resources: [services], resourceNames: [pilotlight-collector], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pilotlight-connect
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: connect
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pilotlight-connect}
subjects:
  - kind: Group
    name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pilotlight-tokens
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: tokens
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pilotlight-tokens}
subjects:
  - {kind: ServiceAccount, name: pilotlight-tokens, namespace: "pilotlight"}
---
apiVersion: v1
kind: Service
metadata:
  name: pilotlight-collector
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: collector
  annotations:
    pilotlight.dev/tls-secret: pilotlight-certificate
    pilotlight.dev/tls-server-name: pilotlight-collector.pilotlight.svc
    pilotlight.dev/token-secret: pilotlight-tokens
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: collector
  ports:
    # HTTP/1.1 and gRPC share the port, so a service mesh must not take it for either.
    - {name: http, port: 4040, targetPort: http, appProtocol: tcp}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pilotlight-agent
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotlight
      app.kubernetes.io/instance: "pilotlight"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: pilotlight
        app.kubernetes.io/name: pilotlight
    spec:
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: agent.pilotlight.pilotlight
      tolerations:
      - operator: Exists
      serviceAccountName: pilotlight-agent
      automountServiceAccountToken: true
      hostPID: true # to see the processes that it samples
      containers:
        - name: agent
          image: "localhost/pilotlight:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --collector=https://pilotlight-collector.pilotlight.svc:4040
            - --token-file=/etc/pilotlight/tokens/agent
            - --tls-ca=/etc/pilotlight/tls/ca.crt
            - --state-dir=/var/lib/pilotlight/agent
            - --metrics-listen=0.0.0.0:4041
            - --log-format=text
            - --frequency=99
            - --interval=10s
            - --spool-size=256MiB
            - --watch-pods
            - "--async-profiler=/usr/lib/pilotlight/libasyncProfiler.so"
          env:
            - name: PILOTLIGHT_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # Not flags, so that `pilotlight doctor` and `record` have them under `kubectl exec`.
            - {name: PILOTLIGHT_HOST_ROOT, value: /host}
            - {name: PILOTLIGHT_CGROUP_ROOT, value: /host/cgroup}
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
            limits:
              cpu: 1
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            runAsUser: 0 # the runtime's socket is root's
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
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
                - SETUID # attach to a JVM as its own user,
                - SETGID # and in its own group
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined} # the default profile hides other processes
          volumeMounts:
            # A directory, because a runtime makes a new socket when it restarts. With
            # propagation, the agent does not keep other containers' file systems mounted.
            - {name: runtime, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            - {name: spool, mountPath: /var/lib/pilotlight/agent}
            - {name: token, mountPath: /etc/pilotlight/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/pilotlight/tls, readOnly: true}
      volumes:
        - name: runtime
          hostPath: {path: "/run", type: Directory}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: spool
          hostPath:
            path: "/var/lib/pilotlight/pilotlight.pilotlight"
            type: DirectoryOrCreate
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: pilotlight, expirationSeconds: 14400, path: agent}
        - name: tls
          secret:
            secretName: "pilotlight-certificate"
            items: [{key: ca.crt, path: ca.crt}]
---
# A StatefulSet, so that two collectors never have the volume at once.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pilotlight-collector
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: collector
spec:
  replicas: 1
  serviceName: pilotlight-collector
  podManagementPolicy: Parallel # lets an upgrade replace a pod that is not ready
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotlight
      app.kubernetes.io/instance: "pilotlight"
      app.kubernetes.io/component: collector
  template:
    metadata:
      labels:
        app.kubernetes.io/component: collector
        app.kubernetes.io/instance: pilotlight
        app.kubernetes.io/name: pilotlight
    spec:
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Left out, it would keep the name that an earlier release gave it.
      serviceAccountName: "pilotlight-collector"
      automountServiceAccountToken: true
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: collector
          image: "localhost/pilotlight:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - collector
            - --listen=0.0.0.0:4040
            - --data-dir=/var/lib/pilotlight/collector
            - --token-dir=/etc/pilotlight/tokens
            - --kubernetes-auth
            - --tls-cert=/etc/pilotlight/tls/tls.crt
            - --tls-key=/etc/pilotlight/tls/tls.key
            - --log-format=text
          ports:
            - {name: http, containerPort: 4040}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /var/lib/pilotlight}
            - {name: tmp, mountPath: /tmp} # for SQLite's temporary tables, and for debug files
            - {name: tokens, mountPath: /etc/pilotlight/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/pilotlight/tls, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: "pilotlight-collector"}
        - name: tmp
          emptyDir: {sizeLimit: 5Gi}
        - name: tokens
          secret:
            secretName: "pilotlight-tokens"
            defaultMode: 288 # 0440
            # Naming the keys holds the pod back until the Job has made them.
            items:
              - {key: agent, path: agent}
              - {key: push, path: push}
              - {key: read, path: read}
              - {key: capture, path: capture}
              - {key: symbols, path: symbols}
        - name: tls
          secret:
            secretName: "pilotlight-certificate"
            defaultMode: 288
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pilotlight-tokens-2092df
  labels:
    app.kubernetes.io/component: tokens
    app.kubernetes.io/instance: pilotlight
    app.kubernetes.io/name: pilotlight
  namespace: pilotlight
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pilotlight
        app.kubernetes.io/instance: "pilotlight"
        app.kubernetes.io/component: tokens
    spec:
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      serviceAccountName: pilotlight-tokens
      restartPolicy: OnFailure
      containers:
        - name: tokens
          image: "localhost/pilotlight:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [internal, tokens, pilotlight-tokens]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 500m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
        - name: certificate
          image: "localhost/pilotlight:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - internal
            - certificate
            - --secret=pilotlight-certificate
            - --ca-secret=pilotlight-ca-keys
            - --service=pilotlight-collector
            - pilotlight-collector.pilotlight.svc
            - pilotlight-collector.pilotlight.svc.cluster.local
            - pilotlight-collector.pilotlight
            - pilotlight-collector
            - localhost # for a port-forward
            - 127.0.0.1
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 500m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pilotlight-renewal
  namespace: "pilotlight"
  labels:
    app.kubernetes.io/name: pilotlight
    app.kubernetes.io/instance: "pilotlight"
    app.kubernetes.io/component: renewal
spec:
  schedule: 17 3 * * *
  concurrencyPolicy: Replace # a run that is stuck does not hold up the next
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app.kubernetes.io/name: pilotlight
            app.kubernetes.io/instance: "pilotlight"
            app.kubernetes.io/component: tokens
        spec:
          enableServiceLinks: false
          nodeSelector:
            kubernetes.io/os: linux
          serviceAccountName: pilotlight-tokens
          restartPolicy: OnFailure
          containers:
            - name: certificate
              image: "localhost/pilotlight:0.1.0"
              imagePullPolicy: IfNotPresent
              args:
                - internal
                - certificate
                - --secret=pilotlight-certificate
                - --ca-secret=pilotlight-ca-keys
                - --service=pilotlight-collector
                - pilotlight-collector.pilotlight.svc
                - pilotlight-collector.pilotlight.svc.cluster.local
                - pilotlight-collector.pilotlight
                - pilotlight-collector
                - localhost # for a port-forward
                - 127.0.0.1
              resources:
                requests: {cpu: 10m, memory: 32Mi}
                limits: {cpu: 500m, memory: 128Mi}
              securityContext:
                runAsNonRoot: true
                runAsUser: 65532
                runAsGroup: 65532
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
