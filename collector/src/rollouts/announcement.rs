//! What the webhook is told of a regression, and of its withdrawal.

use pilotlight_proto::v1::Rollout;
use pilotlight_report::diff::{describe, image_names};

use crate::webhook::{Event, Message};

pub(super) fn announcement(event: Event, rollout: &Rollout) -> Message<'_, Rollout> {
    let Rollout { namespace, workload, container, judgement, link, .. } = rollout;
    let what = judgement.as_ref().map(|judged| format!("{} {}", judged.r#type, describe(judged)));
    let what = what.unwrap_or_default();
    let [_, image] = image_names(rollout);
    let back = if rollout.rolled_back_at.is_empty() { "" } else { " and rolled it back" };
    let withdrawn = match event {
        Event::Withdrawal => "the regression is withdrawn, as more data shows ",
        _ => "",
    };
    let text = format!("{namespace}/{workload} rolled out {image}{back}: {withdrawn}{what}");
    let type_name = judgement.as_ref().map(|judged| judged.r#type.clone()).unwrap_or_default();
    let labels = vec![
        ("namespace", namespace.clone()),
        ("workload", workload.clone()),
        ("container", container.clone()),
        ("image", image),
        ("type", type_name),
    ];
    Message { event, text, link, labels, subject: rollout }
}
