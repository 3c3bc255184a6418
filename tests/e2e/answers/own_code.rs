//! Own code, in every answer that gives it.

use pilotlight_profile::{Frame, FrameKind, StackId};

use super::*;
use crate::batches::BINARY;

/// `save` has 100 samples itself, 200 in a library, 300 in the kernel and 50 in collection.
fn saving(start: i64) -> Block {
    let go = |function| Frame { function, kind: FrameKind::Go, module: "web", ..Frame::default() };
    let write = Frame { function: "ksys_write", kind: FrameKind::Kernel, ..Frame::default() };
    let tails: [(&[Frame<'_>], u64); 5] = [
        (&[go("main.save")], 100),
        (&[go("main.save"), go("encoding/json.Marshal")], 200),
        (&[go("main.save"), go("syscall.write"), write], 300),
        (&[go("main.save"), go("runtime.gcAssistAlloc")], 50),
        (&[go("runtime.gcBgMarkWorker")], 350),
    ];
    let counts = tails.map(|(_, count)| ("unused", count));
    let mut block = steady(&[("workload", "web")], start, start + 10, &counts);
    for (sample, (tail, _)) in block.slices[0].samples.iter_mut().zip(tails) {
        let frames = [Frame::process("web"), go("runtime.goexit")].into_iter().chain(tail.to_vec());
        sample.stack = frames.fold(StackId::ROOT, |to, frame| block.stacks.push_frame(to, &frame));
    }
    block
}

/// The overview's lists, a table, a timeline and the command line agree, on new data and on old.
#[test]
fn every_answer_gives_the_application_its_time() {
    let collector = Collector::start(BINARY).unwrap();
    let starts = [ago(60, 10), ago(220 * HOUR, HOUR)];
    starts.iter().for_each(|&start| store(&collector, &saving(start)));
    wait_for_tiers(&collector, 0, 1000);
    let nanos = |samples: u64| samples * 10_000_000;
    for start in starts {
        let ask = Ask("cpu", start, start + 10);
        let rows = ask.http(&collector, "overview", &[])["functions"].take();
        let spent = json!({"itself": nanos(100), "libraries": nanos(200), "system_calls": nanos(300), "collection": nanos(50)});
        assert_eq!(json!([rows[0]["label"], rows[0]["spent"]]), json!(["main.save", spent]));
        assert_eq!(
            json!([rows[1]["label"], rows[1]["self"]]),
            json!(["[garbage collection]", nanos(350)])
        );

        let own = [("own", "true"), ("function", "main.save")];
        let table = ask.http(&collector, "functions", &own[..1]);
        assert_eq!(
            json!([table["total"], table["functions"][0]["self"]]),
            json!([nanos(1000), nanos(650)])
        );
        assert_eq!(ask.http(&collector, "timeline", &own)["lines"][0]["total"], nanos(650));
        assert_eq!(ask.http(&collector, "function", &own)["function"]["self"], nanos(650));
        let folded =
            output_of(ask.command(&collector).args(["--own", "--format", "folded"])).unwrap();
        assert_eq!(folded, "web;[garbage collection] 350\nweb;main.save 650\n");
    }
}
