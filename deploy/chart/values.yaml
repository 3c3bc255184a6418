image:
  # A published chart names the published image here. In a clone, this is the name in the archive
  # that `cargo xtask dist` makes, which works on nodes that have imported it.
  repository: localhost/pilotlight
  # Empty for the chart's version.
  tag: ""
  # Such as sha256:…. It goes before the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# text or json.
logFormat: text

# Listen on IPv6 too. A cluster whose pods have IPv6 addresses first needs this.
ipv6: false

# Let the agent use the privileged security context constraint, and leave other pods' users to the
# cluster. With auto, the chart does so if the cluster has OpenShift's API.
openshift: auto

tokens:
  # A Secret of your own, with the keys agent, push, read, capture and symbols. Only agent is needed.
  # If this is empty, a Job makes the tokens in the cluster, once.
  existingSecret: ""

# Who gets in without a shared token. See docs/teams.md.
access:
  # The cluster's own users and pods, each to the namespaces that its RBAC allows.
  kubernetes: true
  # Whoever has `view` in a namespace may read its profiles, and whoever has `edit` may take captures there.
  aggregate: true
  # RBAC subjects who may find the collector and forward a port to it, as `kubectl pilotlight` does. It shows them no data.
  connect:
    - {kind: Group, name: "system:authenticated"}
  # How the web page logs people in. It needs ingress or collector.webUrl.
  oidc:
    issuer: ""
    clientId: ""
    # A Secret, and its key, that holds the client's secret. Empty for a public client.
    clientSecret: {secretName: "", key: secret}
    # The same for the provider's CA. Empty for the system's.
    ca: {secretName: "", key: ca.crt}
    # Give these four the API server's own values, so that users have the names that RoleBindings give them.
    usernameClaim: email
    usernamePrefix: ""
    groupsClaim: groups
    groupsPrefix: ""
    # Beside openid. Dex and Okta also need `groups`.
    scopes: [email, profile]

agent:
  # Show the collector the pod's own token, which is good only for its node, and not the shared one.
  # It needs access.kubernetes and Kubernetes 1.30, and is passed over without them.
  podToken: true
  # The node's path of the container runtime's socket. If this is empty, the agent looks for
  # containerd, CRI-O, cri-dockerd, Docker and Podman in the node's /run.
  runtimeSocket: ""
  # Use only these of containerd, cri, docker and podman, with commas. Empty for all.
  runtime: ""
  # Samples a second on each CPU.
  frequency: 99
  # How often a batch is sent.
  interval: 10s
  # Also profile the kubelet, the runtime and all else outside containers, by `unit`.
  host: false
  # Profile only these namespaces. A name may end in *. Empty for all.
  namespaces: []
  excludeNamespaces: []
  # Profile only the pods that match, as for `kubectl -l`.
  podSelector: ""
  # Pod labels to keep off the series. A name may end in *.
  dropPodLabels: []
  # Follow changes to pods' labels and annotations. Without it the agent has no Kubernetes
  # credentials, and a pod keeps those that it started with.
  watchPods: true
  spool:
    # The node's directory under which each release keeps the batches that wait for the collector.
    hostPath: /var/lib/pilotlight
    size: 256MiB
  # The text of a file that says when to take captures unasked: --set-file agent.rules=rules.yaml.
  # See docs/rules.md.
  rules: ""
  # Captures of JVMs. Nothing is done to a JVM until one is asked for.
  java:
    # async-profiler's library in the image. If this is empty, or the image has none, the JDK's own
    # Flight Recorder is used.
    asyncProfiler: /usr/lib/pilotlight/libasyncProfiler.so
    # Add SETUID and SETGID, without which only a JVM that runs as root can be attached to.
    otherUsers: true
  node:
    # Add KILL and SYS_ADMIN, without which a capture of leaks lacks Node's objects and buffers.
    inspector: false
  # Go's own profiles, from /debug/pprof.
  go:
    # What `capture --component` may ask: any of kube-apiserver, kube-scheduler,
    # kube-controller-manager, etcd and kubelet. The kubelet's profiles take the right nodes/proxy,
    # with which the agent's token could also run commands in every container of the cluster.
    components: []
    # With components, put the agents on their nodes' network, where they find them and take the
    # port 4041. Without it there is only kube-apiserver, through its Service.
    hostNetwork: true
    # Ports that are not the usual ones, such as {kube-apiserver: 443}.
    ports: {}
    # A Secret with tls.crt and tls.key for etcd's client port. They also open all of etcd's data.
    etcdSecretName: ""
    scrape:
      # The pods whose annotations ask for it. It needs watchPods.
      pods: true
      components: false
      interval: 60s

  # Before an install, run `pilotlight doctor` on one node of each kind, and stop if the agent could
  # not run there. Whoever installs needs the right to list nodes.
  checkNodes: true
  # Add SYS_ADMIN. Debian's and Ubuntu's kernels need it where kernel.perf_event_paranoid is above 2.
  sysAdmin: false
  # Every capability and no confinement, in place of the short list.
  privileged: false
  # RuntimeDefault, or Unconfined for a runtime whose profile refuses bpf or perf_event_open.
  seccompProfile: RuntimeDefault
  # Where SELinux enforces, a type that may use the runtime's socket and read other containers.
  # On OpenShift the default is spc_t.
  seLinuxOptions: {}

  # The cores of the largest node. The agent requests 4m and 2Mi for each, on top of 36m and 96Mi.
  nodeCores: 16
  # A request here takes the place of that one. On a saturated node the agent gets only the CPU that it requests.
  # The memory limit is above the sum of the default budgets: tables, symbols and both readers.
  resources:
    limits: {cpu: 1, memory: 1Gi}
  # Every node, tainted or not.
  tolerations:
    - operator: Exists
  nodeSelector:
    kubernetes.io/os: linux
  # Unless this requires a node affinity of its own, Fargate and virtual kubelets get no agent.
  affinity: {}
  # Empty for a class that the chart makes, with which the agent displaces a pod from a full node.
  priorityClassName: ""
  # Without it, and with no name above, the agent has the cluster's default priority.
  createPriorityClass: true
  # How many agents an upgrade replaces at once.
  maxUnavailable: 10%
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

collector:
  # The store remembers these three, so an empty one keeps what was last given. See docs/storage.md.
  # How long profiles are kept. At first, 30d.
  retention: ""
  # How long captures are kept. At first, as long as profiles.
  captureRetention: ""
  # The oldest profiles make room past this. At first, auto: it follows the volume, and a bucket has no bound.
  maxSize: ""
  # The URLs of debuginfod servers to ask for the debug files of unnamed frames. See docs/symbols.md.
  symbolServers: []
  # More than one needs both objectStore and catalog. See docs/scaling.md.
  replicas: 1
  objectStore:
    # Keep the profiles in s3://BUCKET/PREFIX, gs://… or az://…, not on the volume.
    url: ""
    # A Secret whose keys are the client's variables, such as AWS_ACCESS_KEY_ID.
    secretName: ""
  catalog:
    # A Secret, and its key, that holds a postgres:// URL. With it, collectors have no volume.
    secretName: ""
    key: url
  regressionWebhook:
    # A Secret, and its key, that holds a URL to which each rollout's regression and each OOM kill is posted.
    # One that ends in /api/v2/alerts is taken for Alertmanager's.
    secretName: ""
    key: url
  # Where people open the web page, for the links in those posts and for OIDC. Empty for the ingress's host.
  webUrl: ""
  # What you pay, for estimates of cost. Unset, they are 0.032 and 0.004 US dollars. A currency needs both.
  prices:
    coreHour: null
    gibHour: null
    currency: ""
  # Git hosts from which the web page may show source, such as [github.com/acme].
  sourceHosts: []
  sourceTokens:
    # A Secret, and its key, with a line for each of those that needs one: the host, a space and a token.
    secretName: ""
    key: tokens
  # Selectors and functions whose cores become Prometheus series. See docs/alerts.md. For example:
  #   - {name: json, selector: 'cpu{namespace="shop"}', function: encoding/json.Marshal, by: [workload], alert_over: 2}
  watches: []
  # An account of yours, for a cloud that gives pods access to a bucket by their account.
  serviceAccountName: ""
  persistence:
    # Without it, profiles last only as long as the collector's pod.
    enabled: true
    size: 10Gi
    # Empty for the cluster's default.
    storageClass: ""
    existingClaim: ""
  tls:
    # Turn it off only where a service mesh encrypts the traffic, which carries tokens.
    enabled: true
    # A Secret of your own with tls.crt, tls.key and ca.crt, as cert-manager writes. The certificate has
    # to name the Service, as pilotlight-collector.NAMESPACE.svc.
    # If this is empty, a Job makes a CA and a certificate in the cluster, and a CronJob renews them.
    secretName: ""
    # Host names and IP addresses for that certificate beside the Service's, such as a load balancer's.
    extraNames: []
  service:
    type: ClusterIP
    port: 4040
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  tolerations: []
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

ingress:
  enabled: false
  host: ""
  className: ""
  # The Secret with the host's certificate.
  tlsSecretName: ""
  # Allow an Ingress without that. Unless TLS ends elsewhere, tokens then cross the network in the clear.
  allowHttp: false
  # These add to the chart's own, which tell nginx the largest body and that the collector serves TLS.
  annotations: {}

networkPolicy:
  # Lets only the agents reach the collector, and nothing reach the agents.
  enabled: false
  # Others that may reach the collector, such as an ingress controller, as NetworkPolicy peers.
  clients: []
  # Those that may reach the agents' and the collector's ports to read /metrics.
  scrapers: []

podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 30s
  # The key, in the tokens' Secret, of a single `read` token. Empty to send none, and get no regression_points and no watches.
  tokenKey: read
  # A Secret whose key `token` opens the agents' metrics that name pods. It crosses the pod network without TLS, so
  # use it for nothing else. Empty to scrape only each node's sums.
  agentTokenSecretName: ""
  labels: {}

prometheusRule:
  # Installs files/alerts.yaml. Needs the Prometheus Operator, and the metrics of podMonitor.
  enabled: false
  # Those by which your Prometheus chooses its rules, such as `release: kube-prometheus-stack`.
  labels: {}

dashboard:
  # Installs files/dashboard.json as a ConfigMap, for the sidecar of Grafana's chart.
  enabled: false
  # Those by which the sidecar finds it. Empty for `grafana_dashboard: "1"`.
  labels: {}
