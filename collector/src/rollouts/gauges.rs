//! The verdicts on what runs now, for `/metrics`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use pilotlight_proto::v1::Rollout;
use pilotlight_report::diff::Verdict;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::mutex::Mutex;
use crate::rights::Namespaces;

/// The first is the namespace.
type PointLabels = [(&'static str, String); 6];

#[derive(Clone, Debug)]
pub(crate) struct Gauges {
    verdicts: Family<[(&'static str, &'static str); 1], Gauge>,
    /// These name workloads and functions, so each reader gets only their own.
    points: Arc<Mutex<Vec<(PointLabels, f64)>>>,
}

impl Gauges {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        let gauges = Self { verdicts: Family::default(), points: Arc::default() };
        let help = "Each container's latest rollout of the last day, by verdict";
        registry.register("pilotlight_collector_rollouts", help, gauges.verdicts.clone());
        gauges.show(&[]);
        gauges
    }

    pub(super) fn register_points(&self, registry: &mut Registry, visible: &Namespaces) {
        let family = Family::<PointLabels, Gauge<f64, AtomicU64>>::default();
        for (labels, points) in self.points.lock().iter() {
            if visible.has(&labels[0].1) {
                family.get_or_create(labels).set(*points);
            }
        }
        let help = "How far a function's share grew in such a rollout";
        registry.register("pilotlight_collector_regression_points", help, family);
    }

    /// Takes rollouts newest first. What was rolled back no longer runs.
    pub(super) fn show(&self, rollouts: &[Rollout]) {
        let mut places = HashSet::new();
        let mut verdicts = Vec::new();
        let mut points = Vec::new();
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
                points.push((labels, change.points));
            }
        }
        *self.points.lock() = points;
        for &verdict in Verdict::ALL.iter().filter(|&&verdict| verdict != Verdict::WithinLimit) {
            let count = verdicts.iter().filter(|&&other| other == verdict).count();
            self.verdicts.get_or_create(&[("verdict", verdict.name())]).set(count as i64);
        }
    }
}
