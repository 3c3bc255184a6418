# What the Kubernetes test profiles. The image runs tests/workloads/split.c.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: secret-lab}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: shop}
    spec:
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web, team: checkout, build: "17"}}
        spec:
          terminationGracePeriodSeconds: 1
          securityContext: {runAsUser: 1000}
          containers:
            - {name: server, image: "localhost/split:1", resources: {limits: {cpu: 300m}, requests: {cpu: 10m}}}

  # Busy, and left out: by its annotation, by its namespace and by its label.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: opted-out, namespace: shop}
    spec:
      selector: {matchLabels: {app: opted-out}}
      template:
        metadata: {labels: {app: opted-out}, annotations: {pilotlight.dev/profile: "false"}}
        spec: &busy
          terminationGracePeriodSeconds: 1
          containers: [{name: main, image: "localhost/split:1", resources: {limits: {cpu: 30m}}}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: experiment, namespace: secret-lab}
    spec:
      selector: {matchLabels: {app: experiment}}
      template: {metadata: {labels: {app: experiment}}, spec: *busy}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: batch, namespace: shop}
    spec:
      selector: {matchLabels: {tier: batch}}
      template: {metadata: {labels: {tier: batch}}, spec: *busy}

  # Idle, for their names. This one is too long for its pods' names to hold.
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: log-shipper-with-a-name-that-is-longer-than-a-pods-prefix-may-be, namespace: shop}
    spec:
      selector: {matchLabels: {app: logs}}
      template:
        metadata: {labels: {app: logs}}
        spec:
          terminationGracePeriodSeconds: 1
          containers: &idle [{name: main, image: "localhost/pause:1"}]
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db-2, namespace: shop}
    spec:
      selector: {matchLabels: {app: db}}
      template: {metadata: {labels: {app: db}}, spec: {containers: *idle, terminationGracePeriodSeconds: 1}}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: backup, namespace: shop}
    spec:
      schedule: "* * * * *"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec: {template: {spec: {containers: *idle, restartPolicy: Never, terminationGracePeriodSeconds: 1}}}
