//! Keeps the last profiles of a container in which the kernel has killed for want of memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pilotlight_client::go::Failure;
use pilotlight_profile::{Block, Profile, ProfileType};
use pilotlight_proto::capture::{self, Engine, Event};
use pilotlight_proto::go::{self, GoEvent};
use pilotlight_proto::v1::Delivery;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use super::engines::{add_timeline, encode, original, profile};
use super::heaps::{Heap, Heaps};
use super::supervisor::hand_in;
use super::unreported::KillCounters;
use super::{Key, Node, containers};
use crate::clock;
use crate::discovery::{Kill, Listed};
use crate::memory::BeforeKill;
use crate::recorder::REACH;
use crate::sys::monotonic_nanos;
use crate::target::CgroupId;
use crate::usage::Cgroups;

/// How much of the CPU profile before a kill is kept.
const LAST: SignedDuration = SignedDuration::from_secs(30);
/// The news of a kill can come after that of the container's end: this late, or with the next interval.
const REMEMBERED: Duration = Duration::from_secs(60);
/// A container that is killed again sooner, or a node with more kills, gets no more captures.
const LEAST_PAUSE: Duration = Duration::from_secs(60);
const MAX_IN_AN_HOUR: usize = 30;

/// What the sampler has counted, until `end`.
#[derive(Debug)]
pub(crate) struct Interval {
    pub(crate) end: Timestamp,
    pub(crate) cpu: Encoded,
    /// Empty unless it ended in a reading of memory.
    pub(crate) memory: Encoded,
    pub(crate) kills: Vec<BeforeKill>,
    /// For each OOM kill, the cgroup that ran out of memory and the monotonic time.
    pub(crate) victims: Vec<(CgroupId, u64)>,
}

impl Interval {
    /// The cgroups in which a process may have been killed, each with the monotonic time.
    fn suspects(&self) -> impl Iterator<Item = (CgroupId, u64)> {
        let by_pages = self.kills.iter().map(|kill| (kill.cgroup, kill.time_nanos));
        by_pages.chain(self.victims.iter().copied())
    }
}

/// A block, with the container of each of its slices.
#[derive(Debug, Default)]
pub(crate) struct Encoded {
    pub(crate) block: Vec<u8>,
    pub(crate) cgroups: Vec<CgroupId>,
}

impl Encoded {
    /// Adds a container's slices of the profile's type.
    fn merge_into(&self, profile: &mut Profile, cgroup: CgroupId) -> Result<(), String> {
        if self.cgroups.contains(&cgroup) {
            let mut block = Block::decode(&self.block).map_err(|error| error.to_string())?;
            let mut cgroups = self.cgroups.iter();
            block.slices.retain(|_| cgroups.next() == Some(&cgroup));
            profile.merge(&block, |_| true);
        }
        Ok(())
    }
}

/// The latest intervals, oldest first.
pub(super) type Intervals = VecDeque<Arc<Interval>>;

/// Keeps what a kill in the newest interval would need.
pub(super) fn remember(intervals: &mut Intervals, new: Interval) {
    let start = intervals.back().map_or(new.end, |before| before.end.min(new.end));
    intervals.retain(|interval| interval.end > start - LAST);
    // One that holds late samples is older than the last.
    intervals.insert(intervals.partition_point(|interval| interval.end <= new.end), Arc::new(new));
}

pub(super) async fn keep_last(node: Arc<Node>, cgroups: Cgroups, mut kills: mpsc::Receiver<Kill>) {
    let mut heaps = Heaps::new(node.go.clone(), cgroups.clone());
    let mut unreported = KillCounters::new(cgroups);
    let mut listing = node.listing.clone();
    listing.mark_changed();
    let mut intervals = node.intervals.subscribe();
    let mut searched_until = Timestamp::MIN;
    // Each with the time of its end.
    let mut known = BTreeMap::<CgroupId, (Listed, Option<Instant>)>::new();
    let mut kept = Vec::<(Instant, [String; 3])>::new();
    let mut tasks = JoinSet::new();
    loop {
        let next_reading = unreported.next_reading();
        let mut killed = Vec::new();
        let mut has_searched = false;
        tokio::select! {
            biased;
            Ok(()) = listing.changed() => {
                let listing = listing.borrow_and_update();
                known.values_mut().for_each(|(_, ended)| _ = ended.get_or_insert_with(Instant::now));
                known.extend(listing.iter().map(|listed| (listed.cgroup, (listed.clone(), None))));
                listing.iter().for_each(|listed| unreported.add(listed));
                heaps.follow(&listing);
            }
            Some(Kill { container_id, time }) = kills.recv() => {
                // Of a container's runs, the latest has the highest cgroup ID.
                let has_id = |listed: &&Listed| listed.target.container_id.as_ref() == Some(&container_id);
                let listed = known.values().map(|(listed, _)| listed).rfind(has_id);
                killed.extend(listed.map(|listed| (listed.cgroup, time)));
            }
            Ok(()) = intervals.changed() => {
                let all = intervals.borrow_and_update();
                let new = all.iter().filter(|interval| interval.end > searched_until);
                for (cgroup, nanos) in new.flat_map(|interval| interval.suspects()) {
                    killed.extend(unreported.confirm(cgroup).map(|cgroup| (cgroup, time_at(nanos))));
                }
                searched_until = all.back().map_or(searched_until, |newest| newest.end);
                has_searched = true;
            }
            () = sleep_until(next_reading.unwrap_or_else(Instant::now)), if next_reading.is_some() => {
                killed.extend(unreported.read().into_iter().map(|cgroup| (cgroup, clock::now())));
            }
            Some(_) = tasks.join_next() => {}
            () = heaps.step() => {}
        }
        for (cgroup, time) in killed {
            let Some((listed, _)) = known.get(&cgroup) else { continue };
            let name = listed.names().map(String::from);
            kept.retain(|(time, _)| time.elapsed() < Duration::from_secs(3600));
            let is_repeat =
                kept.iter().any(|(at, other)| *other == name && at.elapsed() < LEAST_PAUSE);
            if listed.exclusion.is_none() && !is_repeat && kept.len() < MAX_IN_AN_HOUR {
                kept.push((Instant::now(), name));
                let heap = heaps.latest.get(&cgroup).cloned();
                tasks.spawn(keep(node.clone(), listed.clone(), time, heap));
            }
        }
        if has_searched {
            known.retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < REMEMBERED));
            heaps.latest.retain(|cgroup, _| known.contains_key(cgroup));
            unreported.retain(|cgroup| known.contains_key(cgroup));
        }
    }
}

/// The time by the agent's clock, of a recent one by the kernel's.
fn time_at(nanos: u64) -> Timestamp {
    clock::now() - Duration::from_nanos(monotonic_nanos().saturating_sub(nanos))
}

async fn keep(node: Arc<Node>, listed: Listed, time: Timestamp, heap: Option<Heap>) {
    let mut delivery = Delivery {
        killed: Some(containers::describe(&listed)),
        started_unix_nanos: (time - LAST).as_nanosecond() as i64,
        ended_unix_nanos: time.as_nanosecond() as i64,
        ..Delivery::default()
    };
    let intervals = intervals_until(&node, time).await;
    let cgroup = listed.cgroup;
    let profiles = spawn_blocking(move || {
        let [resident, last_fault] = memory_of(&intervals, cgroup, time);
        [
            ("resident", resident),
            (capture::LAST_FAULT, last_fault),
            (Event::Cpu.name(), cpu_of(&intervals, cgroup)),
        ]
        .map(|(event, block)| profile(event, Engine::Ebpf.name(), block))
    });
    delivery.profiles.extend(profiles.await.into_iter().flatten());
    add_timeline(&node, cgroup, [time - REACH, time], &mut delivery).await;
    if let Some(heap) = heap {
        add_heap(&node, heap, time, &mut delivery).await;
    }
    let millis = node.clock.own_skew().correct(delivery.ended_unix_nanos) / 1_000_000;
    let key = Key { capture: capture::id(millis, rand::random()) as u64, index: 0 };
    tracing::info!(id = key.capture_id(), "keeping the last profiles before an OOM kill");
    hand_in(&node, key, delivery).await;
}

async fn add_heap(
    node: &Node,
    Heap { file, time, share }: Heap,
    killed: Timestamp,
    delivery: &mut Delivery,
) {
    let encode = move |mut block: Block| {
        clock::adopt(&mut block, time, time);
        block.encode().map_err(Failure::unreadable)
    };
    let block =
        node.go.parse(GoEvent::Heap, file.clone(), encode).await.map_err(|error| error.to_string());
    delivery.profiles.push(profile(GoEvent::Heap.name(), go::ENGINE, block));
    delivery.originals.push(original("pprof", file));
    let seconds = killed.duration_since(time).as_secs().max(0);
    let percent = 100.0 * share;
    let note = format!("the heap is of {seconds} s before the kill, at {percent:.0}% of the limit");
    delivery.notes.push(note);
}

/// Waits for the interval that has the kill in it.
async fn intervals_until(node: &Node, time: Timestamp) -> Intervals {
    let mut all = node.intervals.subscribe();
    tokio::select! {
        _ = all.wait_for(|all| all.back().is_some_and(|newest| newest.end >= time)) => {}
        () = node.stopping.cancelled() => {}
    }
    all.borrow().iter().filter(|interval| interval.end > time - LAST).cloned().collect()
}

fn cpu_of(intervals: &Intervals, cgroup: CgroupId) -> Result<Vec<u8>, String> {
    let mut profile = Profile::new(ProfileType::cpu());
    intervals.iter().try_for_each(|interval| interval.cpu.merge_into(&mut profile, cgroup))?;
    encode(&profile.into_block())
}

/// What was in memory, and the victim's last stack. With no victim known, it is the last reading.
fn memory_of(
    intervals: &Intervals,
    cgroup: CgroupId,
    time: Timestamp,
) -> [Result<Vec<u8>, String>; 2] {
    const NO_STACK: &str = "no stack was sampled of the process that was killed";
    const NO_READING: &str = "its memory had not been read yet, or the agent runs with --no-memory";
    let around =
        intervals.iter().filter(|interval| interval.end > time - SignedDuration::from_secs(1));
    if let Some(kill) =
        around.flat_map(|interval| &interval.kills).find(|kill| kill.cgroup == cgroup)
    {
        let last_fault = kill.last_fault.as_ref().ok_or(NO_STACK.to_owned());
        return [encode(&kill.resident), last_fault.and_then(encode)];
    }
    let is_reading = |interval: &&Arc<Interval>| {
        interval.end < time && interval.memory.cgroups.contains(&cgroup)
    };
    let reading = intervals.iter().rfind(is_reading).ok_or(NO_READING.to_owned());
    let resident = reading.and_then(|interval| {
        let mut profile = Profile::new(ProfileType::named("resident"));
        interval.memory.merge_into(&mut profile, cgroup)?;
        encode(&profile.into_block())
    });
    [resident, Err(NO_STACK.into())]
}
