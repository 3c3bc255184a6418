//! The flags of the commands that run a collector.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use pilotlight_collector::{
    Bounds, Collector, Config, MaxSize, SourceHosts, SymbolServers, TlsFiles, Watches, Webhook,
};
use pilotlight_profile::price::Prices;
use rustix::fs::Mode;

use super::oidc::OidcFlags;
use super::store::StoreFlags;
use super::values::{address, positive_duration, size};

/// For commands that run a collector.
#[derive(Debug, clap::Args)]
pub(crate) struct CollectorFlags {
    /// Where to serve the web page, HTTP and gRPC
    #[arg(long, env = "PILOTLIGHT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:4040", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    store: StoreFlags,
    /// How long to keep profiles. The store remembers it [default: as last given, or else 30d]
    #[arg(long, env = "PILOTLIGHT_RETENTION", value_name = "DURATION", value_parser = retention)]
    retention: Option<Duration>,
    /// How long to keep captures. The store remembers it [default: as last given, or else
    /// --retention]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_RETENTION", value_name = "DURATION", value_parser = retention)]
    capture_retention: Option<Duration>,
    /// The size past which the oldest profiles make room; auto follows the volume, and leaves a
    /// bucket unbounded. The store remembers it [default: as last given, or else auto]
    #[arg(long, env = "PILOTLIGHT_MAX_SIZE", value_name = "SIZE", value_parser = max_size)]
    max_size: Option<MaxSize>,
    /// A directory with files named agent, push, read, capture and symbols, each with a token a line
    #[arg(long, env = "PILOTLIGHT_TOKEN_DIR", value_name = "DIR")]
    token_dir: Option<PathBuf>,
    /// Let the cluster's users and pods in, each to the namespaces that its RBAC allows
    #[arg(long, env = "PILOTLIGHT_KUBERNETES_AUTH", value_parser = BoolishValueParser::new())]
    kubernetes_auth: bool,
    /// With neither, allow listening beyond loopback, and let every local user into `up`
    #[arg(long, env = "PILOTLIGHT_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// Host names to answer HTTP for, beside localhost and IP addresses, with commas between them
    /// [default: none for plain HTTP on loopback, else any]
    #[arg(long, env = "PILOTLIGHT_ALLOW_HOST", value_name = "NAMES", value_delimiter = ',', value_parser = host_name)]
    allow_host: Vec<String>,
    /// Serve TLS with this PEM certificate, followed by its chain
    #[arg(long, env = "PILOTLIGHT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "PILOTLIGHT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// debuginfod servers that the collector asks for the debug files of stored frames that have no
    /// names, with commas between them [default: none]
    #[arg(long, env = "PILOTLIGHT_SYMBOL_SERVERS", value_name = "URLS", hide_env_values = true)]
    symbol_servers: Option<String>,
    /// Post each rollout's regression, and each OOM kill, to this URL, as JSON; as alerts if it ends in
    /// /api/v2/alerts
    #[arg(long, env = "PILOTLIGHT_REGRESSION_WEBHOOK", value_name = "URL", hide_env_values = true)]
    regression_webhook: Option<String>,
    /// Where people open the web page, for the links in those posts and for OIDC
    #[arg(long, env = "PILOTLIGHT_WEB_URL", value_name = "URL")]
    web_url: Option<String>,
    /// Git hosts from which the web page may show source, like github.com/acme, with commas between
    /// them
    #[arg(long, env = "PILOTLIGHT_SOURCE_HOSTS", value_name = "HOSTS", value_delimiter = ',')]
    source_hosts: Vec<String>,
    /// A file with a line for each of those that needs one: the host, a space and a token
    #[arg(
        long,
        env = "PILOTLIGHT_SOURCE_TOKEN_FILE",
        value_name = "FILE",
        requires = "source_hosts"
    )]
    source_token_file: Option<PathBuf>,
    /// What a core costs for an hour, for estimates of cost [default: 0.032]
    #[arg(long, env = "PILOTLIGHT_CORE_HOUR_PRICE", value_name = "AMOUNT", value_parser = price)]
    core_hour_price: Option<f64>,
    /// What a GiB of memory costs for an hour [default: 0.004]
    #[arg(long, env = "PILOTLIGHT_GIB_HOUR_PRICE", value_name = "AMOUNT", value_parser = price)]
    gib_hour_price: Option<f64>,
    /// The sign or the code of those prices' currency, like € or CHF [default: $]
    #[arg(long, env = "PILOTLIGHT_CURRENCY", value_name = "SIGN", requires_all = ["core_hour_price", "gib_hour_price"], value_parser = currency)]
    currency: Option<String>,
    /// A YAML file of named selectors and functions, whose cores are served at /metrics
    #[arg(long, env = "PILOTLIGHT_WATCHES", value_name = "FILE")]
    watches: Option<PathBuf>,
    #[command(flatten)]
    oidc: OidcFlags,
}

impl CollectorFlags {
    /// Whether no flag says who gets in. A collector then listens only on loopback.
    #[cfg(feature = "agent")]
    pub(crate) fn leaves_access_unsaid(&self) -> bool {
        self.token_dir.is_none() && !self.kubernetes_auth && !self.insecure
    }

    /// The collector, and where it keeps its objects.
    pub(crate) async fn bind(self) -> Result<(Collector, PathBuf)> {
        let webhook = self.regression_webhook.filter(|url| !url.trim().is_empty());
        let webhook = webhook.map(|url| Webhook::new(&url, self.web_url.as_deref())).transpose()?;
        let (data_dir, backends) = self.store.resolve()?;
        let place = backends.object_store().map_or_else(|| data_dir.clone(), Into::into);
        let tls = self.tls_cert.zip(self.tls_key);
        let config = Config {
            listen: self.listen,
            data_dir,
            backends,
            webhook,
            source_hosts: SourceHosts::new(&self.source_hosts, self.source_token_file)?,
            prices: Prices::new(
                self.core_hour_price,
                self.gib_hour_price,
                self.currency.as_deref().unwrap_or("$"),
            ),
            watches: self.watches.map(Watches::read).transpose()?,
            bounds: Bounds {
                retention: self.retention,
                capture_retention: self.capture_retention,
                max_size: self.max_size,
            },
            #[cfg(feature = "agent")]
            debug_file_reader: Some(pilotlight_agent::debug_file_reader),
            #[cfg(not(feature = "agent"))]
            debug_file_reader: None,
            symbol_servers: SymbolServers::parse(&self.symbol_servers.unwrap_or_default())?,
            token_dir: self.token_dir,
            kubernetes_auth: self.kubernetes_auth,
            oidc: self.oidc.settings(self.web_url),
            insecure: self.insecure,
            allowed_hosts: self.allow_host,
            tls: tls.map(|(certificate, key)| TlsFiles { certificate, key }),
        };
        // The object store's client takes no mode for the files that it makes.
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        Ok((Collector::bind(config).await?, place))
    }
}

fn price(text: &str) -> Result<f64, String> {
    let price = text.trim().parse().ok().filter(|price| (0.0..=1e6).contains(price));
    price.ok_or_else(|| {
        "write a number up to a million, with a point and no sign, like 0.032".into()
    })
}

fn currency(text: &str) -> Result<String, String> {
    let text = text.trim();
    let fits = |c: char| !c.is_control() && !c.is_whitespace() && !c.is_numeric();
    let is_sign = (1..=8).contains(&text.chars().count()) && text.chars().all(fits);
    if is_sign { Ok(text.into()) } else { Err("write a sign or a code, like € or CHF".into()) }
}

fn host_name(text: &str) -> Result<String, String> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let fits = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let name = Some(name).filter(|name| !name.is_empty() && name.chars().all(fits));
    name.ok_or_else(|| "write a name with no scheme or port, like profiles.example.com".into())
}

/// Reads a duration. Too short a one deletes data, so one that may mean days or months is refused.
fn retention(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok() {
        return Err(format!("give it a unit, like {text}d for days"));
    }
    if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err(
            "M may mean months or minutes (write days, like 180d, or 6m for minutes)".into()
        );
    }
    positive_duration(text)
}

fn max_size(text: &str) -> Result<MaxSize, String> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(MaxSize::Auto);
    }
    size(text).map(MaxSize::Bytes).map_err(|advice| format!("{advice}, or auto"))
}
