//! The collector that is measured, and what can be seen of it from outside.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pilotlight_rig::{Collector, output_of};
use serde_json::Value;
use soak::{Limited, sender};

/// The longest that compaction may take to catch up.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1800);
const FLAGS: [&str; 2] = ["--retention=40d", "--max-size=1TB"];

pub(crate) struct Subject {
    pub(crate) collector: Collector,
    binary: PathBuf,
    limited: Limited,
}

/// A query's answer, and the time from connecting until its last byte.
pub(crate) struct Answer {
    pub(crate) time: Duration,
    pub(crate) body: Vec<u8>,
}

impl Subject {
    /// A collector in 1 GiB with an empty store, from which retention takes nothing.
    pub(crate) fn start(binary: &Path) -> Result<Self> {
        Self::start_in(binary, Vec::new())
    }

    pub(crate) fn start_in(binary: &Path, environment: Vec<(String, String)>) -> Result<Self> {
        let limited = Limited::new()?;
        let collector = limited.start(binary, &FLAGS, environment)?;
        Ok(Self { collector, binary: binary.into(), limited })
    }

    /// Starts it again with a clock that is ahead, so that later merges are due.
    pub(crate) fn skip_ahead(&mut self, seconds: i64) -> Result<()> {
        self.collector.terminate()?;
        let environment = [
            ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
            ("FAKETIME", &format!("+{seconds}")),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ];
        let environment = environment.map(|(name, value)| (name.into(), value.into()));
        self.collector = self.limited.start(&self.binary, &FLAGS, environment.into())?;
        Ok(())
    }

    pub(crate) fn push(&self, block: Vec<u8>) -> Result<()> {
        sender::push(&self.collector.url(), sender::batch(&[], 0, block)).map(drop)
    }

    /// `name` is what follows `pilotlight_collector_`.
    pub(crate) fn gauge(&self, name: &str) -> Result<f64> {
        self.collector.metric(&format!("pilotlight_collector_{name}"))
    }

    /// Waits until the collector has nothing to do, and says how long that took.
    pub(crate) fn settle(&self) -> Result<Duration> {
        // The gauge may be from before the last batch.
        const IDLE_FOR: Duration = Duration::from_secs(4);
        const PAUSE: Duration = Duration::from_millis(250);
        let (started, mut busy_at) = (Instant::now(), Instant::now());
        while busy_at.elapsed() < IDLE_FOR {
            let is_in_time = started.elapsed() < SETTLE_TIMEOUT;
            ensure!(is_in_time, "compaction never ended: {}", self.collector.stderr());
            // Rollouts are judged in the background too.
            let cpu = self.cpu()?;
            std::thread::sleep(PAUSE);
            if self.gauge("compaction_backlog")? > 0.0 || self.cpu()? - cpu > PAUSE / 4 {
                busy_at = Instant::now();
            }
        }
        let failures = self.gauge("compaction_failures_total")?;
        ensure!(failures == 0.0, "compaction has failed: {}", self.collector.stderr());
        Ok(busy_at - started)
    }

    pub(crate) fn restart(&mut self) -> Result<()> {
        self.collector.terminate()?;
        self.collector.restart()
    }

    /// Asks as a browser does, which takes gzip.
    pub(crate) fn ask(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Answer> {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        self.exchange(&format!("GET /api/v1/{route}?{query}"), "")
    }

    pub(crate) fn ask_as_grafana(&self, call: &str, request: &Value) -> Result<Answer> {
        self.exchange(&format!("POST /querier.v1.QuerierService/{call}"), &request.to_string())
    }

    fn exchange(&self, line: &str, json: &str) -> Result<Answer> {
        let request = format!(
            "{line} HTTP/1.0\r\nAccept-Encoding: gzip\r\nContent-Type: application/json\r\n\
            Content-Length: {}\r\n\r\n{json}",
            json.len()
        );
        let (started, mut reply) = (Instant::now(), Vec::new());
        let mut stream = TcpStream::connect(self.collector.address())?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_end(&mut reply)?;
        let time = started.elapsed();
        let end =
            reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("no HTTP reply")?;
        let (head, mut body) = (String::from_utf8_lossy(&reply[..end]), reply[end + 4..].to_vec());
        if head.contains("content-encoding: gzip") {
            body.clear();
            flate2::read::GzDecoder::new(&reply[end + 4..]).read_to_end(&mut body)?;
        }
        let ok = head.starts_with("HTTP/1.0 200");
        ensure!(ok, "{line} failed: {}", String::from_utf8_lossy(&body));
        Ok(Answer { time, body })
    }

    /// The bytes of each tier, by `store verify`.
    pub(crate) fn tiers(&self) -> Result<BTreeMap<String, u64>> {
        let mut verify = self.collector.client(&["store", "verify", "--format", "json"]);
        let report = output_of(verify.arg("--data-dir").arg(self.limited.data_dir()))?;
        let report: Value = serde_json::from_str(&report)?;
        let tier =
            |tier: &Value| Some((tier["name"].as_str()?.to_owned(), tier["bytes"].as_u64()?));
        let tiers = report["tiers"].as_array().and_then(|all| all.iter().map(tier).collect());
        tiers.with_context(|| format!("cannot read {report}"))
    }

    /// The size of the catalog's pages that are in use, with the collector stopped.
    pub(crate) fn catalog_bytes(&mut self) -> Result<u64> {
        self.collector.terminate()?;
        let mut file = fs::File::open(self.limited.data_dir().join("catalog.db"))?;
        let mut header = [0; 40];
        file.read_exact(&mut header)?;
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let (page_bytes, free_pages) = (number(&header[16..18]), number(&header[36..40]));
        Ok(file.metadata()?.len() - page_bytes * free_pages)
    }

    /// The CPU time of the whole process, threads that have ended included.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        Ok(cpu_in(self.process()?).context("the collector has ended")?.1)
    }

    /// Each live thread's name and CPU time, by its directory in `/proc`.
    pub(crate) fn threads(&self) -> Result<BTreeMap<PathBuf, (String, Duration)>> {
        let tasks = fs::read_dir(self.process()?.join("task"))?.flatten();
        Ok(tasks.filter_map(|task| Some((task.path(), cpu_in(task.path())?))).collect())
    }

    fn process(&self) -> Result<PathBuf> {
        Ok(format!("/proc/{}", self.collector.pid().context("the collector is stopped")?).into())
    }
}

/// The name and the CPU time in a directory of `/proc`.
pub(crate) fn cpu_in(directory: PathBuf) -> Option<(String, Duration)> {
    let stat = fs::read_to_string(directory.join("stat")).ok()?;
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let ticks = fields.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok());
    let millis = ticks.sum::<Option<u64>>()? * 1000 / rustix::param::clock_ticks_per_second();
    Some((name.to_owned(), Duration::from_millis(millis)))
}
