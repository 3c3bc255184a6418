//! The habits of particular tools, each against values that can be read off its file.

use pilotlight_profile::ProfileType;
use pilotlight_proto::pprof::{Function, Line, Location, ValueType};
use pilotlight_report::Format;

use crate::{SMALL, any, changed, refusal, stacks_in, written};

/// The type and the total of a file that is read as `wanted`, at 100 Hz.
fn total_as(bytes: impl AsRef<[u8]>, wanted: &str) -> (String, u128) {
    let mut contents = any(bytes.as_ref(), SMALL).unwrap();
    contents.keep_only(wanted, 10_000_000).unwrap();
    let profile = contents.into_profile();
    (profile.profile_type().name.clone(), profile.samples().map(|sample| sample.value).sum())
}

#[test]
fn a_java_method_is_one_function_in_every_tier() {
    let text = "main_[0];price_[0] 20\nmain_[0];price_[1] 20\nmain_[0];price_[j] 20\n\
                main_[j];price_[i] 10\nmain_[j];log_[j] 30\n";
    let folded = written(&any(text.as_bytes(), SMALL).unwrap().into_profile(), Format::Folded);
    assert_eq!(String::from_utf8(folded).unwrap(), "main;log 30\nmain;price 70\n");
}

#[test]
fn fractions_of_samples_count() {
    assert_eq!(total_as("a;b 2.5\na;c 0.25\na 1.0", "cpu").1, 37_500_000);
    let (stacks, notes) = stacks_in("a;b 2.5");
    assert_eq!(stacks, ["b<a=3"]);
    assert!(notes[0].contains("rounded"));
}

#[test]
fn a_log_is_not_a_profile() {
    assert!(refusal("12:00:01 INFO listening on port 8080").contains("like a log"));
    assert_eq!(stacks_in("operator new(unsigned long, void *) 5").0.len(), 1);
    assert_eq!(stacks_in("{main};run 5").0, ["run<{main}=5"]);
}

#[test]
fn perf_script_gives_all_samples_and_no_bookkeeping() {
    let text = "app 7 0.0: PERF_RECORD_MMAP2 7/7: [0x1000(0x2000) @ 0 08:01 9 0]: r-xp /app\n\
                app 7 0.0: PERF_RECORD_COMM: app:7/7\n\
                app 7 [001] U 1.0: 1 cpu_atom/cycles/P:\n\t1f small (/app)\n\n\
                PERF_RECORD_FINISHED_ROUND\n\
                app 7 K 2.0: 99 cpu_core/cycles/P:\n\t2f large (/app)\n";
    assert_eq!(any(text.as_bytes(), SMALL).unwrap().type_names(), ["cycles"]);
    assert_eq!(stacks_in(text), (vec!["small<app=1".into(), "large<app=99".into()], vec![]));
    assert!(refusal(text.lines().next().unwrap()).contains("no sample"));
}

#[test]
fn bpftrace_stacks_lose_their_offsets() {
    let text = "Attaching 1 probe...\n\n@[\n    spin+24\n    heavy+14\n]: 300\n";
    for saved in [text.to_owned(), text.replace('\n', "\r\n\r\n"), text.replace("    ", "")] {
        assert_eq!(stacks_in(saved), (vec!["spin<heavy=300".into()], vec![]));
    }
    assert_eq!(total_as(text, "cpu").1, 3_000_000_000);
    let (user, kernel) = ("\n  read+1\n  main+2\n", "\n  vfs_read+3\n  entry_SYSCALL_64+4\n");
    for key in [format!("{kernel}, {user}, app"), format!("app, {user}, {kernel}")] {
        let stacks = stacks_in(format!("@x[{key}]: 2")).0;
        assert_eq!(stacks, ["vfs_read<entry_SYSCALL_64<read<main<app=2"]);
    }
    assert!(stacks_in(format!("{text}@[\n  cut+1\n")).1[0].ends_with("lines 7, 8"));
    assert!(stacks_in(&text[..text.len() - 2]).1[0].contains("cut short"));
    assert!(refusal("Attaching 1 probe...\n^C\n").contains("from bpftrace"));
}

#[test]
fn bcc_stacks_take_their_type_from_the_first_line() {
    let stack = "\n    spin\n    --\n    main\n    -                my app (42)\n        100\n";
    assert_eq!(stacks_in(stack), (vec!["spin<main<my app=100".into()], vec![]));
    let profile = format!("Sampling at 50 Hertz of PID 42 by user + kernel stack.\n{stack}");
    assert_eq!(total_as(&profile, "cpu").1, 2_000_000_000);
    assert_eq!(stacks_in(profile.replace(" at ", "\u{a0}at  ")), stacks_in(&profile));
    assert!(refusal(profile.lines().next().unwrap()).contains("from bcc"));
    let offcputime = format!("Tracing off-CPU time (us) of all threads\n{stack}");
    assert_eq!(total_as(&offcputime, "offcpu").1, 100_000);
    assert!(refusal(profile + &offcputime).contains("two of bcc's tools"));
}

#[test]
fn cpuprofile_samples_last_until_the_next() {
    let text = r#"{"nodes":[
        {"id":1,"callFrame":{"functionName":"(root)","url":"","lineNumber":-1},"children":[2,4]},
        {"id":2,"callFrame":{"functionName":"","url":"file:///a/b.js","lineNumber":0,"columnNumber":6},"children":[3]},
        {"id":3,"callFrame":{"functionName":"heavy","url":"file:///a/b.js","lineNumber":4}},
        {"id":4,"callFrame":{"functionName":"(idle)","url":"","lineNumber":-1}}],
        "startTime":100,"endTime":120,"samples":[3,4,2],"timeDeltas":[0,4,-1]}"#;
    assert_eq!(
        stacks_in(text).0,
        ["(anonymous in b.js:1:7)=1000", "heavy<(anonymous in b.js:1:7)=3000"]
    );
    assert_eq!(total_as(text, "wall").1, 20_000);
    assert!(refusal(text.replace("[3]", "[1]")).contains("two callers"));
    assert!(refusal(text.replace("[3,4,2]", "[3,4,9]")).contains("no node"));
    assert!(refusal(&text[..200]).contains("cut short"));
    assert!(refusal(r#"{"name": 1}"#).contains("JSON with no"));
}

#[test]
fn speedscope_gives_samples_and_events() {
    let file = |profiles: &str| {
        let frames = r#"[{"name":"main"},{"name":"heavy","file":null,"line":null}]"#;
        format!("\u{feff}{{\"shared\":{{\"frames\":{frames}}},\"profiles\":[{profiles}]}}")
    };
    let sampled = r#"{"name":"a","unit":"seconds","samples":[[0,1],[0]],"weights":[3,0.5]}"#;
    let evented = r#"{"name":"b","unit":"microseconds","events":[{"type":"O","at":1,"frame":0},
        {"type":"O","at":2,"frame":1},{"type":"C","at":5,"frame":1},{"type":"C","at":6,"frame":0}]}"#;
    assert_eq!(stacks_in(file(sampled)).0, ["heavy<main=3000000000", "main=500000000"]);
    let both = file(&format!("{sampled},{evented}"));
    assert_eq!(stacks_in(&both).0[2..], ["main<b=2000", "heavy<main<b=3000"]);
    assert_eq!(total_as(&both, "cpu"), ("cpu".into(), 3_500_005_000));
    assert!(refusal(file(&sampled.replace("[0]]", "[7]]"))).contains("out of range"));
    assert!(refusal(file(&evented.replace("\"at\":5", "\"at\":0"))).contains("out of order"));
}

/// One sample, with these types and values.
fn pprof_of(columns: &[(&str, &str, i64)]) -> Vec<u8> {
    changed(|profile| {
        profile.sample_type.clear();
        profile.sample[0].value.clear();
        for &(name, unit, value) in columns {
            let index = profile.string_table.len() as i64;
            profile.string_table.extend([name, unit].map(Vec::from));
            profile.sample_type.push(ValueType { r#type: index, unit: index + 1 });
            profile.sample[0].value.push(value);
        }
    })
}

#[test]
fn a_heap_difference_gives_its_allocations() {
    let heap =
        [("alloc_space", "bytes", 9), ("inuse_objects", "count", 1), ("inuse_space", "bytes", -4)];
    let (stacks, notes) = stacks_in(pprof_of(&heap));
    assert_eq!(stacks, ["f=9"]);
    assert!(notes[0].starts_with("left out inuse_objects, inuse_space"));
    assert!(
        refusal(pprof_of(&[("samples", "count", 1), ("cpu", "nanoseconds", -1)]))
            .contains("negative")
    );
}

#[test]
fn other_sdks_types_get_our_names() {
    for (theirs, unit, ours) in [
        ("alloc_size", "bytes", "alloc_space"),
        ("alloc_in_new_tlab_bytes", "bytes", "alloc_space"),
        ("lock_time", "nanoseconds", "lock"),
    ] {
        let profile = any(&pprof_of(&[(theirs, unit, 7)]), SMALL).unwrap().into_profile();
        assert_eq!(profile.profile_type(), &ProfileType::named(ours));
    }
    let counted = changed(|profile| {
        profile.string_table =
            ["", "samples", "count", "f", "cpu", "nanoseconds"].map(Vec::from).into();
        (profile.period_type, profile.period) = (Some(ValueType { r#type: 4, unit: 5 }), 1000);
    });
    assert_eq!(stacks_in(&counted).0, ["f=7000"]);
    assert_eq!(total_as(&counted, "cpu").1, 7000);
}

#[test]
fn dropped_frames_take_their_callees_along() {
    let with = |drop: &str, keep: &str| {
        stacks_in(changed(|profile| {
            profile.string_table.extend(["malloc(size_t)", drop, keep].map(Vec::from));
            (profile.drop_frames, profile.keep_frames) = (5, 6);
            profile.function.push(Function { id: 2, name: 4, ..Function::default() });
            let line = vec![Line { function_id: 2, ..Line::default() }];
            profile.location.push(Location { id: 2, line, ..Location::default() });
            profile.sample[0].location_id = vec![1, 2, 1];
        }))
        .0
    };
    assert_eq!(with("free|malloc", ""), ["f=7"]);
    assert_eq!(with("mall", ""), ["f<malloc(size_t)<f=7"]);
    assert_eq!(with("m.*", "malloc"), ["f<malloc(size_t)<f=7"]);
}
