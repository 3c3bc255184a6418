//! Waits and CPU counters with known totals, as agents send them.

use std::ops::Range;

use jiff::Timestamp;
use pilotlight_profile::waits::counters;
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, ProfileType, Sample, SampleLabels, Series, Slice,
};

pub(crate) const MILLI: u64 = 1_000_000;

type Labels<'a> = &'a [(&'a str, &'a str)];
/// A stack written `root;leaf`, its samples and milliseconds in each interval, and its labels.
pub(crate) type Row<'a> = (&'a str, u64, u64, Labels<'a>);

/// Adds a slice for each ten seconds of a range of Unix seconds, and gives those.
pub(crate) fn add_slices<'a>(
    block: &'a mut Block,
    (type_name, labels): (&str, Labels<'_>),
    seconds: Range<i64>,
    rows: &[Row<'_>],
) -> &'a mut [Slice] {
    let samples = Vec::from_iter(rows.iter().map(|&(stack, count, millis, labels)| Sample {
        labels: SampleLabels::of_pairs(labels.to_vec()),
        ..Sample::new(block.stacks.named(stack.split(';')), count, (millis * MILLI).into())
    }));
    let usual = [("namespace", "shop"), ("container", "app"), ("node", "n1"), ("source", "ebpf")];
    let labels = usual.iter().chain(labels).map(|&(name, value)| (name.into(), value.into()));
    let series = Series { profile_type: ProfileType::named(type_name), labels: labels.collect() };
    let first = block.slices.len();
    block.slices.extend(seconds.step_by(10).map(|start| Slice {
        series: series.clone(),
        start: Timestamp::from_second(start).unwrap(),
        end: Timestamp::from_second(start + 10).unwrap(),
        period: if type_name == "cpu" { 10 * MILLI } else { 0 },
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples: samples.clone(),
    }));
    &mut block.slices[first..]
}

/// Two pods of `held`, each with a limit of 0.2 cores and with 0.76 threads that wait, beside 4 idle
/// ones. `free` has no limit, and the agent of `older` sends neither counters nor waits.
pub(crate) fn held_back(seconds: Range<i64>) -> Block {
    let mut block = Block::default();
    let pressure =
        |millis: u64| [(counters::PRESSURE_NANOS, millis), (counters::PRESSURE_SPAN_NANOS, 10_000)];
    let set = |slices: &mut [Slice], millis: &[(&str, u64)]| {
        for slice in slices {
            slice
                .counters
                .extend(millis.iter().map(|&(name, millis)| (name.into(), millis * MILLI)));
        }
    };
    let limited = [
        (counters::QUOTA_NANOS, 2000),
        (counters::LIMITED_NANOS, 10_000),
        (counters::PERIOD_NANOS, 8000),
        (counters::THROTTLED_PERIOD_NANOS, 4000),
        (counters::THROTTLED_NANOS, 1600),
    ];
    let running: [Row<'_>; 3] = [
        ("app;main;render", 60, 600, &[("throttled", "true")]),
        ("app;main;parse", 20, 200, &[("throttled", "true")]),
        ("app;main;parse", 70, 700, &[]),
    ];
    let waiting: [Row<'_>; 6] = [
        ("app;main;reserve", 30, 2900, &[("wait", "lock"), ("waits_in", "pthread_mutex_lock")]),
        ("app;main;reserve", 1, 100, &[("wait", "disk"), ("waits_in", "fsync")]),
        ("app;main;query", 20, 2000, &[("wait", "network"), ("waits_in", "recv")]),
        ("app;main;render", 16, 1600, &[("wait", "throttled")]),
        ("app;main;render", 8, 800, &[("wait", "runqueue"), ("neighbour", "batch/miner-0")]),
        ("app;main;parse", 2, 200, &[("wait", "runqueue"), ("neighbour", "[itself]")]),
    ];
    for pod in ["held-1", "held-2"] {
        let labels = [("workload", "held"), ("pod", pod), ("wait", "idle")];
        let slices = add_slices(&mut block, ("cpu", &labels[..2]), seconds.clone(), &running);
        set(slices, &[&limited[..], &pressure(3000)].concat());
        add_slices(&mut block, ("offcpu", &labels[..2]), seconds.clone(), &waiting);
        add_slices(
            &mut block,
            ("offcpu", &labels),
            seconds.clone(),
            &[("app;poll", 4, 40_000, &[])],
        );
    }
    let work: [Row<'_>; 1] = [("app;work", 100, 1000, &[])];
    let free = [("workload", "free"), ("pod", "free-1")];
    set(add_slices(&mut block, ("cpu", &free), seconds.clone(), &work), &pressure(100));
    let older = [("workload", "older"), ("pod", "older-1"), ("node", "n2")];
    add_slices(&mut block, ("cpu", &older), seconds, &work);
    block
}
