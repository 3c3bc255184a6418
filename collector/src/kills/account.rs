//! Makes the account of a kill from its evidence.

use pilotlight_profile::FrameKind;
use pilotlight_proto::v1::{KillAccount, KillVictim, MemoryLevel};

use super::evidence::Evidence;
use super::{next_steps, ranking, replicas, verdict};
use crate::working_sets::{Point, RESIDENT};

const MAX_LISTED_REPLICAS: usize = 10;

pub(super) fn of(evidence: &Evidence) -> KillAccount {
    let Evidence { id, target, resident, .. } = evidence;
    let level = |point: &Point| MemoryLevel {
        time: format!("{:.0}", point.time - evidence.curve_step / 2),
        bytes: point.bytes as u64,
    };
    let mut heap = evidence.heap.as_ref().map(ranking::functions);
    // A heap profile counts objects, or nothing, where `resident` counts sampled pages.
    heap.iter_mut().flat_map(|heap| &mut heap.rows).for_each(|row| row.samples = 0);
    let working_set_bytes = resident.as_ref().map(|read| ranking::working_set(&read.last));
    let earlier = resident.as_ref().and_then(|read| read.earlier.as_ref());
    let earlier_bytes = earlier.map(|(_, profile)| ranking::working_set(profile));
    let grown_bytes =
        working_set_bytes.zip(earlier_bytes).map(|(now, then)| now.saturating_sub(then));
    let facts = KillAccount {
        id: id.clone(),
        time: format!("{:.0}", evidence.time),
        namespace: target.namespace.clone(),
        workload: target.workload.clone(),
        pod: target.pod.clone(),
        container: target.container.clone(),
        limit_bytes: evidence.limit_bytes,
        working_set_bytes,
        curve: evidence.curve.iter().map(level).collect(),
        curve_step_seconds: evidence.curve_step.as_secs(),
        kinds: resident.as_ref().map(ranking::kinds).unwrap_or_default(),
        first_touch: resident.as_ref().map(ranking::functions),
        heap,
        victim: victim(evidence),
        replicas_summary: replicas::summary(&evidence.replicas, grown_bytes, &target.image),
        replicas: evidence.replicas.iter().take(MAX_LISTED_REPLICAS).cloned().collect(),
        warnings: evidence.warnings.clone(),
        selector: evidence.container(RESIDENT, &[]),
        link: format!("?capture={id}"),
        ..KillAccount::default()
    };
    let verdict =
        verdict::judge(&facts, evidence.time, why_unread(evidence), evidence.has_new_agent);
    KillAccount {
        next_steps: next_steps::suggest(evidence, verdict::other_kind(&facts).is_none()),
        headline: verdict.headline,
        culprit: verdict.culprit,
        confidence: <&str>::from(verdict.confidence).into(),
        reasons: verdict.reasons,
        ..facts
    }
}

/// Why a kill has no `resident` profile, if it has none.
fn why_unread(Evidence { target, .. }: &Evidence) -> &str {
    match target.results.iter().find(|result| result.event == RESIDENT) {
        Some(result) if result.error.is_empty() => "its profile is empty, or was lost",
        Some(result) => &result.error,
        None if target.results.is_empty() => &target.message,
        None => "its agent sent no resident profile (upgrade the agent, or see its log)",
    }
}

fn victim(evidence: &Evidence) -> Option<KillVictim> {
    let last = evidence.last_fault.as_ref();
    let frames = last.and_then(|last| Some(ranking::frames(last, last.samples().next()?.stack)));
    if frames.is_none() && evidence.victim_pid.is_none() {
        return None;
    }
    let frames = frames.unwrap_or_default();
    let is_process = |kind| matches!(kind, FrameKind::Process | FrameKind::Unknown);
    let process = frames.first().filter(|root| is_process(root.kind));
    Some(KillVictim {
        process: process.map(|root| ranking::clip(root.name())).unwrap_or_default(),
        pid: evidence.victim_pid,
        stack: ranking::excerpt(&frames),
    })
}
