//! Loads a workload's past through the normal ingest path, with many slices in each batch.

use std::ops::Range;

use anyhow::Result;
use pilotlight_profile::Block;

use crate::batch::{self, Encoded, Place};
use crate::fleet::{BATCH_SAMPLES, CONTAINERS, Fleet, INTERVAL_SECONDS, PODS, Replica};
use crate::in_parallel;
use crate::subject::Subject;

pub(crate) const MINUTE: i64 = 60;
pub(crate) const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The samples that `pods` take in some seconds.
fn samples(pods: usize, seconds: i64) -> usize {
    pods * BATCH_SAMPLES * seconds as usize / CONTAINERS / INTERVAL_SECONDS as usize
}

/// The pod that lasts, for a query to ask about.
pub(crate) fn lasting_pod(workload: usize) -> String {
    Replica { workload, number: 0, node: 0 }.pod_of_generation(0)
}

/// Minutes as agents would have sent them: a slice for each pod and ten seconds. None repeats.
pub(crate) struct Detail {
    workload: usize,
    pods: usize,
    pub(crate) minutes: Vec<Encoded>,
}

impl Detail {
    pub(crate) fn draw(
        fleet: &Fleet,
        workload: usize,
        pods: usize,
        minutes: usize,
    ) -> Result<Self> {
        let minute = |minute| Encoded::new(&Self::minute(fleet, workload, pods, minute));
        Ok(Self { workload, pods, minutes: in_parallel(minutes, minute)? })
    }

    /// The same block every time.
    pub(crate) fn minute(fleet: &Fleet, workload: usize, pods: usize, minute: usize) -> Block {
        let slices = pods * (MINUTE / INTERVAL_SECONDS) as usize;
        batch::draw(fleet, minute, &vec![(workload, samples(1, INTERVAL_SECONDS)); slices])
    }

    pub(crate) fn samples(&self) -> u64 {
        self.minutes.iter().flat_map(|minute| &minute.counts).sum()
    }

    pub(crate) fn load(&self, subject: &Subject, from: i64) -> Result<()> {
        for (minute, start) in self.minutes.iter().zip((from..).step_by(MINUTE as usize)) {
            let starts = (start..start + MINUTE).step_by(INTERVAL_SECONDS as usize);
            let places = starts.flat_map(|start| (0..self.pods).map(move |n| self.place(n, start)));
            subject.push(minute.placed(places)?)?;
        }
        Ok(())
    }

    fn place(&self, number: usize, start: i64) -> Place {
        let replica = Replica { workload: self.workload, number, node: number };
        let pod = if number == 0 { lasting_pod(self.workload) } else { replica.pod(start) };
        (replica.labels(pod), start, start + INTERVAL_SECONDS)
    }
}

/// Loads a span of whole `step`s, in each of which one pod has the samples of all 150. A batch has
/// up to `slices` steps, and the samples repeat after `pool` batches. Gives the number of samples.
pub(crate) fn load_coarse(
    subject: &Subject,
    fleet: &Fleet,
    workload: usize,
    span: Range<i64>,
    Coarse { step, slices, pool }: Coarse,
) -> Result<u64> {
    let starts: Vec<_> = span.step_by(step as usize).collect();
    let replica = Replica { workload, number: 1, node: 1 };
    let (mut drawn, mut sent) = (Vec::<Encoded>::new(), 0);
    for (index, starts) in starts.chunks(slices).enumerate() {
        let slot = if index < pool || starts.len() < slices { drawn.len() } else { index % pool };
        if slot == drawn.len() {
            let shape = vec![(workload, samples(PODS, step)); starts.len()];
            let seed = starts[0] as usize * 1000 + workload;
            drawn.push(Encoded::new(&batch::draw(fleet, seed, &shape))?);
        }
        let place = |&start: &i64| (replica.labels(replica.pod(start)), start, start + step);
        subject.push(drawn[slot].placed(starts.iter().map(place))?)?;
        sent += drawn[slot].counts.iter().sum::<u64>();
    }
    Ok(sent)
}

#[derive(Clone, Copy)]
pub(crate) struct Coarse {
    pub(crate) step: i64,
    pub(crate) slices: usize,
    pub(crate) pool: usize,
}
