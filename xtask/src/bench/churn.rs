//! Whether the agent's memory, maps and descriptors level off while binaries come and go.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Collector, Containerd, output_of};
use tempfile::TempDir;

use super::agent::{stacks, start_agent};
use super::meter::Meter;
use super::report::{self, mib};

const LIFE: Duration = Duration::from_millis(30);
const STEPS: u32 = 10;
const SETTLING_STEP: Duration = Duration::from_secs(20);
/// The template's build ID, which is the text "pilotlight-churn".
const BUILD_ID: &str = "-Wl,--build-id=0x70696c6f746c696768742d636875726e";

pub(super) fn run(binary: &Path, binaries: u32) -> Result<()> {
    let template = compile_c("fixed", "fixed.c", &["-O2", "-fomit-frame-pointer", BUILD_ID])?;
    let thousand_rounds: f64 = output_of(Command::new(&template).arg("1000"))?.trim().parse()?;
    let rounds = (1000.0 * LIFE.as_secs_f64() / thousand_rounds).ceil();
    let (node, collector) = (Containerd::start()?, Collector::start(binary)?);
    let staging = TempDir::with_prefix("pilotlight-churn-")?;
    let spec = node.container("churn").file(&template).mount(staging.path());
    let container = spec.run("sleep", &["86400"])?;
    let mut meter = Meter::new()?;
    let mut agent = start_agent(binary, &mut meter, &node, &collector, &[])?;

    report::print(&report::machine("99")?)?;
    report::print(
        "| binaries run | anonymous RSS, MiB | eBPF maps, MiB | mappings | descriptors |\n\
         |---|--:|--:|--:|--:|",
    )?;
    print_row("0", &mut meter)?;
    let script = format!(
        r#"set -e; cd /tmp; for file in "$0"/*; do
            name=${{file##*/}}; cp "$file" .; "./$name" {rounds} >/dev/null; rm "$name"; done"#
    );
    let template = fs::read(template)?;
    for step in 0..STEPS {
        let numbers = binaries * step / STEPS..binaries * (step + 1) / STEPS;
        let batch = TempDir::new_in(&staging)?;
        for number in numbers.clone() {
            let path = batch.path().join(format!("churn-{number}"));
            fs::write(&path, variant(&template, number)?)?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
        }
        output_of(container.exec("sh").args(["-c", &script]).arg(batch.path()))?;
        print_row(&numbers.end.to_string(), &mut meter)?;
    }
    for step in 1..=3 {
        std::thread::sleep(SETTLING_STEP);
        print_row(&format!("{binaries}, {} s later", step * SETTLING_STEP.as_secs()), &mut meter)?;
    }
    ensure!(agent.terminate()?.success(), "the agent failed: {}", agent.stderr());
    report::print(&format!("\n{}", stacks(&collector)?.sentence()))
}

/// A copy with a build ID of its own, and its own name for its hottest function.
fn variant(template: &[u8], number: u32) -> Result<Vec<u8>> {
    let mut bytes = template.to_vec();
    let changes =
        [("pilotlight-churn", format!("{number:016}")), ("compare\0", format!("f{number:06}\0"))];
    for (old, new) in changes {
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes());
        let at = at.with_context(|| format!("the template holds no {old:?}"))?;
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    Ok(bytes)
}

fn print_row(name: &str, meter: &mut Meter) -> Result<()> {
    let footprint = meter.footprint()?;
    let pids = meter.cgroup.pids()?.into_iter();
    let maps = pids.filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/maps")).ok());
    report::print(&format!(
        "| {name} | {:.1} | {:.1} | {} | {} |",
        mib(footprint.anonymous_bytes),
        mib(footprint.map_bytes),
        maps.map(|text| text.lines().count()).sum::<usize>(),
        meter.proc_entries("fd")?.len()
    ))
}
