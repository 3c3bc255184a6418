//! Holds a fresh heap profile of each scraped Go program that nears its memory limit, since a killed
//! one cannot be asked.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_proto::go::GoEvent;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::discovery::Listed;
use crate::scrape::{Endpoint, Fetcher};
use crate::target::CgroupId;
use crate::usage::Cgroups;

const TICK: Duration = Duration::from_secs(1);
/// The first is fetched at this share of the limit, and another after each step.
const FIRST_SHARE: f64 = 0.5;
const STEP: f64 = 0.05;
const STALE: Duration = Duration::from_secs(300);
/// The limit for all of the node's heap profiles. Those furthest from their limits make room.
const MAX_BYTES: usize = 16 << 20;
const MAX_FETCHES: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Heap {
    pub(super) file: Bytes,
    pub(super) time: Timestamp,
    /// Of its limit, the memory that it used then.
    pub(super) share: f64,
}

#[derive(Debug)]
struct Program {
    listed: Listed,
    endpoint: Endpoint,
    /// When it was last asked, and at which share.
    asked: Option<(Instant, f64)>,
}

#[derive(Debug)]
pub(super) struct Heaps {
    fetcher: Arc<Fetcher>,
    cgroups: Cgroups,
    programs: BTreeMap<CgroupId, Program>,
    pub(super) latest: BTreeMap<CgroupId, Heap>,
    fetches: JoinSet<Option<(CgroupId, Heap)>>,
    next_look: Instant,
}

impl Heaps {
    pub(super) fn new(fetcher: Arc<Fetcher>, cgroups: Cgroups) -> Self {
        let (programs, latest, fetches) = Default::default();
        Self { fetcher, cgroups, programs, latest, fetches, next_look: Instant::now() }
    }

    pub(super) fn follow(&mut self, listing: &[Listed]) {
        let program = |listed: &Listed| {
            let endpoint = self.fetcher.scraped_heap(listed)?;
            let asked = self.programs.get(&listed.cgroup).and_then(|known| known.asked);
            Some((listed.cgroup, Program { listed: listed.clone(), endpoint, asked }))
        };
        self.programs = listing.iter().filter_map(program).collect();
    }

    /// Does the next thing that is due. Nothing is lost if this is cancelled.
    pub(super) async fn step(&mut self) {
        tokio::select! {
            Some(fetched) = self.fetches.join_next() => self.keep(fetched.ok().flatten()),
            () = sleep_until(self.next_look), if !self.programs.is_empty() => self.look(),
            else => pending().await,
        }
    }

    fn look(&mut self) {
        self.next_look = Instant::now() + TICK;
        for (&cgroup, Program { listed, endpoint, asked }) in &mut self.programs {
            let Some(share) = self.cgroups.memory_share(&listed.target.directory) else { continue };
            let is_due =
                asked.is_none_or(|(time, then)| share >= then + STEP || time.elapsed() > STALE);
            if share >= FIRST_SHARE && is_due && self.fetches.len() < MAX_FETCHES {
                *asked = Some((Instant::now(), share));
                let (fetcher, endpoint) = (self.fetcher.clone(), endpoint.clone());
                self.fetches.spawn(async move {
                    let file =
                        fetcher.fetch(&endpoint, GoEvent::Heap, Duration::ZERO).await.ok()?;
                    Some((cgroup, Heap { file, time: crate::clock::now(), share }))
                });
            }
        }
    }

    fn keep(&mut self, fetched: Option<(CgroupId, Heap)>) {
        self.latest.extend(fetched);
        while self.latest.values().map(|heap| heap.file.len()).sum::<usize>() > MAX_BYTES {
            let safest = self.latest.iter().min_by(|a, b| a.1.share.total_cmp(&b.1.share));
            let Some((&safest, _)) = safest else { break };
            self.latest.remove(&safest);
        }
    }
}
