//! A CPU profile as `go build -pgo` wants it.
//!
//! The compiler weighs a call by the last two frames of each sample, and finds it by its distance from
//! the caller's first line. So only Go's frames stay: under a kernel's or C's, the call would be lost.

use std::collections::BTreeSet;
use std::io::{self, Write};

use pilotlight_profile::{Block, FrameKind, Profile, ProfileType, Sample, StackId, Stacks};

/// What stands for one sample in a profile that has times and no counts.
const NANOS_PER_COUNT: u128 = 1000;

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let measured = profile.profile_type();
    if *measured != ProfileType::cpu() {
        return Err(unfit(&format!("pgo is made of cpu, not of {}", measured.name)));
    }
    let from = profile.stacks();
    let mut stacks = Stacks::default();
    let mut copies = vec![StackId::ROOT];
    for &(parent, leaf) in &from.nodes {
        let (caller, frame) = (copies[parent.0 as usize], from.get(leaf));
        // A pprof file does not say which language a frame is in.
        let is_go =
            matches!(frame.kind, FrameKind::Go | FrameKind::Unknown) && frame.start_line > 0;
        copies.push(if is_go { stacks.push_frame(caller, &frame) } else { caller });
    }
    // The compiler reads the counts, and not the times.
    let has_counts = profile.samples().all(|sample| sample.count > 0);
    let samples = profile.samples().map(|sample| {
        let Sample { stack, value, .. } = sample;
        let from_time = u64::try_from(value.div_ceil(NANOS_PER_COUNT)).unwrap_or(u64::MAX);
        Sample::new(
            copies[stack.0 as usize],
            if has_counts { profile.ticks_of(&sample) } else { from_time },
            value,
        )
    });
    let samples: Vec<_> = samples.filter(|sample| sample.stack != StackId::ROOT).collect();
    if samples.is_empty() {
        return Err(unfit(
            "there are no Go frames with their functions' first lines \
             (select a program that Go 1.20 or later built)",
        ));
    }
    let program = |sample: &Sample| {
        let module = stacks.get(stacks.walk(sample.stack).last()?).module;
        module.rsplit('/').next().filter(|name| !name.is_empty())
    };
    let programs: BTreeSet<&str> = samples.iter().filter_map(program).collect();
    if let [first, second, ..] = Vec::from_iter(programs)[..] {
        return Err(unfit(&format!(
            "pgo is made for one program, and this has {first:?} and {second:?} \
             (select one container)"
        )));
    }
    let slices = vec![profile.slice_of(samples)];
    super::pprof::write(&Profile::from_blocks(measured.clone(), [&Block { stacks, slices }]), out)
}

fn unfit(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
