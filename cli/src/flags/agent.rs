//! The flags of the commands that sample: `agent`, `up`, `record` and `doctor`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use pilotlight_agent::{Config, discovery, uplink};

use super::go::GoFlags;
use super::values::{address, frequency, interval, size};

/// Where a node keeps its containers.
#[derive(Debug, clap::Args)]
pub(crate) struct NodeFlags {
    /// A container runtime's socket; may be repeated [default: where each usually is]
    #[arg(long, env = "PILOTLIGHT_RUNTIME_SOCKET", value_name = "PATH", value_delimiter = ',')]
    runtime_socket: Vec<PathBuf>,
    /// The same as --runtime-socket
    #[arg(long, env = "PILOTLIGHT_CONTAINERD_SOCKET", value_name = "PATH")]
    containerd_socket: Option<PathBuf>,
    /// Use only these of containerd, cri, docker and podman [default: all that are found]
    #[arg(long, env = "PILOTLIGHT_RUNTIME", value_name = "NAMES", value_delimiter = ',', value_parser = runtime)]
    runtime: Vec<discovery::Runtime>,
    /// Where the node's files are mounted, in which runtimes are looked for
    #[arg(long, env = "PILOTLIGHT_HOST_ROOT", value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// Where the node's cgroups are mounted
    #[arg(
        long,
        env = "PILOTLIGHT_CGROUP_ROOT",
        value_name = "DIR",
        default_value = "/sys/fs/cgroup"
    )]
    cgroup_root: PathBuf,
}

impl NodeFlags {
    pub(crate) fn config(self) -> discovery::Config {
        discovery::Config {
            sockets: self.containerd_socket.into_iter().chain(self.runtime_socket).collect(),
            runtimes: self.runtime,
            host_root: self.host_root,
            cgroup_root: self.cgroup_root,
            ..Default::default()
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct SamplingFlags {
    /// Samples a second on each CPU, up to 999
    #[arg(long, env = "PILOTLIGHT_FREQUENCY", value_name = "HZ", default_value_t = 99, value_parser = frequency)]
    pub(crate) frequency: u32,
    /// debuginfod servers to ask for the symbols of stripped files, with spaces between them
    #[arg(
        long,
        env = "DEBUGINFOD_URLS",
        value_name = "URLS",
        default_value = "",
        hide_default_value = true,
        hide_env_values = true
    )]
    pub(crate) debuginfod_urls: String,
}

/// Which containers to profile, and what to know of their pods.
#[derive(Debug, clap::Args)]
struct PodFlags {
    /// Follow changes to the labels and annotations of this node's pods, through the API server
    #[arg(long, env = "PILOTLIGHT_WATCH_PODS", value_parser = clap::builder::BoolishValueParser::new())]
    watch_pods: bool,
    /// Profile only these namespaces, like shop,team-* [default: all]
    #[arg(long, env = "PILOTLIGHT_NAMESPACES", value_name = "NAMES", value_parser = namespaces)]
    namespaces: Vec<Patterns>,
    /// Leave out these namespaces
    #[arg(long, env = "PILOTLIGHT_EXCLUDE_NAMESPACES", value_name = "NAMES", value_parser = namespaces)]
    exclude_namespaces: Vec<Patterns>,
    /// Profile only pods whose labels match, like 'app in (web,db),tier!=batch'
    #[arg(long, env = "PILOTLIGHT_POD_SELECTOR", value_name = "SELECTOR")]
    pod_selector: Option<discovery::LabelSelector>,
    /// Keep these pod labels off the series, like build-id,ci.example.com/*
    #[arg(long, env = "PILOTLIGHT_DROP_POD_LABELS", value_name = "NAMES", value_parser = patterns)]
    drop_pod_labels: Vec<Patterns>,
}

/// One use of a flag. The alias keeps clap from taking it for one value of several.
type Patterns = Vec<String>;

/// For commands that run an agent.
#[derive(Debug, clap::Args)]
pub(crate) struct AgentFlags {
    /// The node's name in labels [default: the host name]
    #[arg(long, env = "PILOTLIGHT_NODE", value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    #[command(flatten)]
    places: NodeFlags,
    /// Also profile what runs outside containers
    #[arg(long, env = "PILOTLIGHT_HOST", value_parser = clap::builder::BoolishValueParser::new())]
    host: bool,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    /// For `cargo xtask bench`, in which a few CPUs give the samples of a large node
    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    benchmark_frequency: Option<u32>,
    /// How often to send a batch, from 1s to 5m
    #[arg(long, env = "PILOTLIGHT_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = interval)]
    interval: Duration,
    /// Where to keep batches until the collector has them
    #[arg(
        long,
        env = "PILOTLIGHT_STATE_DIR",
        value_name = "DIR",
        default_value = "/var/lib/pilotlight/agent"
    )]
    state_dir: PathBuf,
    /// The most disk for batches that wait; the oldest make room
    #[arg(long, env = "PILOTLIGHT_SPOOL_SIZE", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    spool_size: u64,
    /// The most memory for unwind tables
    #[arg(long, env = "PILOTLIGHT_TABLE_BUDGET", value_name = "SIZE", default_value = "128MiB", value_parser = size)]
    table_budget: u64,
    /// The most memory for symbols; a file's DWARF is used if it is under an eighth of this
    #[arg(long, env = "PILOTLIGHT_SYMBOL_BUDGET", value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    symbol_budget: u64,
    /// Do not profile resident memory or Go's heaps
    #[arg(long, env = "PILOTLIGHT_NO_MEMORY", value_parser = clap::builder::BoolishValueParser::new())]
    no_memory: bool,
    /// Profile waits only during a capture
    #[arg(long, env = "PILOTLIGHT_NO_WAITS", value_parser = clap::builder::BoolishValueParser::new())]
    no_waits: bool,
    /// async-profiler's library, or its unpacked release, for captures of JVMs [default: use the
    /// JDK's Flight Recorder]
    #[arg(long, env = "PILOTLIGHT_ASYNC_PROFILER", value_name = "PATH")]
    async_profiler: Option<PathBuf>,
    #[command(flatten)]
    go: GoFlags,
    /// A YAML file that says when to take captures unasked
    #[arg(long, env = "PILOTLIGHT_RULES", value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Where to serve the agent's /metrics, /healthz and /readyz
    #[arg(long, env = "PILOTLIGHT_METRICS_LISTEN", value_name = "ADDR", value_parser = address)]
    metrics_listen: Option<SocketAddr>,
    /// A file of tokens, one a line, for the metrics that name pods and containers [default: serve
    /// only sums]
    #[arg(long, env = "PILOTLIGHT_METRICS_TOKEN_FILE", value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
}

impl AgentFlags {
    pub(crate) fn config(self, collector: uplink::Collector) -> Config {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let node = self.node.unwrap_or_else(host_name);
        let discovery = discovery::Config {
            host: self.host,
            reads_go_builds: true,
            watch_pods_on: self.pods.watch_pods.then(|| node.clone()),
            drop_pod_labels: self.pods.drop_pod_labels.concat(),
            choice: discovery::Choice {
                namespaces: self.pods.namespaces.concat(),
                exclude_namespaces: self.pods.exclude_namespaces.concat(),
                selector: self.pods.pod_selector.unwrap_or_default(),
            },
            ..self.places.config()
        };
        let state_dir = self.state_dir;
        Config {
            discovery,
            uplink: uplink::Config { collector, node, state_dir, spool_bytes: self.spool_size },
            frequency: self.benchmark_frequency.unwrap_or(self.sampling.frequency),
            interval: self.interval,
            follows_memory: !self.no_memory,
            follows_waits: !self.no_waits,
            table_budget_bytes: self.table_budget,
            symbol_budget_bytes: self.symbol_budget,
            debuginfod_urls: self.sampling.debuginfod_urls,
            async_profiler: self.async_profiler,
            go: self.go.config(self.pods.watch_pods),
            rules: self.rules,
            metrics_listen: self.metrics_listen,
            metrics_token_file: self.metrics_token_file,
        }
    }
}

/// Reads names with commas or spaces between them. A name may end in `*`.
fn patterns(text: &str) -> Result<Patterns, String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let check = |name: &str| match name.strip_suffix('*').unwrap_or(name).chars().all(allowed) {
        true => Ok(name.to_owned()),
        false => Err(format!("{name:?} is not a name (write names, or the start of one and *)")),
    };
    names.map(check).collect()
}

fn runtime(text: &str) -> Result<discovery::Runtime, String> {
    match text.trim().to_lowercase().as_str() {
        "containerd" => Ok(discovery::Runtime::Containerd),
        "cri" | "cri-o" | "crio" => Ok(discovery::Runtime::Cri),
        "docker" => Ok(discovery::Runtime::Docker),
        "podman" => Ok(discovery::Runtime::Podman),
        _ => Err("choose from containerd, cri, docker and podman".into()),
    }
}

/// Kubernetes has no capitals in a namespace's name, and `Shop` can only mean `shop`.
fn namespaces(text: &str) -> Result<Patterns, String> {
    patterns(&text.to_lowercase())
}

/// Kubernetes allows a node's name 253 bytes.
fn node_name(text: &str) -> Result<String, String> {
    let name = Some(text.trim()).filter(|name| (1..=253).contains(&name.len()));
    name.map(str::to_owned).ok_or_else(|| "it must have from 1 to 253 bytes".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A list of namespaces is read however it is spaced, and a regular expression is refused.
    #[test]
    fn namespaces_are_names_or_their_starts() {
        assert_eq!(namespaces(" Shop, team-*\r\nops,").unwrap(), ["shop", "team-*", "ops"]);
        assert!(namespaces("").unwrap().is_empty());
        assert!(["*-system", "a|b", "[a]"].iter().all(|text| namespaces(text).is_err()));
    }
}
