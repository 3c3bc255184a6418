//! Judges what has changed between two profiles. `docs/regressions.md` has the method.
//!
//! Each `side` is split by pod and interval. `forest` joins the two under `names` that survive a
//! rebuild, and `relabel` finds the functions that were only renamed. `noise` tests every function,
//! `causes` picks the few that explain the rest, and `path` says where each enters.

mod causes;
mod forest;
mod names;
mod noise;
mod path;
mod relabel;
mod side;
#[cfg(test)]
mod tests;
mod words;

pub use pilotlight_proto::v1::{Change, Evidence, Judgement};

use self::causes::Search;
use self::forest::Forest;
pub use self::names::lasting as lasting_name;
pub use self::side::{Cell, Side, SideAdder};
pub use self::words::{describe, extent, heading, rows};
use crate::ProfileType;

/// A side with fewer samples is not judged.
const MIN_SAMPLES: u64 = 50;
/// With no limit, data that is noisier than this cannot show that nothing has changed.
const MAX_NOISE_POINTS: f64 = 5.0;

/// How much evidence a change needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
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
    /// For what nobody asked about. A rollout is judged again as its data grows, and those looks
    /// together have one chance in a thousand.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    Regression,
    Improvement,
    Unchanged,
    /// Something has grown, but by no more than the limit.
    WithinLimit,
    TooLittleData,
}

impl Verdict {
    pub const ALL: &[Self] = &[
        Self::Regression,
        Self::Improvement,
        Self::Unchanged,
        Self::WithinLimit,
        Self::TooLittleData,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Improvement => "improvement",
            Self::Unchanged => "unchanged",
            Self::WithinLimit => "within_limit",
            Self::TooLittleData => "too_little_data",
        }
    }

    pub fn of(judgement: &Judgement) -> Option<Self> {
        Self::ALL.iter().copied().find(|verdict| verdict.name() == judgement.verdict)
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
    let evidence = [base.evidence(), new.evidence()];
    let too_few = format!("each side needs at least {MIN_SAMPLES} samples");
    let mut judgement = undecided(new.profile_type(), &too_few);
    if evidence.iter().all(|side| side.samples >= MIN_SAMPLES) {
        judgement.notes.clear();
        weigh(base, new, standard, &mut judgement);
        if evidence.iter().all(|side| side.pods == 1) {
            judgement.notes.push(
                "each side is a single pod or run, so the noise between runs is unknown".into(),
            );
        }
    }
    [judgement.base, judgement.new] = evidence.map(Some);
    judgement
}

fn weigh(base: &Side, new: &Side, standard: &Standard, judgement: &mut Judgement) {
    let mut forest = Forest::new([base, new]);
    judgement.notes.extend(relabel::pass_over_renamed(&mut forest));
    let mut search = Search::new(&forest, standard);
    let mut changes = search.causes();
    let growth = standard.limit_points.and_then(|limit| search.growth_over(limit));
    judgement.noise_points = search.noise_points;
    judgement.notes.append(&mut search.notes);

    let enough = standard.limit_points.unwrap_or(MAX_NOISE_POINTS).max(standard.least_points);
    let has_grown = changes.iter().any(|change| change.points > 0.0);
    let verdict = match (growth, standard.limit_points) {
        (Some(growth), Some(limit)) if growth.confidence >= 1.0 - standard.false_alarms => {
            if changes.iter().all(|change| change.points <= limit) {
                judgement.notes.push(format!("{} is the sum of other changes", growth.function));
                changes.push(growth);
            }
            Verdict::Regression
        }
        (Some(Change { function, points, .. }), _) => {
            let note =
                format!("{function} has grown by {points:.1} points, but noise could do that");
            judgement.notes.push(note);
            Verdict::TooLittleData
        }
        (None, None) if has_grown => Verdict::Regression,
        (None, None) if !changes.is_empty() => Verdict::Improvement,
        _ if judgement.noise_points > enough => {
            judgement.notes.push(format!("noise could hide a change of {enough} points"));
            Verdict::TooLittleData
        }
        _ if has_grown => Verdict::WithinLimit,
        _ if !changes.is_empty() => Verdict::Improvement,
        _ => Verdict::Unchanged,
    };
    judgement.verdict = verdict.name().into();

    let order = |change: &Change| (change.points > 0.0, change.points.abs());
    changes.sort_by(|a, b| order(b).partial_cmp(&order(a)).unwrap_or(std::cmp::Ordering::Equal));
    let (measured, rate) = (new.profile_type(), new.rate());
    for change in &mut changes {
        let size = rate.map(|rate| rate * change.points / 100.0);
        change.cores = size.filter(|_| *measured == ProfileType::cpu()).map(|nanos| nanos / 1e9);
        change.bytes_per_second = size.filter(|_| measured.name == "alloc_space");
    }
    judgement.changes = changes;
}
