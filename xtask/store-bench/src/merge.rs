//! Merges the same profiles with `go tool pprof` and with the collector.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use pilotlight_profile::{Block, Profile, ProfileType, read};
use pilotlight_report::{Format, Page};
use pilotlight_rig::output_of;

use crate::batch::PERIOD;
use crate::fleet::{Fleet, LARGE};
use crate::history::{Detail, HOUR, MINUTE};
use crate::subject::Subject;
use crate::{in_parallel, quantile};

/// With all 150, pprof would take many minutes.
const PODS: usize = 10;

/// One slice as a file, at gzip's default level.
pub(crate) fn pprof_file(block: &Block, slice: usize) -> Result<Vec<u8>> {
    let mut profile = Profile::new(ProfileType::cpu());
    profile.merge(block, |it| std::ptr::eq(it, &block.slices[slice]));
    let (mut quick, mut plain) = (Vec::new(), Vec::new());
    pilotlight_report::write(&profile, Format::Pprof, &Page::default(), &mut quick)?;
    GzDecoder::new(&*quick).read_to_end(&mut plain)?;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&plain)?;
    Ok(gzip.finish()?)
}

pub(crate) fn run(binary: &Path, fleet: &Fleet) -> Result<()> {
    let (detail, directory) = (Detail::draw(fleet, [LARGE, 0], PODS, 60)?, tempfile::tempdir()?);
    let files = in_parallel(detail.minutes.len(), |minute| {
        let block = Detail::minute(fleet, [LARGE, 0], PODS, minute);
        let write = |slice| {
            let name = format!("{minute}-{slice}.pb.gz");
            fs::write(directory.path().join(&name), pprof_file(&block, slice)?)?;
            Ok(name)
        };
        (0..block.slices.len()).map(write).collect::<Result<Vec<_>>>()
    })?
    .concat();
    let mut subject = Subject::start(binary)?;
    let end = Timestamp::now().as_second() / MINUTE * MINUTE;
    detail.load(&subject, end - HOUR - MINUTE)?;
    subject.settle()?;

    let pprof = |files: &[String]| {
        let mut go = Command::new("go");
        go.args(["tool", "pprof", "-proto", "-symbolize=none", "-output=merged"]).args(files);
        let started = Instant::now();
        output_of(go.current_dir(&directory)).map(|_| started.elapsed())
    };
    // The first run may have to build the tool.
    pprof(&files[..1])?;
    let theirs = pprof(&files)?;
    let check = |file: &[u8]| {
        let block = read::pprof(file)?;
        let cpu = block.slices.iter().filter(|slice| slice.series.profile_type.name == "cpu");
        let total: u128 = cpu.map(|slice| slice.total()).sum();
        ensure!(total == (detail.samples() * PERIOD).into(), "a merge has the wrong total");
        Ok(())
    };
    check(&fs::read(directory.path().join("merged"))?)?;
    println!("\n## Merging an hour of {PODS} pods: {} profiles\n", files.len());
    println!("| by | time | times faster |\n|---|--:|--:|");
    println!("| `go tool pprof`, to a pprof file | {theirs:.2?} | |");
    let (from, to) = ((end - HOUR - 2 * MINUTE).to_string(), end.to_string());
    let range = [("query", "cpu"), ("from", &from), ("to", &to), ("format", "pprof")];
    for (name, route, parameters) in
        [("a pprof file", "profile", &range[..]), ("a flame graph", "flamegraph", &range[..3])]
    {
        let mut times = Vec::new();
        for _ in 0..5 {
            subject.restart()?;
            let answer = subject.ask(route, parameters)?;
            if route == "profile" {
                check(&answer.body)?;
            }
            times.push(answer.time);
        }
        let ours = quantile(&mut times, 0.5);
        let ratio = theirs.div_duration_f64(ours);
        println!("| a fresh collector, to {name} | {ours:.0?} | {ratio:.0} |");
    }
    Ok(())
}
