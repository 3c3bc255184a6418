//! One program's recorded runs, and the two sides of a rollout that are drawn from them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::diff::{self, Cell, Judgement, Side, Standard};
use pilotlight_profile::{
    Completeness, Labels, ProfileType, Sample, Series, Slice, StackId, Stacks,
};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, RngExt};

const PODS: usize = 3;
const POINTS: f64 = 0.02;
/// A function that is made slower has at least this share of its own.
const LEAST_SHARE: f64 = 0.005;
const PERIOD_NANOS: u64 = 1_000_000_000 / 99;
const INTERVAL: SignedDuration = SignedDuration::from_secs(20);

/// Each stack, the function that it ends in, and its samples.
type Interval = Vec<(StackId, String, u64)>;

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) name: String,
    stacks: Stacks,
    runs: Vec<Vec<Interval>>,
    /// The share that each function has of its own, over all runs.
    shares: BTreeMap<String, f64>,
}

#[derive(Debug)]
pub(crate) struct Plan<'a> {
    pub(crate) before_and_after: bool,
    /// The base has had half of the traffic: each of its samples is kept with a chance of a half.
    pub(crate) doubles: bool,
    /// Its own code costs as much more as makes its share grow by two points.
    pub(crate) slower: Option<&'a str>,
}

fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).with_context(|| directory.display().to_string())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

impl Program {
    pub(crate) fn all_in(directory: &Path) -> Result<Vec<Self>> {
        entries(directory)?.iter().map(|path| Self::read(path)).collect()
    }

    fn read(directory: &Path) -> Result<Self> {
        let (mut stacks, mut shares) = (Stacks::default(), BTreeMap::<String, f64>::new());
        let mut interval = |path: &PathBuf| -> Result<Interval> {
            let mut row = |line: &str| {
                let (stack, count) = line.rsplit_once(' ')?;
                let (leaf, count) = (stack.rsplit(';').next()?, count.parse::<u64>().ok()?);
                *shares.entry(leaf.into()).or_default() += count as f64;
                Some((stacks.named(stack.split(';')), leaf.into(), count))
            };
            fs::read_to_string(path)?
                .lines()
                .map(|line| row(line).context("a line is not a stack"))
                .collect()
        };
        let run = |path: &PathBuf| entries(path)?.iter().map(&mut interval).collect();
        let runs: Vec<_> = entries(directory)?.iter().map(run).collect::<Result<_>>()?;
        ensure!(runs.len() >= 2 * PODS, "{} has too few runs", directory.display());
        let all: f64 = shares.values().sum();
        shares.values_mut().for_each(|share| *share /= all);
        // What has no name could not be told right from wrong.
        shares.retain(|name, share| *share >= LEAST_SHARE && !name.starts_with('['));
        ensure!(!shares.is_empty(), "{} has no function to make slower", directory.display());
        let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, stacks, runs, shares })
    }

    pub(crate) fn samples_a_run(&self) -> u64 {
        self.runs.iter().flatten().flatten().map(|row| row.2).sum::<u64>() / self.runs.len() as u64
    }

    pub(crate) fn pick_function(&self, random: &mut impl Rng) -> &str {
        Vec::from_iter(self.shares.keys()).choose(random).map_or("", |name| name)
    }

    /// No run is on both sides.
    pub(crate) fn judge(&self, plan: &Plan<'_>, random: &mut impl Rng) -> Judgement {
        let mut runs = Vec::from_iter(&self.runs);
        runs.shuffle(random);
        let kept = if plan.doubles { 0.5 } else { 1.0 };
        let base = self.side(&runs[..PODS], Timestamp::UNIX_EPOCH, |_| kept, random);
        let factor = |function: &str| match self.shares.get(function) {
            Some(share) if plan.slower == Some(function) => {
                1.0 + POINTS / share / (1.0 - share - POINTS)
            }
            _ => 1.0,
        };
        let began =
            Timestamp::UNIX_EPOCH + SignedDuration::from_hours(plan.before_and_after.into());
        let new = self.side(&runs[PODS..2 * PODS], began, factor, random);
        diff::judge(&base, &new, &Standard::ROLLOUT)
    }

    /// Each sample stands for `factor` of its function, on average.
    fn side(
        &self,
        runs: &[&Vec<Interval>],
        began: Timestamp,
        factor: impl Fn(&str) -> f64,
        random: &mut impl Rng,
    ) -> Side {
        let mut side = Side::new(ProfileType::cpu());
        let mut adder = side.adder(&self.stacks);
        for (run, pod) in runs.iter().zip(0..) {
            for (rows, interval) in run.iter().zip(0..) {
                let sample = |(stack, function, count): &(StackId, String, u64)| {
                    let factor = factor(function);
                    let more = (0..*count).filter(|_| random.random_bool(factor.fract())).count();
                    let count = count * factor as u64 + more as u64;
                    Sample::new(*stack, count, (count * PERIOD_NANOS).into())
                };
                let start = began + INTERVAL * interval as i32;
                let slice = Slice {
                    series: Series { profile_type: ProfileType::cpu(), labels: Labels::new() },
                    start,
                    end: start + INTERVAL,
                    period: PERIOD_NANOS,
                    completeness: Completeness::default(),
                    samples: rows.iter().map(sample).collect(),
                };
                adder.add(Cell { pod, interval }, &slice);
            }
        }
        side
    }
}
