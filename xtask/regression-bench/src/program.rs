//! One program's recorded runs, and the two sides of a rollout that are drawn from them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{
    Completeness, ContainerCounters, Labels, ProfileType, Sample, Series, Slice, StackId, Stacks,
};
use pilotlight_report::diff::{self, Cell, Judgement, Side, Standard};
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};

const PODS: usize = 3;
/// A function that is made slower has at least this share of its own.
const LEAST_SHARE: f64 = 0.005;
const PERIOD_NANOS: u64 = 1_000_000_000 / 99;
pub(crate) const INTERVAL: SignedDuration = SignedDuration::from_secs(20);

/// Each stack, the function that it ends in, and its samples.
type Interval = Vec<(StackId, String, u64)>;

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) name: String,
    pub(crate) stacks: Stacks,
    runs: Vec<Vec<Interval>>,
    /// The share that each function has of its own, over all runs.
    shares: BTreeMap<String, f64>,
}

/// The samples of each pod of a side, in each interval.
pub(crate) type Pods = Vec<Vec<Vec<Sample>>>;

/// How the requests come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    /// At the same rate, so a slowdown adds to what a pod costs.
    Fixed,
    /// Each after the last one's answer, so a pod costs the same and gets less done.
    ClosedLoop,
}

/// A function's own code costs as much more as makes its share grow by `points`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub(crate) points: u8,
    pub(crate) load: Load,
}

/// The two sides of a rollout.
#[derive(Debug)]
pub(crate) struct Sides {
    pub(crate) base: Pods,
    pub(crate) new: Pods,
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
            let text = fs::read_to_string(path)?;
            text.lines().map(|line| row(line).context("a line is not a stack")).collect()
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

    /// Runs for the base and for the new side. No run is on both.
    fn draw(&self, random: &mut impl Rng) -> [Vec<&Vec<Interval>>; 2] {
        let mut runs = Vec::from_iter(&self.runs);
        runs.shuffle(random);
        [runs[..PODS].to_vec(), runs[PODS..2 * PODS].to_vec()]
    }

    /// If the traffic `doubles`, each sample of the base is kept with a chance of a half.
    pub(crate) fn unchanged(&self, doubles: bool, random: &mut impl Rng) -> Sides {
        let [base, new] = self.draw(random);
        let kept = if doubles { 0.5 } else { 1.0 };
        Sides {
            base: base.iter().map(|run| scaled(run, |_| kept, random)).collect(),
            new: new.iter().map(|run| scaled(run, |_| 1.0, random)).collect(),
        }
    }

    /// The sides, and the function that is slower in the new one.
    pub(crate) fn slower(
        &self,
        slowdown: Slowdown,
        random: &mut impl Rng,
    ) -> Result<(Sides, &str)> {
        let [base, new] = self.draw(random);
        let growth = f64::from(slowdown.points) / 100.0;
        let mut functions = Vec::from_iter(self.shares.keys());
        functions.shuffle(random);
        let mut shares = functions.into_iter().map(|function| (function, share_of(function, &new)));
        let (function, share) = shares
            .find(|&(_, share)| share > 0.0 && share + growth < 1.0)
            .with_context(|| format!("no function of {} can grow by that much", self.name))?;
        let factor = match slowdown.load {
            Load::Fixed => 1.0 + growth / share / (1.0 - share - growth),
            Load::ClosedLoop => closed_loop_factor(function, &new, share + growth),
        };
        let base = base.iter().map(|run| scaled(run, |_| 1.0, random)).collect();
        let pod = |run: &&Vec<Interval>| {
            let throughput = match slowdown.load {
                Load::Fixed => 1.0,
                Load::ClosedLoop => 1.0 / (1.0 + (factor - 1.0) * share_of(function, &[run])),
            };
            scaled(run, |leaf| throughput * if leaf == function { factor } else { 1.0 }, random)
        };
        Ok((Sides { base, new: new.iter().map(pod).collect() }, function))
    }

    /// Judges the sides as the collector does at one look.
    pub(crate) fn judge(&self, sides: &Sides, before_and_after: bool) -> Judgement {
        let later = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(before_and_after.into());
        let base = self.side(&sides.base, Timestamp::UNIX_EPOCH);
        diff::judge(&base, &self.side(&sides.new, later), &Standard::ROLLOUT)
    }

    fn side(&self, pods: &Pods, began: Timestamp) -> Side {
        let mut side = Side::new(ProfileType::cpu());
        let mut adder = side.adder(&self.stacks);
        for (intervals, pod) in pods.iter().zip(0..) {
            for (samples, interval) in intervals.iter().zip(0..) {
                let start = began + INTERVAL * interval as i32;
                adder.add(Cell { pod, interval }, &slice(Labels::new(), start, samples.clone()));
            }
        }
        side
    }
}

/// The share of the runs' samples that are in the function's own code.
fn share_of(function: &str, runs: &[&Vec<Interval>]) -> f64 {
    let rows = || runs.iter().copied().flatten().flatten();
    let own: u64 = rows().filter(|row| row.1 == function).map(|row| row.2).sum();
    own as f64 / rows().map(|row| row.2).sum::<u64>() as f64
}

/// What makes the function's share of the runs `wanted`, if each run keeps its number of samples.
fn closed_loop_factor(function: &str, runs: &[&Vec<Interval>], wanted: f64) -> f64 {
    let size = |run: &[Interval]| run.iter().flatten().map(|row| row.2).sum::<u64>() as f64;
    let pods = Vec::from_iter(runs.iter().map(|run| (size(run), share_of(function, &[run]))));
    let all: f64 = pods.iter().map(|(size, _)| size).sum();
    let mut range = 1.0..1e6;
    for _ in 0..50 {
        let factor = f64::midpoint(range.start, range.end);
        let slowed =
            |&(size, share): &(f64, f64)| size * share * factor / (1.0 + (factor - 1.0) * share);
        if pods.iter().map(slowed).sum::<f64>() / all < wanted {
            range.start = factor;
        } else {
            range.end = factor;
        }
    }
    range.end
}

/// Each sample stands for `factor` of its function, on average.
fn scaled(
    run: &[Interval],
    factor: impl Fn(&str) -> f64,
    random: &mut impl Rng,
) -> Vec<Vec<Sample>> {
    let mut sample = |(stack, function, count): &(StackId, String, u64)| {
        let factor = factor(function);
        let more = (0..*count).filter(|_| random.random_bool(factor.fract())).count();
        let count = count * factor as u64 + more as u64;
        (count > 0).then(|| Sample::new(*stack, count, (count * PERIOD_NANOS).into()))
    };
    run.iter().map(|rows| rows.iter().filter_map(&mut sample).collect()).collect()
}

/// One interval of a pod.
pub(crate) fn slice(labels: Labels, start: Timestamp, samples: Vec<Sample>) -> Slice {
    Slice {
        series: Series { profile_type: ProfileType::cpu(), labels },
        start,
        end: start + INTERVAL,
        period: PERIOD_NANOS,
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples,
    }
}
