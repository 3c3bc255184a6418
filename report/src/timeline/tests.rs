//! Patches, views and traces of made-up timelines.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::timeline::{Event, Thread, Timeline};
use pilotlight_profile::waits::Wait;
use serde_json::{Value, json};

use super::*;

const MILLI: u64 = 1_000_000;

fn timeline(seconds: u64, threads: u32) -> Timeline {
    let thread = |id| Thread { id, process: "web".into(), name: format!("worker-{id}") };
    let start = Timestamp::constant(1_700_000_000, 0);
    let end = start + Duration::from_secs(seconds);
    Timeline { start, end, threads: (0..threads).map(thread).collect(), ..Timeline::default() }
}

fn add(timeline: &mut Timeline, thread: u32, millis: Range<u64>, stack: &str, wait: Option<Wait>) {
    let length_nanos = (millis.end - millis.start) * MILLI;
    timeline.events.push(Event {
        start_nanos: millis.start * MILLI,
        length_nanos,
        value_nanos: length_nanos,
        thread,
        stack: timeline.stacks.named(stack.split(';')),
        wait,
    });
}

/// Threads that run 500 functions at random. The first runs `spike` for 300 ms every 20 s.
fn busy(threads: u32) -> Timeline {
    let mut timeline = timeline(60, threads);
    let mut random = 1u64;
    for millis in (0..60_000).step_by(10) {
        for thread in 0..threads {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let leaf = (random >> 33) % 500;
            let spikes = thread == 0 && (5000..5300).contains(&(millis % 20_000));
            let stack = format!("main;{};f{leaf}", if spikes { "spike" } else { "serve" });
            add(&mut timeline, thread, millis..millis + 10, &stack, None);
        }
    }
    timeline
}

/// The milliseconds of a patch in all, and under one function.
fn millis_in(timeline: &Timeline, patch: &Patch, function: &str) -> [u64; 2] {
    let block = patch.cut(timeline.clone());
    let passes = |stack| block.stacks.walk(stack).any(|it| block.stacks.get(it).name() == function);
    let under = block.slices[0].samples.iter().filter(|sample| passes(sample.stack));
    [block.slices[0].total(), under.map(|sample| sample.value).sum()].map(|it| it as u64 / MILLI)
}

fn patch(millis: Range<u64>, activity: Activity, only_new: bool) -> Patch {
    Patch { nanos: millis.start * MILLI..millis.end * MILLI, activity, only_new }
}

/// A spike is all that is new in its patch, however many threads go on as usual, and chance is not new.
#[test]
fn spike_is_what_is_new_in_its_patch() {
    for threads in [1, 16] {
        let busy = busy(threads);
        let of = |millis, new| millis_in(&busy, &patch(millis, Activity::Running, new), "spike");
        assert_eq!(of(25_000..25_300, false), [300 * u64::from(threads), 300]);
        for around in [25_000..25_300, 24_500..26_000] {
            let [new, spike] = of(around, true);
            assert!(spike >= 270 && spike * 10 >= new * 9, "{spike} of {new} ms");
        }
        assert_eq!(of(30_000..30_300, true), [0, 0]);
    }
}

/// Where only one callee of a new function has enough samples to prove it, the others are new too.
#[test]
fn callees_of_a_new_function_go_together() {
    let mut timeline = timeline(10, 1);
    for millis in (0..10_000).step_by(10) {
        let stack = match millis {
            0..200 => "main;spike;sort",
            200..220 => "main;spike;copy",
            _ => "main;serve",
        };
        add(&mut timeline, 0, millis..millis + 10, stack, None);
    }
    assert_eq!(millis_in(&timeline, &patch(0..1000, Activity::Running, true), "copy"), [220, 20]);
}

/// A burst of common work is new by itself, and gives way to a spike beside it.
#[test]
fn burst_gives_way_to_a_spike() {
    let mut timeline = timeline(60, 2);
    for millis in (0..60_000).step_by(10) {
        let stack = if millis % 2000 < 300 { "main;common" } else { "main;serve" };
        add(&mut timeline, 0, millis..millis + 10, stack, None);
        let stack = if millis < 300 { "main;spike" } else { "main;serve" };
        add(&mut timeline, 1, millis..millis + 10, stack, None);
    }
    let of = |millis| millis_in(&timeline, &patch(millis, Activity::Running, true), "common");
    assert_eq!(of(0..300), [300, 0]);
    assert_eq!(of(2000..2300), [256, 256]);
}

/// Each activity has its own events, which count by their weight and by their part in the patch.
#[test]
fn patch_has_the_parts_of_its_events() {
    let mut timeline = timeline(2, 3);
    add(&mut timeline, 0, 0..2000, "main;accept", Some(Wait::Idle));
    add(&mut timeline, 1, 900..1100, "main;pay", Some(Wait::Lock));
    timeline.events[1].value_nanos *= 3;
    add(&mut timeline, 2, 1200..1210, "main;pay", None);
    let of = |activity| millis_in(&timeline, &patch(1000..9000, activity, false), "pay");
    assert_eq!(of(Activity::Running), [10, 10]);
    assert_eq!(of(Activity::Waiting { idle: false }), [300, 300]);
    assert_eq!(of(Activity::Waiting { idle: true }), [1300, 300]);
    assert_eq!(of(Activity::WaitingFor(Wait::Idle)), [1000, 0]);
    assert_eq!(of(Activity::Any), [1310, 310]);
}

/// A view over its limit keeps its total and each thread's share, and says that it is thinned.
#[test]
fn large_view_is_thinned() {
    let view = json!(TimelineView::within(&busy(2), 3000));
    let sum = |column: &str| -> u64 {
        view["events"][column].as_array().unwrap().iter().flat_map(Value::as_u64).sum()
    };
    assert_eq!((view["thinning"].as_u64(), sum("value_micros")), (Some(4), 120_000_000));
    assert!((1400..1600).contains(&sum("thread")), "{}", sum("thread"));
}

/// Slices nest, neighbours share their callers, a gap stays one, and a large trace loses callers.
#[test]
fn trace_nests_stacks_under_states() {
    let mut timeline = timeline(1, 1);
    add(&mut timeline, 0, 0..10, "main;parse", None);
    add(&mut timeline, 0, 11..21, "main;render;\"odd\"", None);
    add(&mut timeline, 0, 15..40, "main", Some(Wait::Lock));
    add(&mut timeline, 0, 50..60, "main", Some(Wait::Lock));
    let slices = |max_bytes| {
        let mut file = Vec::new();
        trace::write_within(&timeline, max_bytes, &mut file).unwrap();
        let trace: Value = serde_json::from_slice(&file).unwrap();
        let rows = trace["traceEvents"].as_array().unwrap();
        assert_eq!([&rows[0]["args"]["name"], &rows[1]["args"]["name"]], ["web", "worker-0"]);
        let text = |row: &Value| {
            let [start, length] = ["ts", "dur"].map(|field| row[field].as_u64().unwrap() / 1000);
            format!("{} {start}+{length}", row["name"].as_str().unwrap())
        };
        Vec::from_iter(rows[2..].iter().map(text)).join(", ")
    };
    assert_eq!(
        slices(usize::MAX),
        "running 0+15, main 0+15, parse 0+11, render 11+4, \"odd\" 11+4, \
         lock 15+25, main 15+25, lock 50+10, main 50+10"
    );
    assert_eq!(slices(400), "running 0+15, lock 15+25, lock 50+10");
}
