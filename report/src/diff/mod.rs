//! Judges what has changed between two profiles. `docs/regressions.md` has the method.
//!
//! Each `side` is split by pod and interval. `forest` joins the two in one tree of functions,
//! and `relabel` finds the functions that were only renamed. `noise` tests every function,
//! `causes` picks the few that explain the rest, and `path` says where each enters.
//! `cost` tells a slowdown from a speed-up of the rest, and `recheck` whether a verdict still holds.

mod causes;
mod cost;
mod forest;
mod noise;
mod path;
mod recheck;
mod relabel;
mod side;
#[cfg(test)]
mod tests;
pub mod text;
mod words;

use pilotlight_profile::ProfileType;
use pilotlight_profile::waits::OFFCPU;
pub use pilotlight_proto::v1::{Change, Evidence, Judgement};
use strum::{EnumString, IntoStaticStr, VariantArray};

use self::causes::Search;
use self::cost::Scale;
use self::forest::Forest;
use self::recheck::{Outcome, recheck};
pub use self::side::{Cell, Side, SideAdder};
pub use self::words::{describe, extent, heading, image_names, rows};
pub use crate::function::lasting as lasting_name;

/// A side with fewer samples is not judged.
const MIN_SAMPLES: u64 = 50;
/// With no limit, data that is noisier than this cannot show that nothing has changed.
const MAX_NOISE_POINTS: f64 = 5.0;
const MAY_BE_TRAFFIC: &str = "the pods' load has changed too, and a profile cannot tell that from \
                              a change in the code (compare their rates of requests)";

/// How much evidence a change needs.
#[derive(Clone, Copy, Debug)]
pub struct Standard {
    /// The chance that noise alone gets any function reported.
    pub false_alarms: f64,
    /// A smaller change is not reported.
    pub least_points: f64,
    /// How far runs are taken to differ, as a part of a share, where no side has two pods.
    pub assumed_noise: f64,
    /// Whether one side may have had more requests than the other.
    pub traffic_varies: bool,
    /// Only a share that grows by more than this is a regression.
    pub limit_points: Option<f64>,
}

impl Standard {
    /// For rollouts, which are judged unasked. Each is judged again as its data grows, and those
    /// looks together have one chance in a thousand of a false alarm.
    pub const ROLLOUT: Self = Self {
        false_alarms: 0.000_25,
        least_points: 1.0,
        assumed_noise: 0.05,
        traffic_varies: true,
        limit_points: None,
    };

    /// For one comparison that someone has asked for.
    pub fn asked(limit_points: Option<f64>, traffic_varies: bool) -> Self {
        let least_points = limit_points.unwrap_or(1.0).clamp(0.1, 1.0);
        Self { false_alarms: 0.01, least_points, assumed_noise: 0.0, traffic_varies, limit_points }
    }
}

/// What a comparison comes to. A [`Judgement`] holds its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Regression,
    Improvement,
    Unchanged,
    /// Something has grown, but by no more than the limit.
    WithinLimit,
    TooLittleData,
}

impl Verdict {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn of(judgement: &Judgement) -> Option<Self> {
        judgement.verdict.parse().ok()
    }
}

/// What stands for a comparison that cannot be made yet.
pub fn undecided(ProfileType { name, unit }: &ProfileType, why: &str) -> Judgement {
    Judgement {
        verdict: Verdict::TooLittleData.name().into(),
        r#type: name.clone(),
        unit: unit.clone(),
        base: Some(Evidence::default()),
        new: Some(Evidence::default()),
        notes: vec![why.into()],
        ..Judgement::default()
    }
}

/// The functions whose shares differ by more than noise explains, each cause once.
pub fn judge(base: &Side, new: &Side, standard: &Standard) -> Judgement {
    judge_against(base, new, standard, &[]).0
}

/// As [`judge`], for sides that were `earlier` judged on less data. A regression is withdrawn only
/// on evidence: this gives `None` if the data neither bears it out nor refutes it, so that it stands.
pub fn judge_again(
    base: &Side,
    new: &Side,
    standard: &Standard,
    earlier: &Judgement,
) -> Option<Judgement> {
    let was_regression = Verdict::of(earlier) == Some(Verdict::Regression);
    let reported = if was_regression { &*earlier.changes } else { &[] };
    let (judgement, is_decided) = judge_against(base, new, standard, reported);
    (is_decided || !was_regression).then_some(judgement)
}

/// The judgement, and whether the data could decide about the changes that were `reported`.
fn judge_against(
    base: &Side,
    new: &Side,
    standard: &Standard,
    reported: &[Change],
) -> (Judgement, bool) {
    let evidence = [base.evidence(), new.evidence()];
    let too_few = format!("each side needs at least {MIN_SAMPLES} samples");
    let mut judgement = undecided(new.profile_type(), &too_few);
    let mut is_decided = false;
    if evidence.iter().all(|side| side.samples >= MIN_SAMPLES) {
        let mut forest = Forest::new([base, new]);
        judgement.notes = Vec::from_iter(relabel::pass_over_renamed(&mut forest));
        let search = Search::new(&forest, standard, Scale::candidates([base, new], standard));
        judgement.changes = search.changes();
        // That is for the judgement of `cpu` to report.
        judgement.changes.retain(|change| change.function != side::RUNNING);
        is_decided = true;
        if !has_grown(&judgement) {
            match recheck(&search, reported) {
                Outcome::Confirmed(changes) => judgement.changes = changes,
                Outcome::Refuted => {}
                Outcome::Unknown => is_decided = false,
            }
        }
        judgement.verdict = decide(&search, standard, &mut judgement).name().into();
        add_sizes(&mut judgement.changes, new);
        if judgement.changes.iter().any(|change| change.may_be_traffic) {
            judgement.notes.push(MAY_BE_TRAFFIC.into());
        }
        if evidence.iter().all(|side| side.pods == 1) {
            judgement.notes.push(
                "each side is a single pod or run, so the noise between runs is unknown".into(),
            );
        }
    }
    [judgement.base, judgement.new] = evidence.map(Some);
    (judgement, is_decided)
}

fn has_grown(judgement: &Judgement) -> bool {
    judgement.changes.iter().any(|change| change.points > 0.0)
}

/// Chooses the verdict. It also fills in the noise, and the notes that explain the verdict.
fn decide(search: &Search<'_>, standard: &Standard, judgement: &mut Judgement) -> Verdict {
    judgement.noise_points = 100.0 * search.tests.iter().map(|test| test.noise).fold(0.0, f64::max);
    let growth = standard.limit_points.and_then(|limit| search.growth_over(limit));
    let enough = standard.limit_points.unwrap_or(MAX_NOISE_POINTS).max(standard.least_points);
    let has_grown = has_grown(judgement);
    let Judgement { changes, notes, noise_points, .. } = judgement;
    match (growth, standard.limit_points) {
        (Some(growth), Some(limit)) if growth.confidence >= 1.0 - standard.false_alarms => {
            if changes.iter().all(|change| change.points <= limit) {
                notes.push(format!("{} is the sum of other changes", growth.function));
                changes.insert(0, growth);
            }
            Verdict::Regression
        }
        (Some(Change { function, points, .. }), _) => {
            notes.push(format!(
                "{function} has grown by {points:.1} points, but noise could do that"
            ));
            Verdict::TooLittleData
        }
        (None, None) if has_grown => Verdict::Regression,
        (None, None) if !changes.is_empty() => Verdict::Improvement,
        _ if *noise_points > enough => {
            notes.push(format!("noise could hide a change of {enough} points"));
            Verdict::TooLittleData
        }
        (None, Some(limit)) if has_grown => {
            if changes.iter().any(|change| change.points > limit + 1e-9) {
                notes.push("what a share gains from a speed-up elsewhere does not count".into());
            }
            Verdict::WithinLimit
        }
        _ if !changes.is_empty() => Verdict::Improvement,
        _ => Verdict::Unchanged,
    }
}

fn add_sizes(changes: &mut [Change], new: &Side) {
    let measured = new.profile_type();
    let rate = new.rate();
    for change in changes {
        // The whole grows with the function. The rest is taken to cost what it did for the same work.
        let rest_percent = 100.0 - change.base_percent;
        let size = rate.map(|rate| rate * change.points / rest_percent).filter(|it| it.is_finite());
        change.cores = size.filter(|_| *measured == ProfileType::cpu()).map(|nanos| nanos / 1e9);
        change.threads =
            size.filter(|_| *measured == ProfileType::named(OFFCPU)).map(|nanos| nanos / 1e9);
        change.bytes_per_second = size.filter(|_| measured.name == "alloc_space");
    }
}
