//! The verdicts on what runs now, for `/metrics`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use pilotlight_proto::v1::Rollout;
use pilotlight_report::diff::Verdict;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Points = Family<[(&'static str, String); 6], Gauge<f64, AtomicU64>>;

#[derive(Clone, Debug)]
pub(crate) struct Gauges {
    verdicts: Family<[(&'static str, &'static str); 1], Gauge>,
    points: Points,
    /// What names workloads and functions, and so is only for those who may read profiles.
    pub(crate) for_readers: Arc<Registry>,
}

impl Gauges {
    pub(crate) fn register(registry: &mut Registry, mut for_readers: Registry) -> Self {
        let (verdicts, points) = <(Family<_, _>, Points)>::default();
        let help = "Each container's latest rollout of the last day, by verdict";
        registry.register("pilotlight_collector_rollouts", help, verdicts.clone());
        let help = "How far a function's share grew in such a rollout";
        for_readers.register("pilotlight_collector_regression_points", help, points.clone());
        let gauges = Self { verdicts, points, for_readers: Arc::new(for_readers) };
        gauges.show(&[]);
        gauges
    }

    /// Takes rollouts newest first. What was rolled back no longer runs.
    pub(super) fn show(&self, rollouts: &[Rollout]) {
        let mut places = HashSet::new();
        let mut verdicts = Vec::new();
        self.points.clear();
        for rollout in rollouts.iter().filter(|rollout| rollout.rolled_back_at.is_empty()) {
            let Rollout { namespace, workload, container, image, judgement, .. } = rollout;
            let Some(judgement) = judgement else { continue };
            if !places.insert([namespace, workload, container, &judgement.r#type]) {
                continue;
            }
            verdicts.extend(Verdict::of(judgement));
            if let Some(change) = judgement.changes.first().filter(|change| change.points > 0.0) {
                let labels = [
                    ("namespace", namespace),
                    ("workload", workload),
                    ("container", container),
                    ("image", image),
                    ("type", &judgement.r#type),
                    ("function", &change.function),
                ];
                let labels = labels.map(|(name, value)| (name, value.clone()));
                self.points.get_or_create(&labels).set(change.points);
            }
        }
        for &verdict in Verdict::ALL.iter().filter(|&&verdict| verdict != Verdict::WithinLimit) {
            let count = verdicts.iter().filter(|&&other| other == verdict).count();
            self.verdicts.get_or_create(&[("verdict", verdict.name())]).set(count as i64);
        }
    }
}
