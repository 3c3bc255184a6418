//! Makes seeded rollouts of recorded runs, and counts how many are judged rightly.

mod program;
mod rollback;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use pilotlight_report::diff::{self, Judgement, Verdict};
use pilotlight_rig::Collector;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use self::program::{Load, Program, Slowdown};

/// Every slowdown of this many points must be found.
const SURE_POINTS: u8 = 20;

#[derive(Debug, Parser)]
struct Arguments {
    /// The `pilotlight` binary that judges the rollbacks
    #[arg(long)]
    binary: PathBuf,
    /// Holds PROGRAM/RUN/INTERVAL.folded
    #[arg(long)]
    recordings: PathBuf,
    #[arg(long)]
    seed: u64,
    /// With no change, and with 2 points. Other slowdowns get a quarter as many, and rollbacks a tenth
    #[arg(long)]
    rollouts: usize,
    /// The new side runs after the base, and not beside it
    #[arg(long)]
    before_and_after: bool,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Unchanged,
    Slower(Slowdown),
    RolledBack,
}

impl Kind {
    /// Each, and how many of it there are.
    fn all(rollouts: usize) -> Vec<(Self, usize)> {
        let slower = |points, load| Self::Slower(Slowdown { points, load });
        let mut kinds = vec![(Self::Unchanged, rollouts), (slower(2, Load::Fixed), rollouts)];
        for points in [5, 20, 50] {
            let loads = [Load::Fixed, Load::ClosedLoop];
            kinds.extend(loads.map(|load| (slower(points, load), rollouts.div_ceil(4))));
        }
        kinds.push((Self::RolledBack, rollouts.div_ceil(10)));
        kinds
    }

    fn name(self) -> String {
        match self {
            Self::Unchanged => "no change".into(),
            Self::Slower(Slowdown { points, load }) => {
                let load = if load == Load::Fixed { "fixed load" } else { "closed loop" };
                format!("{points} points, {load}")
            }
            Self::RolledBack => format!("{SURE_POINTS} points, rolled back"),
        }
    }

    /// Of this many rollouts.
    fn allowed_mistakes(self, rollouts: usize) -> Option<usize> {
        match self {
            Self::Unchanged => Some(rollouts / 100),
            Self::Slower(Slowdown { points: 2, .. }) => Some(rollouts / 20),
            Self::Slower(Slowdown { points, .. }) => (points >= SURE_POINTS).then_some(0),
            Self::RolledBack => Some(0),
        }
    }
}

struct Bench {
    collector: Collector,
    random: Xoshiro256PlusPlus,
    before_and_after: bool,
}

impl Bench {
    /// Makes a program's rollout number `round` of a kind. If it is judged wrongly, it says how.
    fn mistake(&mut self, kind: Kind, program: &Program, round: usize) -> Result<Option<String>> {
        let said =
            |judged: &Judgement| format!("{}; {}", diff::describe(judged), diff::extent(judged));
        let is_regression = |judged: &Judgement| Verdict::of(judged) == Some(Verdict::Regression);
        let missed = |function: &str, judged: &Judgement| {
            let first = judged.changes.first().map(|first| diff::lasting_name(&first.function));
            let is_right = is_regression(judged) && first == Some(diff::lasting_name(function));
            (!is_right).then(|| format!("{function}: {}", said(judged)))
        };
        Ok(match kind {
            Kind::Unchanged => {
                let sides = program.unchanged(round % 4 == 3, &mut self.random);
                Some(program.judge(&sides, self.before_and_after))
                    .filter(is_regression)
                    .as_ref()
                    .map(said)
            }
            Kind::Slower(slowdown) => {
                let (sides, function) = program.slower(slowdown, &mut self.random)?;
                missed(function, &program.judge(&sides, self.before_and_after))
            }
            Kind::RolledBack => {
                let load = [Load::Fixed, Load::ClosedLoop][round % 2];
                let slowdown = Slowdown { points: SURE_POINTS, load };
                let (sides, function) = program.slower(slowdown, &mut self.random)?;
                let workload = format!("{}-{round}", program.name);
                let keep_names = round % 4 >= 2;
                let [out, back] = rollback::roll_out_and_back(
                    &self.collector,
                    &workload,
                    program,
                    &sides,
                    keep_names,
                )?;
                let unmarked = (out.rolled_back_at != back.time).then(|| "it is not marked".into());
                let blamed = back.judgement.filter(is_regression);
                missed(function, &out.judgement.unwrap_or_default())
                    .or(unmarked)
                    .or(blamed.map(|judged| format!("the rollback: {}", said(&judged))))
            }
        })
    }
}

fn main() -> Result<()> {
    let Arguments { binary, recordings, seed, rollouts, before_and_after } = Arguments::parse();
    let programs = Program::all_in(&recordings)?;
    let mut bench = Bench {
        collector: Collector::start(binary)?,
        random: Xoshiro256PlusPlus::seed_from_u64(seed),
        before_and_after,
    };
    let mut out = io::stdout().lock();
    let row =
        |cell: &dyn Fn(&Program) -> String| Vec::from_iter(programs.iter().map(cell)).join(" | ");
    writeln!(out, "| judged rightly | {} | all | bound |", row(&|program| program.name.clone()))?;
    writeln!(out, "|---|{}--:|---|", "--:|".repeat(programs.len()))?;
    writeln!(
        out,
        "| samples a pod | {} | | |",
        row(&|program| program.samples_a_run().to_string())
    )?;
    for (kind, count) in Kind::all(rollouts) {
        let mut outcomes = BTreeMap::<&str, Vec<bool>>::new();
        for (number, program) in programs.iter().cycle().take(count).enumerate() {
            let mistake = bench.mistake(kind, program, number / programs.len())?;
            if let Some(mistake) = &mistake {
                eprintln!("{}, {}: {mistake}", program.name, kind.name());
            }
            outcomes.entry(&program.name).or_default().push(mistake.is_none());
        }
        let score = |program: &Program| {
            let outcomes = outcomes.get(&*program.name).map_or(&[][..], Vec::as_slice);
            format!(
                "{} of {}",
                outcomes.iter().filter(|&&is_right| is_right).count(),
                outcomes.len()
            )
        };
        let right = outcomes.values().flatten().filter(|&&is_right| is_right).count();
        let bound = kind.allowed_mistakes(count).map(|allowed| {
            let least = count - allowed;
            format!("{least}: {}", if right >= least { "pass" } else { "miss" })
        });
        let bound = bound.unwrap_or_default();
        writeln!(out, "| {} | {} | {right} of {count} | {bound} |", kind.name(), row(&score))?;
    }
    Ok(())
}
