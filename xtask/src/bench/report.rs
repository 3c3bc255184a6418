//! Turns measurements into Markdown, and judges them against the targets.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;

use super::load::Native;
use super::meter::{Cost, Footprint};

/// One profiler's cost, before the window and in it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) start: Cost,
    pub(super) window: Cost,
}

impl Row {
    fn peak(&self) -> Footprint {
        self.start.peak.max(self.window.peak)
    }
}

/// How complete a profile is.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Stacks {
    samples: u64,
    distinct: u64,
    whole: u64,
    frames: u64,
    named: u64,
}

impl Stacks {
    /// Counts folded text, leaving out each stack's root, which is its process's name.
    pub(super) fn count(folded: &str) -> Option<Self> {
        let mut all = Self::default();
        for line in folded.lines() {
            let (stack, count) = line.rsplit_once(' ')?;
            let count: u64 = count.parse().ok()?;
            let frames = || stack.split(';').skip(1).filter(|frame| *frame != "[truncated]");
            all.samples += count;
            all.distinct += 1;
            all.whole += count * u64::from(!stack.contains("[truncated]"));
            all.frames += count * frames().count() as u64;
            all.named += count * frames().filter(|frame| !frame.starts_with('[')).count() as u64;
        }
        (all.samples > 0).then_some(all)
    }

    pub(super) fn sentence(&self) -> String {
        let percent = |part: u64, of: u64| 100.0 * part as f64 / of.max(1) as f64;
        format!(
            "The agent took {} samples in all: {:.1}% of stacks whole, {:.1}% of frames named, and \
             {:.1}% the first of their stack.",
            self.samples,
            percent(self.whole, self.samples),
            percent(self.named, self.frames),
            percent(self.distinct, self.samples),
        )
    }
}

#[derive(Debug)]
pub(super) struct Measured {
    pub(super) load: Native,
    pub(super) window: Duration,
    pub(super) cold_start: Duration,
    /// The containers' CPU time in the window.
    pub(super) profiled: Duration,
    pub(super) agent: Row,
    pub(super) floor: Row,
    pub(super) bcc: Row,
    pub(super) perf: Row,
    pub(super) dwarf: Row,
    /// `perf script` on what `dwarf` recorded.
    pub(super) script: Cost,
    pub(super) stacks: Stacks,
}

impl Measured {
    pub(super) fn markdown(&self) -> String {
        let floor = self.floor.window;
        let lines = [
            format!("### {:?}\n", self.load),
            format!(
                "The containers used {:.1} CPU seconds in a window of {} s.\n",
                self.profiled.as_secs_f64(),
                self.window.as_secs()
            ),
            "| profiler | process s | eBPF s | share of CPU profiled | eBPF µs a sample \
             | peak RSS + maps, MiB | start-up CPU s |\n|---|--:|--:|--:|--:|--:|--:|"
                .to_owned(),
            self.row("Pilotlight", &self.agent),
            self.row("`profile-bpfcc`", &self.bcc),
            self.row("`perf record -g`", &self.perf),
            self.row("`perf record --call-graph dwarf`", &self.dwarf),
            self.row("the same with `perf script --no-inline`", &self.dwarf_with_script()),
            format!(
                "| an empty eBPF program | | {:.4} | {:.4}% | {:.2} | | |\n",
                floor.ebpf.as_secs_f64(),
                self.share(floor.ebpf),
                floor.micros_a_sample()
            ),
            format!(
                "The agent's start-up is its first {} s, with a peak of {:.1} MiB; in the window its \
                 peak was {:.1} MiB, and its working set {:.1} MiB. {}\n",
                self.cold_start.as_secs(),
                mib(self.agent.start.peak.total()),
                mib(self.agent.window.peak.total()),
                mib(self.agent.window.working_set_bytes),
                self.stacks.sentence()
            ),
            verdicts(&self.targets()),
        ];
        lines.into_iter().map(|line| line + "\n").collect()
    }

    fn row(&self, name: &str, row: &Row) -> String {
        let cost = row.window;
        let peak = row.peak();
        let if_ebpf = |cell: String| if cost.ticks > 0 { cell } else { String::new() };
        let ebpf = if_ebpf(format!("{:.3}", cost.ebpf.as_secs_f64()));
        let micros = if_ebpf(format!("{:.1}", cost.micros_a_sample()));
        format!(
            "| {name} | {:.3} | {ebpf} | {:.3}% | {micros} | {:.1} + {:.1} | {:.2} |",
            cost.process.as_secs_f64(),
            self.share(cost.cpu()),
            mib(peak.anonymous_bytes),
            mib(peak.map_bytes),
            row.start.cpu().as_secs_f64()
        )
    }

    fn dwarf_with_script(&self) -> Row {
        let mut row = self.dwarf;
        row.window.process += self.script.process;
        row.window.peak = row.window.peak.max(self.script.peak);
        row
    }

    fn targets(&self) -> Vec<Target> {
        let (percent, mebibytes) = match self.load {
            Native::Steady => (0.14, 32.0),
            // What `steady` may cost, and what waits may add.
            Native::Server => (0.14 + 0.1, 32.0 + 16.0),
            Native::Containers => (0.18, 32.0),
            Native::Builds => (0.35, 48.0),
        };
        let agent = self.agent.window;
        let mut targets = vec![
            Target::new("CPU, % of that profiled", percent, self.share(agent.cpu())),
            Target::new("working set, MiB", mebibytes, mib(agent.working_set_bytes)),
        ];
        if self.load != Native::Containers {
            let ratio = agent.cpu().div_duration_f64(self.dwarf_with_script().window.cpu());
            let name = "CPU, times that of perf with DWARF and `perf script`";
            targets.push(Target::new(name, 1.0 / 3.0, ratio));
        }
        if self.load == Native::Steady {
            let ratio = agent.micros_a_sample() / self.bcc.window.micros_a_sample();
            targets.push(Target::new("eBPF time a sample, times bcc's", 1.1, ratio));
        }
        targets
    }

    fn share(&self, time: Duration) -> f64 {
        100.0 * time.div_duration_f64(self.profiled)
    }
}

/// A figure, and the most that it is meant to be.
pub(super) struct Target {
    name: &'static str,
    limit: f64,
    measured: f64,
}

impl Target {
    pub(super) fn new(name: &'static str, limit: f64, measured: f64) -> Self {
        Self { name, limit, measured }
    }
}

pub(super) fn verdicts(targets: &[Target]) -> String {
    let rows = targets.iter().map(|Target { name, limit, measured }| {
        let verdict = if measured <= limit { "pass" } else { "miss" };
        format!("| {name} | {limit:.2} | {measured:.3} | {verdict} |\n")
    });
    rows.fold("| target | at most | measured | |\n|---|--:|--:|---|\n".to_owned(), |table, row| {
        table + &row
    })
}

pub(super) fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// The hardware and kernel that the figures are for.
pub(super) fn machine(frequency: &str) -> Result<String> {
    let about = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = about.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(format!(
        "{} cores of {}, Linux {}, sampling at {frequency} Hz.\n",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        rustix::system::uname().release().to_string_lossy()
    ))
}

pub(super) fn print(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shares are weighted by samples, and neither the process nor the cut's marker is a frame.
    #[test]
    fn folded_text_is_counted_by_sample() {
        let stacks = Stacks::count("web;main;f(int, int) 3\nweb;[truncated];[libc.so+0x1];g 1\n");
        assert_eq!(stacks, Some(Stacks { samples: 4, distinct: 2, whole: 3, frames: 8, named: 7 }));
        assert_eq!(Stacks::count(""), None);
    }
}
