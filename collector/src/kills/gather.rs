//! Reads the evidence about a kill from the store.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::labels::label;
use pilotlight_profile::time::{TimeRange, timestamp};
use pilotlight_profile::{Block, ContainerCounters, Profile, ProfileType};
use pilotlight_proto::capture::{LAST_FAULT, OOM_KILL};
use pilotlight_proto::go::GoEvent;
use pilotlight_proto::v1::{Capture, CaptureTarget, Replica};

use super::evidence::{Evidence, Readings};
use super::{Kills, history, ranking, replicas};
use crate::memory;
use crate::query::{Detail, QueryError, Selection, Timeline};
use crate::store::{CaptureId, TargetKey, nanos};
use crate::text::selector;
use crate::working_sets::{
    KIND, LIMIT, MAX_SILENCE, Point, READING_INTERVAL, RECLAIMABLE, RESIDENT, points,
};

type Result<T> = std::result::Result<T, QueryError>;

const HEAP: &str = "inuse_space";
const WORKING_SET: [&str; 3] = [KIND, "!=", RECLAIMABLE];
const CURVE_STEPS: u32 = 90;
const MAX_REPLICAS: usize = 1000;
/// So many of the captures before a kill are searched for the same container's last one.
const MAX_EARLIER_CAPTURES: u32 = 200;

impl Kills {
    /// Continuous data that cannot be read costs the account a warning, and not its answer.
    pub(super) async fn gather(
        &self,
        capture: &Capture,
        target: &CaptureTarget,
    ) -> Result<Evidence> {
        let mut evidence = Evidence {
            id: capture.id.clone(),
            time: timestamp(capture.created_unix_nanos),
            target: target.clone(),
            ..Evidence::default()
        };
        self.read_delivered(&mut evidence).await?;
        match self.read_continuous(&mut evidence).await {
            Err(error @ (QueryError::TooLarge(_) | QueryError::Damaged(_))) => {
                evidence.warnings.push(format!("cannot read the time before the kill: {error}"));
            }
            read => read?,
        }
        evidence.warnings.dedup();
        Ok(evidence)
    }

    async fn read_delivered(&self, evidence: &mut Evidence) -> Result<()> {
        if let Some((last, counters)) = self.delivered(evidence, RESIDENT, RESIDENT).await? {
            let counter = |name| counters.get(name).copied().filter(|&value| value > 0);
            evidence.limit_bytes = counter("memory_limit_bytes");
            evidence.victim_pid = counter("victim_pid");
            evidence.resident = Some(Readings { last, earlier: None });
        }
        let last_fault = self.delivered(evidence, LAST_FAULT, RESIDENT).await?;
        evidence.last_fault = last_fault.map(|(profile, _)| profile);
        let heap = self.delivered(evidence, GoEvent::Heap.name(), HEAP).await?;
        evidence.heap = heap.map(|(last, _)| Readings { last, earlier: None });
        Ok(())
    }

    /// One of the kill's own profiles, with its counters. `None` if it has no samples.
    async fn delivered(
        &self,
        evidence: &mut Evidence,
        event: &str,
        type_name: &str,
    ) -> Result<Option<(Profile, ContainerCounters)>> {
        let results = &evidence.target.results;
        let piece = results.iter().position(|one| one.event == event && one.error.is_empty());
        let (Some(piece), Some(capture)) = (piece, CaptureId::parse(&evidence.id)) else {
            return Ok(None);
        };
        let bytes = self.store.read_piece(TargetKey { capture, index: 0 }, piece).await?;
        let profile_type = ProfileType::named(type_name);
        let naming = self.querier.symbols.naming().await?;
        let decode = move || {
            let mut block = Block::decode(&bytes?).ok()?;
            naming.name_block(&mut block).ok()?;
            let profile = Profile::from_blocks(profile_type, [&block]);
            Some((profile, block.slices.pop()?.counters))
        };
        let Some((profile, counters)) = memory::blocking(decode).await?.0 else {
            memory::check()?;
            evidence.warnings.push(format!("the kill's {event} profile is missing or corrupt"));
            return Ok(None);
        };
        memory::keep(profile.memory_bytes() + profile.analysis_bytes())?;
        let has_samples = profile.samples().len() > 0;
        Ok(has_samples.then_some((profile, counters)))
    }

    async fn read_continuous(&self, evidence: &mut Evidence) -> Result<()> {
        let earlier_kill = self.earlier_kill(evidence).await?;
        let onset = self.read_curve(evidence, earlier_kill).await?;
        if let Some(onset) = onset {
            let whole = evidence.container(RESIDENT, &[]);
            let earlier = self.at(evidence, &whole, onset.time, evidence.curve_step).await?;
            if let Some(resident) = &mut evidence.resident {
                resident.earlier = earlier.map(|profile| (onset.time, profile));
            }
        }
        if evidence.limit_bytes.is_none() {
            evidence.limit_bytes = self.last_limit(evidence).await?;
        }
        self.read_heap(evidence, earlier_kill, onset).await?;
        if let Some(resident) = evidence.resident.as_mut().filter(|it| ranking::has_new_agent(it)) {
            (resident.earlier, evidence.has_new_agent) = (None, true);
        }
        self.read_replicas(evidence, onset).await
    }

    async fn earlier_kill(&self, evidence: &Evidence) -> Result<Option<Timestamp>> {
        let ours = &evidence.target;
        let is_same = |other: &CaptureTarget| {
            [&other.node, &other.namespace, &other.pod, &other.container]
                == [&ours.node, &ours.namespace, &ours.pod, &ours.container]
        };
        let is_kill = |capture: &&Capture| {
            capture.request.as_ref().is_some_and(|asked| asked.requested_by == OOM_KILL)
                && capture.targets.iter().any(is_same)
        };
        let before = 0..nanos(evidence.time);
        let visible = self.querier.visible();
        let captures =
            self.store.catalog.captures(None, &before, MAX_EARLIER_CAPTURES, visible).await?;
        Ok(captures.iter().find(is_kill).map(|capture| timestamp(capture.created_unix_nanos)))
    }

    /// By the continuous profile, for a kill whose own does not say.
    async fn last_limit(&self, evidence: &Evidence) -> Result<Option<u64>> {
        let whole = evidence.container(RESIDENT, &[]);
        let lately = selection(&whole, evidence.time - MAX_SILENCE, evidence.time)?;
        let found = self.querier.timelines(&lately, READING_INTERVAL, &[LIMIT], 2).await?;
        let last_step = |line: &&Timeline| line.rates.iter().rposition(Option::is_some);
        let newest = found.lines.iter().max_by_key(last_step);
        Ok(newest.and_then(|line| label(&line.labels, LIMIT).parse().ok()))
    }

    /// Takes the shortest window in which the container grew, or else the first. Gives the onset.
    async fn read_curve(
        &self,
        evidence: &mut Evidence,
        earlier_kill: Option<Timestamp>,
    ) -> Result<Option<Point>> {
        let working_set = evidence.container(RESIDENT, &[WORKING_SET]);
        for window in history::WINDOWS {
            let from = evidence.time - window;
            let step = (window / CURVE_STEPS).max(READING_INTERVAL);
            let (all, step) = self.line(&working_set, from, evidence.time, step).await?;
            let life = history::life(&all, step, earlier_kill, evidence.time);
            let at_kill = evidence.resident.as_ref().map(|read| ranking::working_set(&read.last));
            let last_bytes =
                at_kill.map(|bytes| bytes as f64).or(life.last().map(|last| last.bytes));
            let onset = last_bytes.and_then(|bytes| history::onset(&life, bytes));
            let began_inside = life.first().is_none_or(|first| first.time > from + 2 * step);
            if onset.is_some() || evidence.curve.is_empty() {
                evidence.curve = life;
                evidence.curve_step = step;
            }
            if onset.is_some() || began_inside {
                return Ok(onset);
            }
        }
        Ok(None)
    }

    /// Adds the continuous heap profile from the onset, and the last one if the kill has none.
    async fn read_heap(
        &self,
        evidence: &mut Evidence,
        earlier_kill: Option<Timestamp>,
        onset: Option<Point>,
    ) -> Result<()> {
        let CaptureTarget { namespace, pod, container, .. } = &evidence.target;
        // A program that pushes its heap may give its pod, but not its namespace or its container.
        let [namespace, container] = [namespace, container].map(|name| regex::escape(name) + "|");
        let loose =
            [["pod", "=", pod], ["namespace", "=~", &namespace], ["container", "=~", &container]];
        let loose = (!pod.is_empty()).then(|| selector(HEAP, loose));
        for heap in [evidence.container(HEAP, &[])].into_iter().chain(loose) {
            let from = evidence.time - MAX_SILENCE;
            let (all, step) = self.line(&heap, from, evidence.time, READING_INTERVAL).await?;
            let is_ours =
                |point: &&Point| earlier_kill.is_none_or(|kill| point.time - step / 2 >= kill);
            // The last step may have a reading of the container that came next.
            let fullest = all.iter().filter(is_ours).max_by(|a, b| a.bytes.total_cmp(&b.bytes));
            let Some(fullest) = fullest else { continue };
            let mut last_time = evidence.time;
            if evidence.heap.is_none() {
                last_time = fullest.time;
                let last = self.at(evidence, &heap, last_time, step).await?;
                evidence.heap = last.map(|last| Readings { last, earlier: None });
            }
            if let Some(onset) = onset.filter(|onset| onset.time + step <= last_time) {
                let earlier = self.at(evidence, &heap, onset.time, evidence.curve_step).await?;
                if let Some(readings) = &mut evidence.heap {
                    readings.earlier = earlier.map(|profile| (onset.time, profile));
                }
            }
            evidence.heap_selector = Some(heap);
            break;
        }
        Ok(())
    }

    async fn read_replicas(&self, evidence: &mut Evidence, onset: Option<Point>) -> Result<()> {
        if evidence.target.workload.is_empty() {
            return Ok(());
        }
        let others =
            evidence.workload(RESIDENT, &[["pod", "!=", &evidence.target.pod], WORKING_SET]);
        let step = evidence.curve_step.max(READING_INTERVAL);
        let from = onset.map_or(evidence.time - history::WINDOWS[0], |onset| onset.time - step / 2);
        let selection = selection(&others, from, evidence.time)?;
        let found =
            self.querier.timelines(&selection, step, &["pod", "image"], MAX_REPLICAS).await?;
        let replica = |line: &Timeline| {
            let all = points(&found, line);
            let (first, last) = (all.first()?, all.last()?);
            let is_running = last.time + found.step / 2 + MAX_SILENCE >= evidence.time;
            let ran_throughout = all.len() > 1 && first.time <= from + 2 * found.step;
            is_running.then(|| Replica {
                pod: label(&line.labels, "pod").into(),
                image: label(&line.labels, "image").into(),
                working_set_bytes: last.bytes as u64,
                grown_bytes: ran_throughout.then(|| replicas::growth(&all)),
            })
        };
        evidence.replicas = found.lines.iter().filter_map(replica).collect();
        evidence.replicas.sort_by_key(|replica| std::cmp::Reverse(replica.working_set_bytes));
        if found.rest.is_some() {
            evidence
                .warnings
                .push(format!("only the {MAX_REPLICAS} largest replicas are compared"));
        }
        Ok(())
    }

    /// A level's recorded steps, and how long they really are.
    async fn line(
        &self,
        selector: &str,
        from: Timestamp,
        to: Timestamp,
        step: Duration,
    ) -> Result<(Vec<Point>, Duration)> {
        let found = self.querier.timelines(&selection(selector, from, to)?, step, &[], 1).await?;
        if found.reading.is_partial {
            return Err(QueryError::Damaged(found.warnings.join("; ")));
        }
        Ok((found.lines.first().map(|line| points(&found, line)).unwrap_or_default(), found.step))
    }

    /// A level's profile in the step around `middle`. `None` if it has no samples.
    async fn at(
        &self,
        evidence: &Evidence,
        selector: &str,
        middle: Timestamp,
        step: Duration,
    ) -> Result<Option<Profile>> {
        let selection =
            selection(selector, middle - step / 2, evidence.time.min(middle + step / 2))?;
        let merged = self.querier.merge_with(&selection, Detail::Labels, None).await?;
        if merged.profile.reading().is_partial {
            return Err(QueryError::Damaged(merged.warnings.join("; ")));
        }
        memory::keep(merged.profile.analysis_bytes())?;
        Ok(Some(merged.profile).filter(|profile| profile.total() > 0))
    }
}

fn selection(selector: &str, from: Timestamp, to: Timestamp) -> Result<Selection> {
    Ok(Selection { selector: selector.parse()?, range: TimeRange { from, to } })
}
