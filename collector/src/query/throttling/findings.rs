//! Throttling and neighbours in sentences, for the page and the command line alike.

use pilotlight_profile::waits::{ELSEWHERE, HIDDEN, ITSELF};
use pilotlight_proto::v1::{
    CpuContention, ThrottledContainer, ThrottledWorkload, Throttling, TimeShare,
};
use pilotlight_report::targets::workload_name;

use super::counts::NOTABLE_SHARE;
use crate::text::some_of;

/// A workload that is not throttled is named if it is under so much pressure.
const NOTABLE_PRESSURE: f64 = 0.1;
const NAMED_NEIGHBOURS: usize = 3;

pub(super) fn of_one_workload(found: &Throttling) -> Vec<String> {
    let throttled = found.containers.iter().filter_map(throttled_container);
    throttled.chain(neighbours(&found.neighbours)).collect()
}

pub(super) fn of_workloads(workloads: &[ThrottledWorkload]) -> Vec<String> {
    let mut throttled = Vec::new();
    let mut pressed = Vec::new();
    for workload in workloads {
        let CpuContention { throttled_share, pressure, .. } =
            workload.contention.unwrap_or_default();
        if let Some(share) = throttled_share.filter(|&share| share >= NOTABLE_SHARE) {
            throttled.push(format!(
                "{} in {} of its periods",
                workload_name(&workload.labels),
                percent(share)
            ));
        } else if let Some(share) = pressure.filter(|&share| share >= NOTABLE_PRESSURE) {
            pressed.push(format!(
                "{} for {} of the time",
                workload_name(&workload.labels),
                percent(share)
            ));
        }
    }
    let throttled = (!throttled.is_empty()).then(|| {
        format!(
            "throttled by a CPU limit: {} (select one workload for the limit that would have been enough)",
            some_of(throttled)
        )
    });
    let pressed = (!pressed.is_empty()).then(|| {
        format!("waiting for a CPU: {} (select one workload to see who held it)", some_of(pressed))
    });
    throttled.into_iter().chain(pressed).collect()
}

fn throttled_container(container: &ThrottledContainer) -> Option<String> {
    let enough = container.enough_cores?;
    let contention = container.contention?;
    let who = match &*container.name {
        "" => "it".to_owned(),
        name => format!("the container \"{name}\""),
    };
    Some(format!(
        "{who} was throttled in {} of its periods, for {} in all, by its CPU limit of {}; \
         an estimated {} would have been enough",
        percent(contention.throttled_share?),
        duration(contention.throttled_seconds?),
        cores(container.limit_cores?),
        cores(enough),
    ))
}

fn neighbours(neighbours: &[TimeShare]) -> Option<String> {
    let first = neighbours.first()?;
    let waited = format!("threads waited {} for a CPU", duration(first.seconds / first.share));
    let holder = |neighbour: &TimeShare| {
        let name = match &*neighbour.name {
            "" => return None,
            ITSELF => "the container's own threads",
            ELSEWHERE => "the kernel or what is not profiled",
            HIDDEN => "something outside your namespaces",
            name => name,
        };
        Some(format!("{name} ({})", percent(neighbour.share)))
    };
    let holders = Vec::from_iter(neighbours.iter().filter_map(holder).take(NAMED_NEIGHBOURS));
    Some(match holders.is_empty() {
        true => format!("{waited}, which nothing held for long"),
        false => format!("{waited}, which was held by {}", holders.join(", ")),
    })
}

fn percent(share: f64) -> String {
    if share < 0.005 { "under 1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

fn cores(cores: f64) -> String {
    format!("{cores} core{}", if cores == 1.0 { "" } else { "s" })
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", 1000.0 * seconds),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
