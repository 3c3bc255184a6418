//! Debug files that are given to a collector, and the stored frames that they name.

mod refusals;
mod running;
mod stored;

use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use pilotlight_profile::debug_files::CodeAddress;
use pilotlight_profile::{Block, Frame, FrameKind, Sample, StackId};
use pilotlight_rig::{Collector, output_of};
use serde_json::Value;
use tempfile::TempDir;

use crate::batches::{PERIOD, block_ending};

/// A directory with `full`, the stripped `app`, and `app.debug`.
struct Build(TempDir);

impl Build {
    fn new(flags: &str) -> Self {
        let build = Self(tempfile::tempdir().unwrap());
        let source = pilotlight_rig::workloads::sources().join("mostly_asleep.c");
        build.run(&format!(
            "gcc -O1 -g -Wl,--build-id {flags} -o full {source:?}
             objcopy --only-keep-debug full app.debug; strip -o app full"
        ));
        build
    }

    fn run(&self, script: &str) -> String {
        output_of(Command::new("sh").args(["-ec", script]).current_dir(&self.0)).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn id(&self) -> String {
        self.run("readelf -n app | sed -n 's/.*Build ID: //p'").trim().to_owned()
    }

    /// The addresses of a function, by `nm`.
    fn function(&self, name: &str) -> std::ops::Range<u64> {
        let row = self.run(&format!("nm -S full | grep ' {name}$'"));
        let mut numbers = row.split(' ').map(|text| u64::from_str_radix(text, 16).unwrap());
        let start = numbers.next().unwrap();
        start..start + numbers.next().unwrap()
    }

    /// What `addr2line` has at an address, as `function file:line`, the outermost first.
    fn witness(&self, address: u64) -> Vec<String> {
        let text = self.run(&format!("addr2line -f -i -e full {address:#x}"));
        let lines = Vec::from_iter(text.lines().map(|line| line.split(" (").next().unwrap()));
        lines.chunks(2).rev().map(|pair| pair.join(" ")).collect()
    }

    /// A sample in the middle of `hash_rows`, as an agent stores it.
    fn block(&self, end: Timestamp, workload: &str, count: u64) -> Block {
        let mut block = block_ending(end, &[("namespace", "shop"), ("workload", workload)], &[]);
        let code = self.function("hash_rows");
        let frame = Frame {
            function: &format!("[app+{:#x}]", code.start),
            module: "app",
            build_id: &self.id(),
            kind: FrameKind::Native,
            address: code.start.midpoint(code.end),
            start_line: CodeAddress::INSTRUCTION_MARK,
            ..Frame::default()
        };
        let stack = block.stacks.push_frame(StackId::ROOT, &frame);
        block.slices[0].samples.push(Sample::new(stack, count, (count * PERIOD).into()));
        block
    }
}

/// Whether it succeeded, and what it said.
fn upload(collector: &Collector, paths: &[impl AsRef<Path>]) -> (bool, String) {
    let mut command = collector.client(&["symbols", "upload"]);
    let output = command.args(paths.iter().map(AsRef::as_ref)).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

fn assert_stored(collector: &Collector, path: PathBuf) {
    let (succeeded, said) = upload(collector, &[path]);
    assert!(succeeded && said.starts_with("stored"), "{said}");
}

fn json(collector: &Collector, arguments: &[&str]) -> Value {
    let printed = output_of(collector.client(arguments).args(["--format", "json"])).unwrap();
    serde_json::from_str(&printed).unwrap()
}

fn download(collector: &Collector, selector: &str) -> Block {
    let mut query = collector.client(&["query", selector, "--from", "30d", "--format", "pprof"]);
    let output = query.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    pilotlight_profile::read::pprof(&output.stdout).unwrap()
}

/// A stack's frames, the outermost first.
fn frames(block: &Block, stack: StackId) -> Vec<Frame<'_>> {
    let mut frames = Vec::from_iter(block.stacks.walk(stack).map(|id| block.stacks.get(id)));
    frames.reverse();
    frames
}

/// As [`Build::witness`] writes it.
fn spelled(frame: &Frame<'_>) -> String {
    format!("{} {}:{}", frame.function, frame.file, frame.line)
}

/// The one stack that a workload has.
fn only_stack(collector: &Collector, workload: &str) -> Vec<String> {
    let block = download(collector, &format!("cpu{{workload={workload:?}}}"));
    let [sample] = &block.slices[0].samples[..] else { panic!("{block:?}") };
    frames(&block, sample.stack).iter().map(spelled).collect()
}
