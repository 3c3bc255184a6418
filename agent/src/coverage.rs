//! How completely each target has been profiled lately, for `pilotlight targets` and `/metrics`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use pilotlight_profile::reasons::THINNED;
use pilotlight_profile::{Completeness, Culprits, Labels};
use pilotlight_proto::v1;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::metrics::register;
use crate::stack::Named;
use crate::target::{CgroupId, Targets};

/// The shares cover this many minutes, and the one that has begun.
const MINUTES: usize = 4;
/// The labels that tell targets apart in metrics. The others would only add series.
const IDENTIFYING: [&str; 4] = ["namespace", "pod", "container", "unit"];

type MetricLabels = Vec<(&'static str, String)>;
type Share = Family<MetricLabels, Gauge<f64, AtomicU64>>;

/// A minute of one target.
#[derive(Debug, Default)]
struct Minute {
    completeness: Completeness,
    /// The files at fault, by the main reason of each interval.
    culprits: BTreeMap<String, Culprits>,
}

#[derive(Debug)]
pub(crate) struct Coverage {
    /// The newest first.
    minutes: VecDeque<(Instant, BTreeMap<CgroupId, Minute>)>,
    samples: Counter,
    /// Lost samples, cut stacks and unnamed frames.
    by_reason: [Family<MetricLabels, Counter>; 3],
    /// Sampled, whole and named.
    shares: [Share; 3],
    main_reason: Family<MetricLabels, Gauge>,
}

impl Coverage {
    /// Sums go to `registry`, and the series that name a target to `by_target`.
    pub(crate) fn register(registry: &mut Registry, by_target: &mut Registry) -> Self {
        let by_reason = [
            ("lost_samples", "Ticks that have no sample of their own"),
            ("cut_stacks", "Samples whose stack is not whole"),
            ("unnamed_frames", "Frames with no name, summed over samples"),
        ];
        let shares = [
            ("target_sampled_ratio", "Share of the cgroup's recent CPU time that was sampled"),
            ("target_whole_ratio", "Share of a target's recent stacks that are whole"),
            ("target_named_ratio", "Share of a target's recent frames that are named"),
        ];
        let main_reason_help = "The main reason for what a target lacks";
        Self {
            minutes: VecDeque::new(),
            samples: register(registry, "samples", "Samples kept"),
            by_reason: by_reason.map(|(name, help)| register(registry, name, help)),
            shares: shares.map(|(name, help)| register(by_target, name, help)),
            main_reason: register(by_target, "target_incomplete", main_reason_help),
        }
    }

    pub(crate) fn add(&mut self, named: &Named) {
        if self.minutes.front().is_none_or(|(began, _)| began.elapsed() > Duration::from_secs(60)) {
            self.minutes.truncate(MINUTES);
            self.minutes.push_front((Instant::now(), BTreeMap::new()));
        }
        for (cgroup, slice) in named.cpu_slices() {
            let Completeness { samples, lost, cut, unnamed, .. } = &slice.completeness;
            let minute = self.minutes[0].1.entry(cgroup).or_default();
            minute.completeness += &slice.completeness;
            if let Some(reason) = slice.completeness.main_reason() {
                let culprits = minute.culprits.entry(reason.name.clone()).or_default();
                culprits.add_slice(&named.block.stacks, slice, &reason.name);
            }
            self.samples.inc_by(*samples);
            if lost.contains_key(THINNED.name) {
                tracing::warn!("{} ({})", THINNED.cause, THINNED.remedy);
            }
            for (family, counts) in self.by_reason.iter().zip([lost, cut, unnamed]) {
                for (reason, &count) in counts {
                    family.get_or_create(&vec![("reason", reason.clone())]).inc_by(count);
                }
            }
        }
    }

    /// The report on `targets`, each with the `common` labels added. It also renews their metrics.
    pub(crate) fn report(&self, targets: &Targets, common: &Labels) -> Vec<v1::Target> {
        self.shares.iter().for_each(Family::clear);
        self.main_reason.clear();
        let profiled = targets.iter().filter(|(_, target)| !target.excluded);
        let reports = profiled.map(|(cgroup, target)| {
            let mut completeness = Completeness::default();
            let minutes = || self.minutes.iter().filter_map(|(_, all)| all.get(cgroup));
            minutes().for_each(|minute| completeness += &minute.completeness);
            let files_at_fault = completeness.main_reason().map_or_else(Vec::new, |reason| {
                Culprits::worst(minutes().filter_map(|minute| minute.culprits.get(&reason.name)))
            });
            self.export(&target.labels, &completeness);
            let labels = target.labels.clone().into_iter().chain(common.clone()).collect();
            let container_id = target.container_id.clone().unwrap_or_default();
            let completeness = Some(completeness.into());
            v1::Target { labels, container_id, completeness, files_at_fault }
        });
        reports.collect()
    }

    fn export(&self, labels: &Labels, completeness: &Completeness) {
        let present =
            IDENTIFYING.into_iter().filter_map(|name| Some((name, labels.get(name)?.clone())));
        let mut labels: MetricLabels = present.collect();
        let shares = [completeness.sampled(), completeness.whole(), completeness.named()];
        for (family, share) in self.shares.iter().zip(shares) {
            share.map(|share| family.get_or_create(&labels).set(share));
        }
        if let Some(reason) = completeness.main_reason() {
            labels.push(("reason", reason.name));
            self.main_reason.get_or_create(&labels).set(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A label with quotes, backslashes and line breaks stays one value on one line.
    #[test]
    fn labels_stay_text_in_metrics() {
        let mut registry = Registry::default();
        let coverage = Coverage::register(&mut Registry::default(), &mut registry);
        let labels = Labels::from([("unit".into(), "a\\x2d\"}\nb".into())]);
        coverage.export(&labels, &Completeness { samples: 4, ..Completeness::default() });
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        assert!(text.contains(r#"target_whole_ratio{unit="a\\x2d\"}\nb"} 1.0"#), "{text}");
    }
}
