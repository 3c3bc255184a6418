//! Makes seeded rollouts of recorded runs, and counts how many are judged rightly.

mod program;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use pilotlight_profile::diff::{self, Judgement, Verdict};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use self::program::{Plan, Program};

#[derive(Debug, Parser)]
struct Arguments {
    /// Holds PROGRAM/RUN/INTERVAL.folded
    #[arg(long)]
    recordings: PathBuf,
    #[arg(long)]
    seed: u64,
    /// Of each kind
    #[arg(long)]
    rollouts: usize,
    /// The new side runs after the base, and not beside it
    #[arg(long)]
    before_and_after: bool,
}

/// How many rollouts there were, and how many were reported, or reported rightly.
#[derive(Clone, Copy, Debug, Default)]
struct Score {
    harmless: [usize; 2],
    slower: [usize; 2],
}

fn main() -> Result<()> {
    let Arguments { recordings, seed, rollouts, before_and_after } = Arguments::parse();
    let programs = Program::all_in(&recordings)?;
    let (mut random, mut scores) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), BTreeMap::<_, Score>::new());
    for (number, program) in programs.iter().cycle().take(rollouts).enumerate() {
        let score = scores.entry(&*program.name).or_default();
        let doubles = (number / programs.len()) % 4 == 3;
        let harmless =
            program.judge(&Plan { before_and_after, doubles, slower: None }, &mut random);
        let is_reported = Verdict::of(&harmless) == Some(Verdict::Regression);
        count(&mut score.harmless, is_reported);
        explain(is_reported, &program.name, "no change", &harmless);

        let function = program.pick_function(&mut random);
        let plan = Plan { before_and_after, doubles: false, slower: Some(function) };
        let slower = program.judge(&plan, &mut random);
        let is_right = Verdict::of(&slower) == Some(Verdict::Regression)
            && slower.changes.first().is_some_and(|first| {
                diff::lasting_name(&first.function) == diff::lasting_name(function)
            });
        count(&mut score.slower, is_right);
        explain(!is_right, &program.name, function, &slower);
    }

    let mut out = io::stdout().lock();
    writeln!(
        out,
        "| program | samples a pod | no change, reported | 2 points, found |\n|---|--:|--:|--:|"
    )?;
    for program in &programs {
        let Score { harmless, slower } = scores.get(&*program.name).copied().unwrap_or_default();
        let (name, samples) = (&program.name, program.samples_a_run());
        writeln!(
            out,
            "| {name} | {samples} | {} of {} | {} of {} |",
            harmless[1], harmless[0], slower[1], slower[0]
        )?;
    }
    let [reported, found] = [|it: &Score| it.harmless[1], |it: &Score| it.slower[1]]
        .map(|of| scores.values().map(of).sum::<usize>());
    let verdict =
        if 100 * reported <= rollouts && 100 * found >= 95 * rollouts { "pass" } else { "miss" };
    writeln!(out, "| all | | {reported} of {rollouts} | {found} of {rollouts} |")?;
    Ok(writeln!(out, "\nAgainst at most 1% reported and at least 95% found: {verdict}.")?)
}

fn count([all, which]: &mut [usize; 2], is_one: bool) {
    (*all, *which) = (*all + 1, *which + usize::from(is_one));
}

fn explain(is_wrong: bool, program: &str, truth: &str, judged: &Judgement) {
    if is_wrong {
        eprintln!("{program}, {truth}: {}; {}", diff::describe(judged), diff::extent(judged));
    }
}
