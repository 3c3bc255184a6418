//! Makes seeded rollouts of recorded runs, and counts how many are judged rightly.
#![expect(clippy::print_stdout, reason = "the report is the program's output")]

mod program;
mod rollback;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use pilotlight_report::diff::{self, Judgement, Verdict};
use pilotlight_rig::Collector;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use self::program::{Load, Program, Slowdown};
use self::rollback::roll_out_and_back;

/// Every slowdown of this many points must be found.
const SURE_POINTS: u8 = 20;

/// `cargo xtask bench regressions` makes the recordings, and runs this with the values of its flags.
#[derive(Debug, Parser)]
struct Arguments {
    binary: PathBuf,
    /// Holds PROGRAM/RUN/INTERVAL.folded
    recordings: PathBuf,
    seed: u64,
    /// With no change, and with 2 points. Other slowdowns get a quarter as many, and rollbacks a tenth
    rollouts: usize,
    #[arg(action = clap::ArgAction::Set)]
    before_and_after: bool,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Unchanged,
    Slower(Slowdown),
    RolledBack,
}

impl Kind {
    /// Each kind, and how many rollouts of it are made.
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

    /// How many of this many rollouts may be judged wrongly. `None` if there is no bound.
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
                let judged = program.judge(&sides, self.before_and_after);
                is_regression(&judged).then(|| said(&judged))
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
                let [out, back] =
                    roll_out_and_back(&self.collector, &workload, program, &sides, keep_names)?;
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
    let row = |cell: fn(&Program) -> String| Vec::from_iter(programs.iter().map(cell)).join(" | ");
    println!("| judged rightly | {} | all | bound |", row(|program| program.name.clone()));
    println!("|---|{}--:|---|", "--:|".repeat(programs.len()));
    println!("| samples a pod | {} | | |", row(|program| program.samples_a_run().to_string()));
    for (kind, count) in Kind::all(rollouts) {
        // For each program, the rollouts that were judged rightly, and all of them.
        let mut scores = vec![(0, 0); programs.len()];
        for (index, program) in programs.iter().enumerate().cycle().take(count) {
            let (right, made) = &mut scores[index];
            match bench.mistake(kind, program, *made)? {
                Some(mistake) => eprintln!("{}, {}: {mistake}", program.name, kind.name()),
                None => *right += 1,
            }
            *made += 1;
        }
        let cells = Vec::from_iter(scores.iter().map(|(right, made)| format!("{right} of {made}")));
        let right: usize = scores.iter().map(|(right, _)| right).sum();
        let bound = kind.allowed_mistakes(count).map_or_else(String::new, |allowed| {
            let least = count - allowed;
            format!("{least}: {}", if right >= least { "pass" } else { "miss" })
        });
        println!("| {} | {} | {right} of {count} | {bound} |", kind.name(), cells.join(" | "));
    }
    Ok(())
}
