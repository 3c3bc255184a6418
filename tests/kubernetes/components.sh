# shellcheck shell=bash disable=SC2154 # cluster.sh sets the variables
# Kubernetes' own programs. They run as processes of the node, not as pods.

# kubeadm only writes files here, with the names and identities of a real cluster.
make_credentials() {
  cat >"$state/kubeadm.yaml" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE_IP}
nodeRegistration: {name: $NODE, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $("$tools/kubeadm" version -o short)
certificatesDir: $pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $SERVICE_CIDR}
END
  {
    "$dir/node-exec" kubeadm init phase certs all --config "$state/kubeadm.yaml"
    "$dir/node-exec" kubeadm init phase kubeconfig all --config "$state/kubeadm.yaml" --kubeconfig-dir "$state"
  } >"$dir/logs/kubeadm.log" 2>&1
}

start_apiserver() {
  daemon etcd --name "$NODE" --data-dir /var/lib/etcd --enable-pprof --logger zap --unsafe-no-fsync \
    --listen-client-urls "https://127.0.0.1:2379,https://$NODE_IP:2379" \
    --advertise-client-urls "https://$NODE_IP:2379" --listen-peer-urls http://127.0.0.1:2380 \
    --cert-file "$pki/etcd/server.crt" --key-file "$pki/etcd/server.key" \
    --client-cert-auth --trusted-ca-file "$pki/etcd/ca.crt"
  daemon kube-apiserver --advertise-address "$NODE_IP" --service-cluster-ip-range "$SERVICE_CIDR" \
    --allow-privileged --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$pki/ca.crt" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --etcd-servers https://127.0.0.1:2379 --etcd-cafile "$pki/etcd/ca.crt" \
    --etcd-certfile "$pki/apiserver-etcd-client.crt" --etcd-keyfile "$pki/apiserver-etcd-client.key" \
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$pki/apiserver-kubelet-client.key" --kubelet-preferred-address-types InternalIP \
    --requestheader-client-ca-file "$pki/front-proxy-ca.crt" --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key"
}

# Both listen on the node's loopback only, as they do under kubeadm.
start_controllers() {
  kubectl create clusterrolebinding kubelet-client --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client >/dev/null
  daemon kube-controller-manager --bind-address 127.0.0.1 --leader-elect=false \
    --{,authentication-,authorization-}kubeconfig="$state/controller-manager.conf" \
    --use-service-account-credentials --service-account-private-key-file "$pki/sa.key" \
    --root-ca-file "$pki/ca.crt" --flex-volume-plugin-dir /var/lib/volume-plugins \
    --feature-gates WatchListClient=false # streaming lists need a newer etcd
  daemon kube-scheduler --bind-address 127.0.0.1 --leader-elect=false \
    --{,authentication-,authorization-}kubeconfig="$state/scheduler.conf"
}

start_node_agents() {
  cat >"$state/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $pki/ca.crt}}
cgroupDriver: cgroupfs
cgroupRoot: /$name
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true # fail rather than change a sysctl
# No eviction and no image collection: a deleted image could not be pulled again.
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
END
  daemon kubelet --config "$state/kubelet.yaml" --kubeconfig "$state/kubelet.conf" --node-ip "$NODE_IP"

  # The zeros keep kube-proxy from changing machine-wide conntrack settings.
  daemon kube-proxy --kubeconfig "$state/super-admin.conf" \
    --proxy-mode iptables --cluster-cidr "$POD_CIDR" \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \
    --oom-score-adj 0

  # Cluster names only: nothing is forwarded.
  cat >"$state/Corefile" <<END
cluster.local {
  bind $NODE_IP
  kubernetes {
    kubeconfig $state/super-admin.conf
  }
}
END
  daemon coredns -conf "$state/Corefile"
}
