//! The last finding of each watch, and the series that a scrape gets of them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use strum::IntoStaticStr;
use tokio::time::Instant;

use super::file::{GROUP, WATCH, Watch};
use crate::mutex::Mutex;
use crate::query::Rates;
use crate::rights::{NAMESPACE, Namespaces};

/// An older finding is not given, so that a job that is stuck shows as a gap and not as a flat line.
const FRESH_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum State {
    Ok,
    /// The cores are given, but lack some nodes' part of the window.
    NodesUnheard,
    NoData,
    FunctionUnseen,
    Failed,
    /// It has not been worked out lately, or not yet.
    Pending,
}

#[derive(Debug)]
pub(super) struct Finding {
    pub(super) state: State,
    /// In nanoseconds of CPU time each second.
    pub(super) rates: Rates,
    /// Whether this watch has ever had a sample.
    pub(super) was_seen: bool,
    pub(super) at: Instant,
}

/// Each watch with its last finding. It is shared by the job, which writes, and by scrapes, which
/// cannot wait for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings(Arc<Mutex<Vec<Watched>>>);

#[derive(Debug)]
struct Watched {
    watch: Arc<Watch>,
    finding: Option<Finding>,
}

type Sample = (Vec<(String, String)>, f64);

/// The findings of the watches whose selectors keep to one of some namespaces.
#[derive(Debug)]
struct VisibleFindings(Findings, Namespaces);

impl Findings {
    pub(crate) fn register(&self, registry: &mut Registry, visible: &Namespaces) {
        registry.register_collector(Box::new(VisibleFindings(self.clone(), visible.clone())));
    }

    /// A watch that has not changed keeps its finding.
    pub(super) fn replace_watches(&self, watches: Vec<Arc<Watch>>) {
        let mut all = self.0.lock();
        let mut earlier = std::mem::take(&mut *all);
        for watch in watches {
            let same = earlier.iter_mut().find(|old| old.watch.measures_as(&watch));
            all.push(Watched { finding: same.and_then(|old| old.finding.take()), watch });
        }
    }

    pub(super) fn watches(&self) -> Vec<Arc<Watch>> {
        self.0.lock().iter().map(|watched| watched.watch.clone()).collect()
    }

    /// Gives `next` the watch's last finding, and keeps its result. A watch that is gone is passed over.
    pub(super) fn update(&self, watch: &Watch, next: impl FnOnce(Option<&Finding>) -> Finding) {
        if let Some(watched) = self.0.lock().iter_mut().find(|one| one.watch.measures_as(watch)) {
            watched.finding = Some(next(watched.finding.as_ref()));
        }
    }
}

impl Watched {
    /// Empty unless its selector names one.
    fn namespace(&self) -> &str {
        let mut required = self.watch.selector.required();
        required.find(|&(name, _)| name == NAMESPACE).map_or("", |(_, value)| value)
    }

    fn fresh(&self) -> Option<&Finding> {
        self.finding.as_ref().filter(|finding| finding.at.elapsed() < FRESH_FOR)
    }

    fn sample(&self, more: Vec<(String, String)>, value: f64) -> Sample {
        ([vec![(WATCH.into(), self.watch.name.clone())], more].concat(), value)
    }

    fn cores(&self) -> Vec<Sample> {
        let groups = self.fresh().into_iter().flat_map(|finding| &finding.rates.groups);
        let samples = groups.map(|(labels, rate)| {
            let mut labels = Vec::from_iter(labels.clone());
            // Prometheus adds the collector's own `pod` and `namespace`. This label lets one rule
            // take each series once from many collectors, whatever the watch is divided by.
            let pairs = labels.iter().map(|(name, value)| format!("{name}={value}"));
            let group = Vec::from_iter(pairs).join(", ");
            labels.extend((!group.is_empty()).then(|| (GROUP.into(), group)));
            self.sample(labels, rate / 1e9)
        });
        samples.collect()
    }

    fn state(&self) -> Vec<Sample> {
        let state: &str = self.fresh().map_or(State::Pending, |finding| finding.state).into();
        vec![self.sample(vec![("state".into(), state.into())], 1.0)]
    }

    fn left_out(&self) -> Vec<Sample> {
        let finding = self.fresh().filter(|finding| !finding.rates.groups.is_empty());
        Vec::from_iter(finding.map(|finding| self.sample(vec![], finding.rates.left_out as f64)))
    }

    fn threshold(&self) -> Vec<Sample> {
        Vec::from_iter(self.watch.alert_over.map(|cores| self.sample(vec![], cores)))
    }
}

impl Collector for VisibleFindings {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self(Findings(findings), visible) = self;
        let all = findings.lock();
        let all = Vec::from_iter(all.iter().filter(|watched| visible.has(watched.namespace())));
        let mut gauge = |name: &str, help, samples: fn(&Watched) -> Vec<Sample>| {
            let name = format!("pilotlight_collector_watch_{name}");
            let mut metric = encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?;
            for (labels, value) in all.iter().copied().flat_map(samples) {
                metric.encode_family(&labels)?.encode_gauge(&value)?;
            }
            Ok::<_, fmt::Error>(())
        };
        gauge("cores", "The cores that a watch's selector or function has used.", Watched::cores)?;
        gauge("state", "1, with whether a watch's cores are known, or why not.", Watched::state)?;
        gauge("left_out_series", "A watch's groups past the limit of series.", Watched::left_out)?;
        gauge("alert_over_cores", "A watch's alert_over.", Watched::threshold)
    }
}
