//! The web page on very large profiles. `collector/ui/e2e/bench.spec.ts` does the timing.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use pilotlight_rig::{Collector, output_of};
use xshell::{Shell, cmd};

use super::report;
use crate::install;

const STACKS: u32 = 200_000;
const DEPTH: usize = 10_000;

pub(super) fn run(sh: &Shell, binary: &Path) -> Result<()> {
    install::packages(sh, &[&[install::CHROMIUM]])?;
    install::tool(sh, &install::NODE)?;
    install::ui_dependencies(sh)?;
    let (collector, directory) = (Collector::start(binary)?, tempfile::tempdir()?);
    for (name, folded) in [("wide", wide()?), ("deep", deep())] {
        let file = directory.path().join(format!("{name}.folded"));
        sh.write_file(&file, folded)?;
        let label = format!("workload={name}");
        output_of(collector.client(&["import", "--label", &label, "--at", "1m"]).arg(file))?;
    }

    let output = directory.path().join("figures.md");
    let _in_ui = sh.push_dir("collector/ui");
    let playwright = cmd!(sh, "npm run e2e -- --project bench").ignore_status();
    let playwright = playwright.env("PILOTLIGHT_COLLECTOR", collector.url());
    eprintln!("{}", playwright.env("BENCH_OUTPUT", &output).read()?);
    report::print(&sh.read_file(output)?)
}

/// A tree that branches four ways at each of nine levels, with three more frames to each stack:
/// about 870,000 nodes of 5,000 functions. A few stacks are hot, and most are rare.
fn wide() -> Result<String> {
    let mut text = String::new();
    for stack in 0..STACKS {
        text += "server;main";
        for level in 0..12u32 {
            let prefix = stack >> (2 * 8u32.saturating_sub(level));
            let function = (prefix * 7 + level * 401) % 5000;
            write!(text, ";example.com/shop/pkg{}.handle{function}", function % 40)?;
        }
        writeln!(text, " {}", 1 + 2000 / (1 + stack * 7919 % 10_007))?;
    }
    Ok(text)
}

/// With a sample at every hundredth level.
fn deep() -> String {
    let stack = |depth: usize| format!("server;{}leaf 1\n", "descend;".repeat(depth - 2));
    (1..=DEPTH / 100).map(|step| stack(100 * step)).collect()
}
