use jiff::SignedDuration;

use super::*;
use crate::examples::block;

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
    assert!((change.cores.unwrap() - 33.0 * points / 100.0).abs() < 1e-6, "{change:?}");
    assert_eq!(describe(&judgement), "regression: parse +7.3 points (+2.40 cores)");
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
    checked.extend(["format", "escape"].map(|it| (format!("web;main;handle;check;{it}"), 200)));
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

/// More or less traffic is no change, also beside work that does not follow it.
#[test]
fn traffic_is_no_regression() {
    for factors in [[("web", 2.0)], [("handle", 2.0)], [("handle", 0.4)]] {
        assert_eq!(said(&rollout_to(shop(&factors))), "unchanged", "{factors:?}");
    }
    let both = rollout_to(shop(&[("handle", 2.0), ("parse", 1.3)]));
    assert_eq!(said(&both), "regression +self:web;main;handle;parse");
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
    let side =
        |parse| pods([0.3, 1.0, 1.7].map(|it| shop(&[("collect", it * 0.2), ("parse", parse)])));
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
    assert_eq!(gate([5000, 5000], [5000, 2000]), "regression");
    assert_eq!(gate([50, 50], [60, 40]), "too_little_data");
    assert_eq!(gate([50, 50], [50, 50]), "too_little_data");
}

/// A side is judged the same after crossing the wire, and depth is no limit.
#[test]
fn side_survives_a_block() {
    let deep = |count| (format!("web;{}leaf", "again;".repeat(20_000)), count);
    let side = |count| three([shop(&[]), vec![deep(count)]].concat());
    let sent = |side: &Side| {
        Side::from_block(&crate::Block::decode(&side.to_block().encode().unwrap()).unwrap())
            .unwrap()
    };
    let judgement = judge(&sent(&side(500)), &sent(&side(1500)), &Standard::ROLLOUT);
    assert_eq!(said(&judgement), "regression +self:web;again;leaf");
    assert_eq!(describe(&judgement), describe(&judge(&side(500), &side(1500), &Standard::ROLLOUT)));
}
