use jiff::SignedDuration;
use pilotlight_profile::examples::{block, seeded};
use pilotlight_profile::{Frame, Sample};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const SHOP: [(&str, u64); 6] = [
    ("web;main;handle;parse", 2000),
    ("web;main;handle;render;escape", 2000),
    ("web;main;handle;render;format", 1500),
    ("web;main;handle;query;format", 1500),
    ("web;main;handle;query;send", 1500),
    ("web;collect", 1500),
];

type Counts = Vec<(String, u64)>;

/// The shop, with each stack that holds some text scaled.
fn shop(factors: &[(&str, f64)]) -> Counts {
    let scaled = |&(stack, count): &(&str, u64)| {
        let factors = factors.iter().filter(|it| stack.contains(it.0)).map(|it| it.1);
        (stack.to_owned(), (count as f64 * factors.product::<f64>()) as u64)
    };
    SHOP.iter().map(scaled).collect()
}

fn renamed(counts: Counts, from: &str, to: &str) -> Counts {
    counts.into_iter().map(|(stack, count)| (stack.replace(from, to), count)).collect()
}

/// Each is ten seconds of one cell, all at one time.
fn cells(cells: impl IntoIterator<Item = (Cell, Counts)>) -> Side {
    cells_later_by(SignedDuration::ZERO, cells)
}

fn cells_later_by(delay: SignedDuration, cells: impl IntoIterator<Item = (Cell, Counts)>) -> Side {
    let mut side = Side::new(ProfileType::cpu());
    for (cell, counts) in cells {
        let stacks: Vec<Vec<_>> = counts.iter().map(|it| it.0.split(';').collect()).collect();
        let mut block =
            block(&Vec::from_iter(stacks.iter().zip(&counts).map(|(a, b)| (&**a, b.1))));
        let slice = &mut block.slices[0];
        (slice.start, slice.end) = (slice.start + delay, slice.end + delay);
        side.adder(&block.stacks).add(cell, slice);
    }
    side
}

fn pods(pods: impl IntoIterator<Item = Counts>) -> Side {
    cells((0..).map(|pod| Cell { pod, interval: 0 }).zip(pods))
}

fn three(counts: Counts) -> Side {
    pods(vec![counts; 3])
}

/// The verdict, and each change's sign, part and path.
fn said(judgement: &Judgement) -> String {
    let change = |it: &Change| {
        format!(" {}{}:{}", if it.points > 0.0 { '+' } else { '-' }, it.part, it.path.join(";"))
    };
    judgement.verdict.clone() + &judgement.changes.iter().map(change).collect::<String>()
}

fn rollout_to(new: Counts) -> Judgement {
    judge(&three(shop(&[])), &three(new), &Standard::ROLLOUT)
}

/// A slower function is named once: not its callers, nor the rest, whose shares all fall.
#[test]
fn cause_is_reported_once_with_its_size() {
    let judgement = rollout_to(shop(&[("parse", 1.5)]));
    assert_eq!(said(&judgement), "regression +self:web;main;handle;parse");
    let change = &judgement.changes[0];
    // Three pods spend 110 s each in 10 s, of which parse has 30.
    let points = 100.0 * (30.0 / 110.0 - 0.2);
    assert!((change.points - points).abs() < 1e-6 && change.confidence > 0.999, "{change:?}");
    assert!((change.cores.unwrap() - 3.0).abs() < 1e-6, "{change:?}");
    assert_eq!(describe(&judgement), "regression: parse +7.3 points (+3.00 cores)");
}

/// A shared function is given with the caller that brings the change, and more calls as their root.
#[test]
fn change_is_placed_where_it_enters() {
    assert_eq!(
        said(&rollout_to(shop(&[("query;format", 1.1), ("render;format", 2.0)]))).split(' ').nth(1),
        Some("+self:web;main;handle;render;format")
    );
    assert_eq!(
        said(&rollout_to(shop(&[("query", 1.4)]))),
        "regression +total:web;main;handle;query"
    );
    let mut checked = shop(&[]);
    checked.extend(["format", "escape"].map(|name| (format!("web;main;handle;check;{name}"), 200)));
    assert_eq!(said(&rollout_to(checked)), "regression +total:web;main;handle;check");
}

/// Separate causes are each reported, and a faster function makes no regression of the others.
#[test]
fn growth_and_shrinkage_are_told_apart() {
    assert_eq!(
        said(&rollout_to(shop(&[("parse", 0.2)]))),
        "improvement -self:web;main;handle;parse"
    );
    assert_eq!(
        said(&rollout_to(shop(&[("parse", 0.5), ("send", 1.5)]))),
        "regression +self:web;main;handle;query;send -self:web;main;handle;parse"
    );
}

/// What each change says of traffic.
fn doubts(judgement: &Judgement) -> Vec<bool> {
    judgement.changes.iter().map(|change| change.may_be_traffic).collect()
}

/// Traffic that scales everything is no change. Beside work that does not follow it, it cannot be
/// told from a change in the code that serves it, so that is reported with the doubt.
#[test]
fn change_that_may_be_traffic_says_so() {
    assert_eq!(said(&rollout_to(shop(&[("web", 2.0)]))), "unchanged");
    for factor in [1.15, 2.0, 10.0] {
        let more = rollout_to(shop(&[("handle", factor)]));
        assert_eq!(said(&more), "regression +total:web;main;handle", "{factor}");
        assert!(describe(&more).ends_with(", which may be traffic") && doubts(&more) == [true]);
    }
    let less = rollout_to(shop(&[("handle", 0.4)]));
    assert_eq!((&*said(&less), doubts(&less)), ("improvement -total:web;main;handle", vec![true]));
    let both = rollout_to(shop(&[("handle", 2.0), ("parse", 1.3)]));
    assert_eq!(said(&both), "regression +total:web;main;handle +self:web;main;handle;parse");
    assert_eq!(doubts(&both), [true, false]);
}

/// A function that comes to hold most of the samples is a regression, whether its pods then do
/// more work, as much, or so much less that it costs what it did.
#[test]
fn large_slowdown_is_reported_under_any_load() {
    let side = |price: f64, load: f64| {
        let rest = shop(&[("web", 0.87 * load)]);
        let callees = ["tax", "round"].map(|leaf| format!("web;main;handle;price;{leaf}"));
        three([rest, callees.map(|stack| (stack, (650.0 * price * load) as u64)).into()].concat())
    };
    let from_13_to_63 = 0.63 / 0.37 * 0.87 / 0.13;
    for (load, is_doubted) in [(1.0, false), (0.6, false), (0.37 / 0.87, false), (0.088, true)] {
        let judged = judge(&side(1.0, 1.0), &side(from_13_to_63, load), &Standard::ROLLOUT);
        assert_eq!(said(&judged), "regression +total:web;main;handle;price", "{load}");
        assert!((judged.changes[0].points - 50.0).abs() < 0.2 && doubts(&judged) == [is_doubted]);
    }
}

/// A large slowdown is not hidden by the bursts that it has multiplied. What some pod did before
/// the rollout is still noise.
#[test]
fn large_slowdown_is_not_its_own_noise() {
    let side = |hour, factors: [f64; 3]| {
        let cell = |pod: u32, interval: u32| {
            let burst = if interval == 0 { 1.0 } else { 0.02 };
            (Cell { pod, interval }, shop(&[("parse", burst * factors[pod as usize])]))
        };
        let cells = (0..3).flat_map(|pod| (0..8).map(move |interval| cell(pod, interval)));
        cells_later_by(SignedDuration::from_hours(hour), cells)
    };
    let against = |base, new| said(&judge(&side(0, base), &side(1, new), &Standard::ROLLOUT));
    for new in [[4.0, 8.0, 20.0], [1.0, 1.0, 30.0]] {
        assert_eq!(against([0.9, 1.0, 1.1], new), "regression +self:web;main;handle;parse");
    }
    assert_eq!(against([1.0, 1.0, 30.0], [1.0, 30.0, 30.0]), "too_little_data");
}

/// When most functions get slower, the one that has kept its cost is not called an improvement.
#[test]
fn broad_slowdown_is_no_improvement() {
    let judged = rollout_to(shop(&[("web", 2.0), ("parse", 0.5)]));
    assert_eq!(Verdict::of(&judged), Some(Verdict::Regression), "{}", said(&judged));
    assert!(!said(&judged).contains("parse") && doubts(&judged).iter().all(|&doubt| doubt));
}

/// The shop in three pods and four intervals. `noise` scales each stack in each pod and interval.
fn noisy(hour: i64, weights: &[f64], noise: &[Vec<f64>], factor: impl Fn(&str) -> f64) -> Side {
    let cell = |pod: u32, interval: u32| {
        let count = |(number, &(stack, _)): (usize, &(&str, u64))| {
            let noise = noise[pod as usize][number] * noise[3 + interval as usize][number];
            (stack.to_owned(), (weights[number] * noise * factor(stack)).round() as u64)
        };
        (Cell { pod, interval }, SHOP.iter().enumerate().map(count).collect())
    };
    let cells = (0..3).flat_map(|pod| (0..4).map(move |interval| cell(pod, interval)));
    cells_later_by(SignedDuration::from_hours(hour), cells)
}

proptest! {
    #![proptest_config(seeded())]

    /// Once a slowdown is reported, so is every worse one, by a rollout and by a gate. That holds
    /// from fixed load (`closed` 0) to a closed loop (1), and on a node that has got busier or idler.
    #[test]
    fn worse_slowdown_is_never_quieter(
        weights in vec(100.0..2000.0, SHOP.len()),
        noise in vec(vec(0.85..1.15, SHOP.len()), 14),
        slower in select(&["parse", "render", "query", "format", "send", "handle", "collect"][..]),
        closed in select(&[0.0, 0.5, 1.0][..]),
        pace in prop_oneof![Just(1.0), 0.3..2.0],
        hour in 0..2i64,
    ) {
        // Each of these two is all that the other is not. At the one pace at which it keeps its
        // cost, its slowdown has the very samples of the other's speed-up.
        let pace = if ["handle", "collect"].contains(&slower) { f64::max(pace, 1.0) } else { pace };
        let inside = SHOP.iter().zip(&weights).filter(|(row, _)| row.0.contains(slower));
        let share = inside.map(|(_, weight)| weight).sum::<f64>() / weights.iter().sum::<f64>();
        let base = noisy(0, &weights, &noise[..7], |_| 1.0);
        for standard in [Standard::ROLLOUT, Standard::asked(Some(2.0), true)] {
            let reported = [1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0].map(|factor: f64| {
                let load = pace / (1.0 + share * (factor - 1.0)).powf(closed);
                let of = |stack: &str| load * if stack.contains(slower) { factor } else { 1.0 };
                let judged = judge(&base, &noisy(hour, &weights, &noise[7..], of), &standard);
                Verdict::of(&judged) == Some(Verdict::Regression)
            });
            prop_assert!(reported.is_sorted() && reported[7], "{reported:?} by {standard:?}");
        }
    }
}

/// A regression stands through data that is scarce or noisy, follows data that still shows it, and
/// goes when the data shows that it is not there.
#[test]
fn regression_is_withdrawn_only_on_evidence() {
    let earlier = rollout_to(shop(&[("parse", 1.5)]));
    let again = |new: Side| {
        let afresh = judge(&three(shop(&[])), &new, &Standard::ROLLOUT);
        assert_ne!(Verdict::of(&afresh), Some(Verdict::Regression));
        judge_again(&three(shop(&[])), &new, &Standard::ROLLOUT, &earlier)
    };
    let uneven = |factors: [f64; 3]| pods(factors.map(|factor| shop(&[("parse", factor)])));
    assert_eq!(again(three(shop(&[("web", 0.001)]))), None);
    assert_eq!(again(uneven([0.4, 1.3, 2.2])), None);
    let smaller = again(uneven([1.15, 1.3, 1.45])).unwrap();
    assert_eq!(said(&smaller), "regression +self:web;main;handle;parse");
    assert!((smaller.changes[0].points - 4.5).abs() < 0.1, "{smaller:?}");
    assert_eq!(said(&again(uneven([0.98, 1.0, 1.02])).unwrap()), "unchanged");
}

/// A change has the figures of all its function's stacks, as the comparison of flame graphs does.
#[test]
fn figures_take_in_stronger_changes() {
    let judged = rollout_to(shop(&[("query", 1.5), ("format", 4.0)]));
    let share = |counts: Counts, name: &str| {
        let inside = counts.iter().filter(|row| row.0.contains(name)).map(|row| row.1);
        100.0 * inside.sum::<u64>() as f64 / counts.iter().map(|row| row.1).sum::<u64>() as f64
    };
    assert!(!judged.changes.is_empty());
    for Change { function, base_percent, new_percent, .. } in &judged.changes {
        assert!((base_percent - share(shop(&[]), function)).abs() < 1e-6, "{judged:?}");
        let new = shop(&[("query", 1.5), ("format", 4.0)]);
        assert!((new_percent - share(new, function)).abs() < 1e-6, "{judged:?}");
    }
}

/// A new number, a new name or inlining is no change, and hides none.
#[test]
fn relabelling_is_no_regression() {
    for (from, to) in
        [("parse", "parse.isra.0"), ("parse", "read"), ("web", "web2"), (";render", "")]
    {
        assert_eq!(said(&rollout_to(renamed(shop(&[]), from, to))), "unchanged", "{to}");
    }
    let slower = renamed(renamed(shop(&[("parse", 1.5)]), "parse", "read"), "web", "web2");
    assert_eq!(said(&rollout_to(slower)), "regression +self:web2;main;handle;read");
}

/// The same totals are no regression once the pods, or the intervals, differ as much among themselves.
#[test]
fn noise_comes_from_pods_and_intervals() {
    let uneven = |factors: [f64; 3]| factors.map(|factor| shop(&[("parse", factor)]));
    let (base, new) = (uneven([0.8, 1.0, 1.2]), uneven([1.0, 1.2, 1.4]));
    assert_eq!(rollout_to(shop(&[("parse", 1.2)])).changes.len(), 1);
    assert!(judge(&pods(base.clone()), &pods(new.clone()), &Standard::ROLLOUT).changes.is_empty());
    let (before, after) = (in_time(0, base), in_time(1, new));
    assert!(judge(&before, &after, &Standard::asked(None, false)).changes.is_empty());
}

fn in_time(hour: i64, intervals: [Counts; 3]) -> Side {
    let numbered = (0..).map(|interval| Cell { pod: 0, interval }).zip(intervals);
    cells_later_by(SignedDuration::from_hours(hour), numbered)
}

/// Side by side, a burst that both sides have hides nothing. What only one has is still noise.
#[test]
fn shared_bursts_are_no_noise() {
    let bursts = |factors: [f64; 3]| factors.map(|factor| shop(&[("parse", factor)]));
    let against = |hour, factors| {
        let (base, new) = (in_time(0, bursts([0.2, 2.0, 0.2])), in_time(hour, bursts(factors)));
        said(&judge(&base, &new, &Standard::asked(None, false)))
    };
    assert_eq!(against(0, [0.26, 2.6, 0.26]), "regression +self:web;main;handle;parse");
    assert_eq!(against(1, [0.26, 2.6, 0.26]), "too_little_data");
    assert_eq!(against(0, [2.6, 0.26, 0.26]), "too_little_data");
}

/// One function that differs wildly between pods does not hide a change in another.
#[test]
fn wild_function_hides_no_other() {
    let side = |parse| {
        pods([0.3, 1.0, 1.7].map(|load| shop(&[("collect", load * 0.2), ("parse", parse)])))
    };
    let judgement = judge(&side(1.0), &side(1.3), &Standard::ROLLOUT);
    assert_eq!(said(&judgement), "regression +self:web;main;handle;parse");
}

/// Nor does a small, deep stack, though its frames outnumber all other functions.
#[test]
fn small_deep_stack_hides_no_other() {
    let timer: String = (0..20).map(|depth| format!(";timer{depth}")).collect();
    let side = |query| {
        let pod = |ticks| {
            let leaves = ["wake", "sleep"].map(|leaf| (format!("web{timer};{leaf}"), ticks));
            [shop(&[("query", query)]), leaves.into()].concat()
        };
        pods([50, 100, 150].map(pod))
    };
    let judgement = judge(&side(1.0), &side(1.4), &Standard::ROLLOUT);
    assert_eq!(said(&judgement), "regression +total:web;main;handle;query");
}

/// A few samples show neither a change nor that there is none.
#[test]
fn too_little_data_is_said() {
    for scale in [0.0, 0.001, 0.004] {
        let few = three(shop(&[("web", scale), ("parse", 1.5)]));
        let judgement = judge(&three(shop(&[])), &few, &Standard::ROLLOUT);
        assert_eq!((&*said(&judgement), judgement.notes.len()), ("too_little_data", 1), "{scale}");
    }
}

/// With a limit, any share that surely grows past it fails, whatever the cause.
#[test]
fn limit_is_on_any_share() {
    let gate = |base: [u64; 2], new: [u64; 2]| {
        let side = |[a, b]: [u64; 2]| pods([vec![("main;a".into(), a), ("main;b".into(), b)]]);
        judge(&side(base), &side(new), &Standard::asked(Some(5.0), false)).verdict
    };
    assert_eq!(gate([5000, 5000], [5000, 5000]), "unchanged");
    assert_eq!(gate([5000, 5000], [5500, 4500]), "within_limit");
    assert_eq!(gate([5000, 5000], [5510, 4490]), "regression");
    assert_eq!(gate([5000, 5000], [3000, 1000]), "regression");
    assert_eq!(gate([50, 50], [60, 40]), "too_little_data");
    assert_eq!(gate([50, 50], [50, 50]), "too_little_data");
}

/// A pure speed-up raises the other shares, and passes a gate all the same. A slowdown beside it does not.
#[test]
fn speed_up_passes_a_gate() {
    for traffic_varies in [false, true] {
        let gate = |base, new| {
            judge(&three(base), &three(new), &Standard::asked(Some(2.0), traffic_varies))
        };
        let faster: [&[_]; 5] = [
            &[("parse", 0.5)],
            &[("handle", 0.5)],
            &[("collect", 0.0)],
            &[("parse", 0.5), ("send", 0.5), ("collect", 0.2)],
            &[("render", 0.3), ("query", 0.6), ("collect", 0.5)],
        ];
        for factors in faster {
            let judged = gate(shop(&[]), shop(factors));
            assert_eq!(judged.verdict, "improvement", "{factors:?}: {}", said(&judged));
        }
        let two = |b: u64| vec![("main;a".into(), 7000), ("main;b".into(), b)];
        assert_eq!(said(&gate(two(3000), two(1500))), "improvement -self:main;b");
        assert_eq!(gate(shop(&[]), shop(&[("render", 0.3), ("send", 1.4)])).verdict, "regression");
    }
}

/// Runs of the same work are held against each other whole, however long each took.
#[test]
fn files_compare_by_their_totals() {
    let file = |counts: [u64; 3]| {
        let rows = [(&["a"][..], counts[0]), (&["b"], counts[1]), (&["c"], counts[2])];
        let mut block = block(&rows);
        let slice = &mut block.slices[0];
        slice.end =
            slice.start + SignedDuration::from_millis(10 * counts.iter().sum::<u64>() as i64);
        let mut side = Side::new(ProfileType::cpu());
        side.adder(&block.stacks).add(Cell { pod: 0, interval: 0 }, &block.slices[0]);
        side
    };
    let gate =
        |new| judge(&file([4000; 3]), &file(new), &Standard::asked(Some(5.0), false)).verdict;
    assert_eq!(gate([4000, 2000, 4000]), "improvement");
    assert_eq!(gate([4000, 2000, 2000]), "improvement");
    assert_eq!(gate([4000, 8000, 8000]), "regression");
    assert_eq!(gate([1600, 800, 800]), "regression");
}

/// A side is judged the same after crossing the wire, and depth is no limit.
#[test]
fn side_survives_a_block() {
    let deep = |count| (format!("web;{}leaf", "again;".repeat(20_000)), count);
    let side = |count| three([shop(&[]), vec![deep(count)]].concat());
    let sent = |side: &Side| {
        Side::from_block(
            &pilotlight_profile::Block::decode(&side.to_block().encode().unwrap()).unwrap(),
        )
        .unwrap()
    };
    let judgement = judge(&sent(&side(500)), &sent(&side(1500)), &Standard::ROLLOUT);
    assert_eq!(said(&judgement), "regression +self:web;again;leaf");
    assert_eq!(describe(&judgement), describe(&judge(&side(500), &side(1500), &Standard::ROLLOUT)));
}

/// Time that moves between approximate frames is no change, and what they gain is their compiled method's.
#[test]
fn approximate_frames_are_their_compiled_methods() {
    let side = |counts: [u64; 2]| {
        let mut block = block(&[(&["web", "other"], 5000), (&["web", "compiled"], 0)]);
        let compiled = block.slices[0].samples[1].stack;
        for (function, count) in ["first", "second"].into_iter().zip(counts) {
            let frame =
                Frame { function, module: Frame::APPROXIMATE, inlined: true, ..Frame::default() };
            let frame = block.stacks.frame(&frame);
            let stack = block.stacks.push(compiled, frame);
            let each = block.slices[0].samples[0].value / 5000;
            block.slices[0].samples.push(Sample::new(stack, count, each * u128::from(count)));
        }
        let mut side = Side::new(ProfileType::cpu());
        (0..3).for_each(|pod| {
            side.adder(&block.stacks).add(Cell { pod, interval: 0 }, &block.slices[0])
        });
        side
    };
    let change_to = |counts| judge(&side([4000, 1000]), &side(counts), &Standard::ROLLOUT);
    assert_eq!(said(&change_to([1000, 4000])), "unchanged");
    assert_eq!(change_to([9000, 1000]).changes[0].function, "compiled");
}

/// Waits are sampled by length, so a few heavy samples come and go by chance. Many light ones do not.
#[test]
fn few_heavy_waits_are_no_regression() {
    let side = |count: u64| {
        let mut side = Side::new(ProfileType::named(OFFCPU));
        let mut block = block(&[(&["web", "save"], 1)]);
        let slice = &mut block.slices[0];
        slice.period = 0;
        slice.samples[0] = Sample::new(slice.samples[0].stack, count, 2_000_000_000);
        for cell in (0..6).map(|pod| Cell { pod, interval: 0 }) {
            let slice = &block.slices[0];
            side.add_running(cell, [slice.start, slice.end], 60_000_000_000);
            if count > 0 {
                side.adder(&block.stacks).add(cell, slice);
            }
        }
        side
    };
    let verdict = |count| {
        let (mut base, mut new) = (side(0), side(count));
        base.weigh_alike(&mut new);
        judge(&base, &new, &Standard::ROLLOUT).verdict
    };
    assert_eq!([verdict(1), verdict(100)], ["unchanged", "regression"]);
}

/// Three pods in eight intervals, in each of which every function has up to `most` sampled waits.
fn sampled_waits(random: &mut impl FnMut() -> u64, most: [u64; 3]) -> Side {
    let mut side = Side::new(ProfileType::named(OFFCPU));
    for cell in (0..24).map(|number| Cell { pod: number % 3, interval: number / 3 }) {
        let mut block =
            block(&[(&["web", "query"], 1), (&["web", "save"], 1), (&["web", "lock"], 1)]);
        let slice = &mut block.slices[0];
        slice.period = 0;
        let weights = [100_000_000, 100_000_000, 1_500_000_000];
        for ((sample, most), weight) in slice.samples.iter_mut().zip(most).zip(weights) {
            let count = random() % (most + 1);
            *sample = Sample::new(sample.stack, count, (count * weight).into());
        }
        side.add_running(cell, [slice.start, slice.end], 5_000_000_000);
        side.adder(&block.stacks).add(cell, &block.slices[0]);
    }
    side
}

/// Waits that come in bursts, with a rare long one, raise no alarm, and a far slower query is still found.
#[test]
fn noise_in_sampled_waits_is_no_regression() {
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state >> 33
    };
    let mut regressions = |most| {
        let is_regression = |_: &u32| {
            let mut base = sampled_waits(&mut random, [40, 10, 1]);
            let mut new = sampled_waits(&mut random, most);
            base.weigh_alike(&mut new);
            judge(&base, &new, &Standard::ROLLOUT).verdict == "regression"
        };
        (0..200).filter(is_regression).count()
    };
    assert_eq!([regressions([40, 10, 1]), regressions([240, 10, 1])], [0, 200]);
}
