//! Marks an agent's targets whose series were refused, which the agent itself takes to be whole.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use pilotlight_profile::{Labels, reasons};
use pilotlight_proto::v1::{Completeness, Target};

/// Longer than any interval between two of a target's slices.
const REMEMBERED_FOR: Duration = Duration::from_secs(120);
/// Far more targets than a node has.
const MAX_REMEMBERED: usize = 4096;

/// The labels of the targets whose series were lately refused, each with when that last happened.
#[derive(Debug, Default)]
pub(super) struct RefusedTargets(HashMap<Labels, Instant>);

impl RefusedTargets {
    pub(super) fn note(&mut self, refused: Vec<Labels>) {
        self.0.retain(|_, time| time.elapsed() < REMEMBERED_FOR);
        for labels in refused {
            if self.0.len() < MAX_REMEMBERED || self.0.contains_key(&labels) {
                self.0.insert(labels, Instant::now());
            }
        }
    }

    /// All of their samples become lost ones.
    pub(super) fn mark(&self, targets: &mut [Target]) {
        for target in targets {
            if self.0.get(&target.labels).is_some_and(|time| time.elapsed() < REMEMBERED_FOR) {
                let Completeness { accounted_nanos, samples, .. } =
                    target.completeness.take().unwrap_or_default();
                let lost = [(reasons::SERIES_LIMIT.name.to_owned(), samples.max(1))].into();
                target.completeness =
                    Some(Completeness { accounted_nanos, lost, ..Completeness::default() });
                target.files_at_fault.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A refused target shows as not sampled, with the reason, and its neighbour as it was.
    #[test]
    fn refused_target_is_not_whole() {
        let labels = |pod: &str| Labels::from([("pod".into(), pod.into())]);
        let nanos = 10_000_000_000;
        let whole = Completeness {
            accounted_nanos: nanos,
            sampled_nanos: nanos,
            samples: 990,
            ..Default::default()
        };
        let target = |pod| Target {
            labels: labels(pod),
            completeness: Some(whole.clone()),
            ..Default::default()
        };
        let mut targets = [target("old"), target("new")];
        let mut refused = RefusedTargets::default();
        refused.note(vec![labels("new")]);
        refused.mark(&mut targets);
        let shares = targets.into_iter().map(|target| {
            let shares =
                pilotlight_profile::Completeness::from(target.completeness.unwrap()).shares();
            (shares.sampled, shares.reason.map(|reason| reason.name))
        });
        assert_eq!(
            Vec::from_iter(shares),
            [(Some(1.0), None), (Some(0.0), Some("series_limit".into()))]
        );
    }
}
