//! Says what filled the memory, and how sure that is.
//!
//! A page belongs to whichever code touched it first. For a large block that is the code that keeps
//! it. Small objects that are kept take the room of freed ones, and the next temporary pays for the
//! new page. So first touch alone never gives more than medium confidence.

use jiff::Timestamp;
use pilotlight_profile::text::size;
use pilotlight_proto::v1::{KillAccount, MemoryKind, MemoryRanking, MemorySuspect};
use pilotlight_report::function::lasting;

use super::blame;
use super::ranking::{ANONYMOUS, BEFORE_THE_AGENT, RUNTIME};
use crate::working_sets::RECLAIMABLE;

/// With less of the growth than this, a function is not named.
const LEAST_SHARE: f64 = 0.25;
/// With this much, it stands out.
const CLEAR_SHARE: f64 = 0.5;
/// An estimate from fewer sampled pages is no ground to name a function.
const LEAST_SAMPLES: u64 = 4;
/// One from this many is within about a quarter.
const ENOUGH_SAMPLES: u64 = 16;
/// Below these shares of the limit, the last reading is worth a remark, and then may miss the cause.
const NEARLY_FULL: f64 = 0.8;
const HALF_FULL: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Confidence {
    None,
    Low,
    Medium,
    High,
}

#[derive(Debug)]
pub(super) struct Verdict {
    pub(super) headline: String,
    pub(super) culprit: String,
    pub(super) confidence: Confidence,
    pub(super) reasons: Vec<String>,
}

/// What is to be explained: the working set's growth, or else all of it.
struct Whole<'a> {
    ranking: &'a MemoryRanking,
    bytes: u64,
    killed: Timestamp,
}

/// `facts` has its figures, and `why_unread` is for when it has no ranking by first touch.
pub(super) fn judge(
    facts: &KillAccount,
    killed: Timestamp,
    why_unread: &str,
    has_new_agent: bool,
) -> Verdict {
    let Some(ranking) = &facts.first_touch else { return by_heap_alone(facts, killed, why_unread) };
    let others = in_use(facts).filter(|kind| kind.kind != ANONYMOUS);
    let bytes = others.fold(ranking.bytes, |sum, kind| sum.saturating_add(amount(kind)));
    let whole = Whole { ranking, bytes, killed };
    let mut verdict = match other_kind(facts) {
        Some(kind) => by_kind(kind, &whole),
        None => by_function(facts.heap.as_ref(), &whole),
    };
    if ranking.since.is_empty() {
        verdict.reasons.push(
            match facts.curve.is_empty() {
                _ if has_new_agent => {
                    "The agent restarted meanwhile, so this is all that it held, with stacks only for what came since."
                }
                true => {
                    "There is no earlier reading of this container, so this is all that it held."
                }
                false => {
                    "It hardly grew in the time that was recorded, so this is all that it held."
                }
            }
            .into(),
        );
    }
    let used = facts.kinds.iter().fold(0, |sum: u64, kind| sum.saturating_add(kind.bytes));
    match facts.limit_bytes.map(|limit| share(used, limit)) {
        None => verdict.reasons.push(
            "The container ended before its limit could be read, or has no memory limit. With none, \
             its pod or its node ran out, perhaps through another container."
                .into(),
        ),
        Some(full) if full < NEARLY_FULL => verdict.reasons.push(format!(
            "The last reading is at {} of the limit. The rest came too fast to be seen, or the pod \
             or the node ran out first.",
            percent(full)
        )),
        Some(_) => {}
    }
    if facts.limit_bytes.is_some_and(|limit| share(used, limit) < NEARLY_FULL) {
        verdict.headline = verdict.headline.replace(" at the kill", " at the last reading");
        verdict.confidence = verdict.confidence.min(Confidence::Medium);
    }
    if facts.limit_bytes.is_none_or(|limit| share(used, limit) < HALF_FULL) {
        verdict.confidence = verdict.confidence.min(Confidence::Low);
    }
    verdict
}

/// The kind of memory that grew most, unless that is the program's own.
pub(super) fn other_kind(facts: &KillAccount) -> Option<&MemoryKind> {
    in_use(facts).max_by_key(|kind| amount(kind)).filter(|kind| kind.kind != ANONYMOUS)
}

fn in_use(facts: &KillAccount) -> impl Iterator<Item = &MemoryKind> {
    facts.kinds.iter().filter(|kind| kind.kind != RECLAIMABLE)
}

fn by_kind(kind: &MemoryKind, whole: &Whole<'_>) -> Verdict {
    let (name, usual_cause) = match &*kind.kind {
        "shared" => {
            ("Shared memory", "files in a tmpfs, such as /dev/shm or an emptyDir in memory")
        }
        "cache" => (
            "The page cache",
            "files that are written faster than the disk takes them, or that are locked in memory",
        ),
        "sockets" => ("Socket memory", "many connections, or data that is not read or not sent"),
        "kernel" => ("The kernel's memory", "very many files, threads, pipes or mappings"),
        other => (other, "not known"),
    };
    let part = share(amount(kind), whole.bytes);
    Verdict {
        headline: format!("{name} {}.", whole.did(amount(kind))),
        culprit: String::new(),
        confidence: if part >= CLEAR_SHARE { Confidence::High } else { Confidence::Low },
        reasons: vec![
            format!("That is {} of {}, by the kernel's own count.", percent(part), whole.name()),
            format!("No function can be named for it. The usual cause is {usual_cause}."),
        ],
    }
}

fn by_function(heap: Option<&MemoryRanking>, whole: &Whole<'_>) -> Verdict {
    let ranking = whole.ranking;
    let largest = top_function(ranking);
    let toucher = largest
        .filter(|row| share(row.bytes, whole.bytes) >= LEAST_SHARE && row.samples >= LEAST_SAMPLES);
    let holder = heap.and_then(|heap| main_holder(heap, whole.killed));
    let mut reasons = Vec::from_iter(largest.map(|row| {
        format!(
            "`{}` first touched {} of {}, estimated from {} sampled page{}.",
            row.function,
            percent(share(row.bytes, whole.bytes)),
            whole.name(),
            row.samples,
            if row.samples == 1 { "" } else { "s" }
        )
    }));
    reasons.extend(unattributed(whole));
    if let Some((row, heap)) = &holder {
        let has = format!("{} of {}", percent(share(row.bytes, heap.bytes)), heap.name_in_heap());
        if let Some(toucher) = toucher.filter(|toucher| is_same(toucher, row)) {
            reasons.push(format!("The heap profile agrees: that function allocated {has}."));
            let is_clear = share(toucher.bytes, whole.bytes) >= CLEAR_SHARE;
            let confidence = if is_clear { Confidence::High } else { Confidence::Medium };
            return blaming(toucher, whole, confidence, reasons);
        }
        // A large cache from the start leads a heap that has no earlier reading, and is not the growth.
        let is_comparable = heap.ranking.since.is_empty() == ranking.since.is_empty();
        if share(row.bytes, whole.bytes) >= LEAST_SHARE && (is_comparable || toucher.is_none()) {
            let reason = format!(
                "The heap profile shows who keeps memory, which first touch cannot. In it, `{}` \
                 allocated {has}. It is as of an earlier collection, so more was held at the kill.",
                row.function
            );
            reasons.insert(0, reason);
            let confidence = if is_comparable { Confidence::Medium } else { Confidence::Low };
            return blaming(row, heap, confidence, reasons);
        }
    }
    reasons.push(match (heap, &holder) {
        (None, _) => "There is no heap profile to check this against.".into(),
        (_, Some((row, heap))) => format!(
            "The heap profile does not confirm this. It leads with `{}`, whose memory {}.",
            row.function,
            heap.did(row.bytes)
        ),
        (_, None) => "No function stands out in the heap profile.".into(),
    });
    let Some(toucher) = toucher else {
        let what = whole.did(ranking.bytes);
        return Verdict {
            headline: format!("The program's own memory {what}, and no one function can be named."),
            culprit: String::new(),
            confidence: Confidence::None,
            reasons,
        };
    };
    if blame::is_of_small_objects(&toucher.stack) {
        reasons.push(
            "Those pages were touched inside the allocator, which is how small objects grow. The \
             function that keeps them is often another, so capture its leaks."
                .into(),
        );
        let what = whole.did(ranking.bytes);
        let headline = format!("Memory for small objects {what}, and who keeps them is not known.");
        return Verdict { headline, culprit: String::new(), confidence: Confidence::None, reasons };
    }
    reasons.push(
        "First touch names the right function for large blocks. Where small objects are kept, it \
         often names another that allocates beside it."
            .into(),
    );
    let is_clear =
        share(toucher.bytes, whole.bytes) >= CLEAR_SHARE && toucher.samples >= ENOUGH_SAMPLES;
    blaming(toucher, whole, if is_clear { Confidence::Medium } else { Confidence::Low }, reasons)
}

fn unattributed(whole: &Whole<'_>) -> Option<String> {
    let MemoryRanking { unattributed_bytes, rows, .. } = whole.ranking;
    let mostly = match rows.iter().find(|row| !row.is_function).map(|row| &*row.function) {
        Some(BEFORE_THE_AGENT) => ": mostly it was in use before the agent began to watch",
        Some("[not sampled]") => ": mostly it came with no page fault that was sampled",
        Some(RUNTIME) => ": mostly the runtime touched it, as a garbage collector does",
        _ => "",
    };
    let part = percent(share(*unattributed_bytes, whole.bytes));
    (*unattributed_bytes > 0).then(|| format!("No function can be named for {part}{mostly}."))
}

fn by_heap_alone(facts: &KillAccount, killed: Timestamp, why_unread: &str) -> Verdict {
    let unread = format!("The container's memory was not read: {why_unread}.");
    let named = facts.heap.as_ref().and_then(|heap| main_holder(heap, killed));
    let Some((row, heap)) = named else {
        return Verdict {
            headline: "What filled the memory is not known.".into(),
            culprit: String::new(),
            confidence: Confidence::None,
            reasons: vec![unread],
        };
    };
    let part = percent(share(row.bytes, heap.bytes));
    let reason =
        format!("That is {part} of {}. Memory outside the heap is not known.", heap.name_in_heap());
    blaming(row, &heap, Confidence::Low, vec![reason, unread])
}

/// The function that stands out in a heap profile, if one does, and the heap that it is part of.
fn main_holder(heap: &MemoryRanking, killed: Timestamp) -> Option<(&MemorySuspect, Whole<'_>)> {
    let row = top_function(heap).filter(|row| share(row.bytes, heap.bytes) >= CLEAR_SHARE)?;
    Some((row, Whole { ranking: heap, bytes: heap.bytes, killed }))
}

fn blaming(
    row: &MemorySuspect,
    whole: &Whole<'_>,
    confidence: Confidence,
    reasons: Vec<String>,
) -> Verdict {
    Verdict {
        headline: format!("Memory from `{}` {}.", row.function, whole.did(row.bytes)),
        culprit: row.function.clone(),
        confidence,
        reasons,
    }
}

impl Whole<'_> {
    fn name(&self) -> String {
        let what = if self.ranking.since.is_empty() { "in use" } else { "of growth" };
        format!("the {} {what}", size(self.bytes))
    }

    fn name_in_heap(&self) -> String {
        match self.ranking.since.is_empty() {
            true => format!("the heap's {}", size(self.bytes)),
            false => format!("the heap's {} of growth", size(self.bytes)),
        }
    }

    /// Such as `grew by 200 MiB in the 9 min before the kill`.
    fn did(&self, bytes: u64) -> String {
        let Ok(since) = self.ranking.since.parse::<Timestamp>() else {
            return format!("was {} at the kill", size(bytes));
        };
        let time = match self.killed.duration_since(since).as_secs() {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", (seconds + 30) / 60),
            seconds => format!("{} h", (seconds + 1800) / 3600),
        };
        format!("grew by {} in the {time} before the kill", size(bytes))
    }
}

fn top_function(ranking: &MemoryRanking) -> Option<&MemorySuspect> {
    ranking.rows.iter().find(|row| row.is_function)
}

/// Other profilers write Java's packages with slashes, and leave out a Python method's class.
fn is_same(ours: &MemorySuspect, theirs: &MemorySuspect) -> bool {
    let [ours, theirs] = [ours, theirs].map(|row| lasting(&row.function).replace('/', "."));
    ours == theirs || ours.ends_with(&format!(".{theirs}"))
}

/// A kind's growth, or all of it if there is no earlier reading.
fn amount(kind: &MemoryKind) -> u64 {
    kind.grown_bytes.map_or(kind.bytes, |grown| grown.max(0) as u64)
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Only nothing is 0%, and only everything is 100%.
fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent > 0.0 && percent < 1.0 => "under 1%".into(),
        percent if percent > 99.0 && percent < 100.0 => "99%".into(),
        percent => format!("{percent:.0}%"),
    }
}
