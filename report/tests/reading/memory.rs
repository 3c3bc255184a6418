//! What reading and writing allocate, beside what they charge for.

use std::cell::Cell;
use std::rc::Rc;

use pilotlight_profile::meter::{OverBudget, metered};
use pilotlight_profile::read::{self, Limits};
use pilotlight_profile::{Block, BlockError, Labels, Profile, Sample};
use pilotlight_report::{Format, Page};

/// Folded stacks of which no two share a leaf.
fn folded(stacks: usize) -> String {
    (0..stacks).map(|n| format!("main;serve{};handle{};leaf{n} 1\n", n % 10, n % 1000)).collect()
}

fn with_span_ids(mut block: Block) -> Block {
    for (n, sample) in block.slices[0].samples.iter_mut().enumerate() {
        let labels = Labels::from([("span_id".into(), format!("{n:016x}"))]);
        *sample = Sample { labels: labels.into(), ..sample.clone() };
    }
    block
}

/// What `work` is charged, and the most that the allocator had given it at once.
fn charged_and_allocated(work: impl FnOnce()) -> (usize, usize) {
    let charged = Rc::new(Cell::new(0));
    let sum = charged.clone();
    let request = move |bytes| {
        sum.set(sum.get() + bytes);
        Ok(())
    };
    let allocated = allocation_counter::measure(|| metered(request, work)).bytes_max;
    (charged.get(), allocated as usize)
}

/// The allocator is the witness: no reader takes more than it has charged for, or a fifth of it.
#[test]
fn charges_bound_what_is_allocated() {
    let text = folded(20_000);
    let block = with_span_ids(read::any(text.as_bytes(), Limits::FILE).unwrap().block);
    let profile = Profile::from_blocks(block.slices[0].series.profile_type.clone(), [&block]);
    let mut pprof = Vec::new();
    pilotlight_report::write_pprof(&block, 0, &mut pprof).unwrap();
    let encoded = block.encode().unwrap();
    let readers: [(&str, &dyn Fn()); 3] = [
        ("folded", &|| drop(read::any(text.as_bytes(), Limits::FILE).unwrap())),
        ("pprof", &|| drop(read::any(&pprof, Limits::FILE).unwrap())),
        ("block", &|| drop(Block::decode(&encoded).unwrap())),
    ];
    for (name, reader) in readers {
        let (charged, allocated) = charged_and_allocated(reader);
        assert!((charged / 5..=charged).contains(&allocated), "{name}: {allocated} of {charged}");
    }
    let page = Page::default();
    for format in
        [Format::Folded, Format::Pprof, Format::Svg, Format::Html, Format::Json, Format::Top]
    {
        let write =
            || pilotlight_report::write(&profile, format, &page, &mut std::io::sink()).unwrap();
        let (_, allocated) = charged_and_allocated(write);
        assert!(
            allocated <= profile.writing_bytes(),
            "{format:?}: {allocated} of {}",
            profile.writing_bytes()
        );
    }
}

/// A refusal stops the decoding, and is not taken for damage.
#[test]
fn refusal_is_reported_as_such() {
    let block = read::any(folded(20_000).as_bytes(), Limits::FILE).unwrap().block;
    let encoded = block.encode().unwrap();
    let decoded = metered(|_| Err(OverBudget), || Block::decode(&encoded));
    assert!(matches!(decoded, Err(BlockError::OverBudget(_))));
    assert!(Block::decode(&encoded).is_ok());
}
