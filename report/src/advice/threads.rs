//! The one rule that rests on a container's counters, and not on its stacks.

use pilotlight_proto::v1::{Finding, ThrottledContainer};

/// Of its periods.
const LEAST_THROTTLED_SHARE: f64 = 0.1;
/// One busy thread under a small limit is throttled too, and fewer threads would not help it.
const LEAST_SPARE_THREADS: f64 = 0.5;

const REMEDY: &str = "Size its pools by the limit and not by the node: GOMAXPROCS, \
    -XX:ActiveProcessorCount, OMP_NUM_THREADS or the number of workers. Or else raise the limit.";

/// Whether more threads run at once than the limit has whole cores. They then use up each period's
/// quota early, and all stand still for the rest of it.
pub fn too_many_threads(container: &ThrottledContainer) -> Option<Finding> {
    let (limit, at_once) = (container.limit_cores?, container.enough_cores?);
    let contention = container.contention?;
    let share = contention.throttled_share.filter(|&share| share >= LEAST_THROTTLED_SHARE)?;
    if at_once < limit.ceil() + LEAST_SPARE_THREADS {
        return None;
    }
    let who = match &*container.name {
        "" => "It".to_owned(),
        name => format!("The container {name}"),
    };
    let evidence = format!(
        "{who} runs about {at_once:.0} threads at once under a limit of {limit} core{}. It is \
         throttled in {:.0}% of its periods, and its threads lost {:.1} s to that.",
        if limit == 1.0 { "" } else { "s" },
        100.0 * share,
        contention.throttled_seconds?,
    );
    Some(Finding {
        rule: "too_many_threads".into(),
        title: "More threads run than the CPU limit allows".into(),
        evidence,
        remedy: REMEDY.into(),
        ..Finding::default()
    })
}
