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
    release: usize,
    pods: usize,
    pub(crate) minutes: Vec<Encoded>,
}

impl Detail {
    pub(crate) fn draw(
        fleet: &Fleet,
        [workload, release]: [usize; 2],
        pods: usize,
        minutes: usize,
    ) -> Result<Self> {
        let minute = |minute| Encoded::new(&Self::minute(fleet, [workload, release], pods, minute));
        Ok(Self { workload, release, pods, minutes: in_parallel(minutes, minute)? })
    }

    /// The same block every time.
    pub(crate) fn minute(
        fleet: &Fleet,
        [workload, release]: [usize; 2],
        pods: usize,
        minute: usize,
    ) -> Block {
        let slices = pods * (MINUTE / INTERVAL_SECONDS) as usize;
        batch::draw(
            fleet,
            [minute, release],
            &vec![(workload, samples(1, INTERVAL_SECONDS)); slices],
        )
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

    /// Each node's intervals begin at a second of their own.
    fn place(&self, number: usize, start: i64) -> Place {
        let replica = Replica { workload: self.workload, number, node: number };
        let pod = if number == 0 { lasting_pod(self.workload) } else { replica.pod(start) };
        let start = start + number as i64 % INTERVAL_SECONDS - INTERVAL_SECONDS / 2;
        (replica.labels(pod, self.release), start, start + INTERVAL_SECONDS)
    }
}

/// Loads a span of whole `step`s, in each of which one pod has the samples of all 150. A batch has
/// up to `slices` steps, and all batches have the same samples. Gives the number of samples.
pub(crate) fn load_coarse(
    subject: &Subject,
    fleet: &Fleet,
    [workload, release]: [usize; 2],
    span: Range<i64>,
    Coarse { step, slices }: Coarse,
) -> Result<u64> {
    let starts: Vec<_> = span.step_by(step as usize).collect();
    let replica = Replica { workload, number: 1, node: 1 };
    let (mut last, mut sent) = (None::<Encoded>, 0);
    for starts in starts.chunks(slices) {
        let drawn = match last.take().filter(|drawn| drawn.counts.len() == starts.len()) {
            Some(drawn) => drawn,
            None => {
                let shape = vec![(workload, samples(PODS, step)); starts.len()];
                let seed = starts[0] as usize * 1000 + workload;
                Encoded::new(&batch::draw(fleet, [seed, release], &shape))?
            }
        };
        let place = |&start: &i64| {
            let mut labels = replica.labels(replica.pod(start), release);
            // It stands for the pods of many nodes.
            labels.remove("node");
            (labels, start, start + step)
        };
        subject.push(drawn.placed(starts.iter().map(place))?)?;
        sent += drawn.counts.iter().sum::<u64>();
        last = Some(drawn);
    }
    Ok(sent)
}

/// How [`load_coarse`] divides its span.
#[derive(Clone, Copy)]
pub(crate) struct Coarse {
    /// The seconds of one slice.
    pub(crate) step: i64,
    /// The most slices in one batch.
    pub(crate) slices: usize,
}
