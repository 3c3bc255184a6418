//! Limits the series that have had data in the last 15 minutes: for each source, so that pushes
//! cannot crowd out agents, and for each workload, so that one pusher cannot crowd out the others.

use std::collections::{HashMap, HashSet};
use std::fmt;

use futures_util::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::Labels;
use strum::{Display, EnumString, IntoStaticStr};

use super::{Catalog, IDS_PER_STATEMENT, SeriesCache, SliceRow, from_json, label, list, nanos};
use crate::store::{PartitionId, PendingBatch, Result, SeriesId};

const ACTIVE_FOR: SignedDuration = SignedDuration::from_mins(15);
const RECOUNT_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// How a series came, as its label `source` says.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Source {
    Ebpf,
    Scrape,
    Import,
    /// With any source that a sender has made up.
    Push,
}

impl Source {
    pub(crate) fn of(labels: &Labels) -> Self {
        label(labels, "source").parse().unwrap_or(Self::Push)
    }

    pub(crate) fn is_agents(self) -> bool {
        matches!(self, Self::Ebpf | Self::Scrape)
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct SeriesLimits {
    pub(in crate::store) of_source: u64,
    /// For each type. Agents file the services of all hosts as one workload.
    pub(in crate::store) of_agents_workload: u64,
    pub(in crate::store) of_pushed_workload: u64,
}

impl Default for SeriesLimits {
    fn default() -> Self {
        Self { of_source: 1_000_000, of_agents_workload: 200_000, of_pushed_workload: 20_000 }
    }
}

/// The limit that a new series would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Excess {
    Source(u64),
    Workload(u64),
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whose, limit) = match self {
            Self::Source(limit) => ("source", limit),
            Self::Workload(limit) => ("workload", limit),
        };
        write!(
            f,
            "the {whose} is at its limit of {limit} active series \
             (look for a label that has a new value in each profile)"
        )
    }
}

#[derive(Debug, Default)]
struct Counts {
    by_source: HashMap<Source, u64>,
    by_partition: HashMap<PartitionId, u64>,
}

impl Counts {
    fn add(&mut self, source: Source, partition: PartitionId, series: u64) {
        *self.by_source.entry(source).or_default() += series;
        *self.by_partition.entry(partition).or_default() += series;
    }

    fn of(&self, slice: &SliceRow) -> [u64; 2] {
        let counts = [self.by_source.get(&slice.source), self.by_partition.get(&slice.partition)];
        counts.map(|count| count.copied().unwrap_or(0))
    }
}

/// One collector's count of the active series. What others admit shows at the next recount.
#[derive(Debug)]
pub(super) struct ActiveSeries {
    limits: SeriesLimits,
    counts: Counts,
    counted: Timestamp,
}

impl ActiveSeries {
    pub(super) fn new(limits: SeriesLimits) -> Self {
        Self { limits, counts: Counts::default(), counted: Timestamp::UNIX_EPOCH }
    }

    /// Counts a batch's series that are `new`, and takes them out of that set. If some have no
    /// room, it gives those and changes nothing.
    fn admit(
        &mut self,
        slices: &[SliceRow],
        new: &mut HashSet<SeriesId>,
    ) -> HashMap<SeriesId, Excess> {
        let SeriesLimits { of_source, of_agents_workload, of_pushed_workload } = self.limits;
        let mut added = Counts::default();
        let mut fitting = HashMap::new();
        let mut excess = HashMap::new();
        for slice in slices.iter().filter(|slice| new.contains(&slice.series)) {
            if fitting.contains_key(&slice.series) {
                continue;
            }
            let of_workload =
                if slice.source.is_agents() { of_agents_workload } else { of_pushed_workload };
            let [before, now] = [&self.counts, &added].map(|counts| counts.of(slice));
            if before[1] + now[1] >= of_workload {
                excess.insert(slice.series, Excess::Workload(of_workload));
            } else if before[0] + now[0] >= of_source {
                excess.insert(slice.series, Excess::Source(of_source));
            } else {
                added.add(slice.source, slice.partition, 1);
                fitting.insert(slice.series, slice);
            }
        }
        if excess.is_empty() {
            for (series, slice) in fitting {
                new.remove(&series);
                self.counts.add(slice.source, slice.partition, 1);
            }
        }
        excess
    }
}

impl Catalog {
    /// For each batch, its series that have no room. Those of a batch with none count from now on.
    pub(in crate::store) async fn admit(
        &self,
        batches: &[PendingBatch],
        series_cache: &mut SeriesCache,
        now: Timestamp,
    ) -> Result<Vec<HashMap<SeriesId, Excess>>> {
        let since = now - ACTIVE_FOR;
        if now.duration_since(series_cache.active.counted).abs() > RECOUNT_AFTER {
            series_cache.forget_older_than(ACTIVE_FOR, now);
            series_cache.active.counts = self.count_active(since).await?;
            series_cache.active.counted = now;
        }
        let series = batches.iter().flat_map(PendingBatch::slices).map(|slice| slice.series);
        let mut new = HashSet::from_iter(series.filter(|&id| !series_cache.lists(id)));
        for ids in Vec::from_iter(new.iter().copied()).chunks(IDS_PER_STATEMENT) {
            let sql = format!("SELECT id, touched_at FROM series WHERE id IN ({})", list(ids));
            for (id, touched_at) in self.select::<(SeriesId, i64)>(sql).await? {
                if touched_at > nanos(since) {
                    new.remove(&id);
                }
            }
        }
        let active = &mut series_cache.active;
        Ok(batches.iter().map(|batch| active.admit(batch.slices(), &mut new)).collect())
    }

    async fn count_active(&self, since: Timestamp) -> Result<Counts> {
        // The `+` keeps SQLite from walking every series in order of partition.
        let select = sqlx::query_as::<_, (PartitionId, String, i64)>(
            "SELECT id, labels, active FROM partitions JOIN (
               SELECT partition_id, COUNT(*) AS active FROM series WHERE touched_at > $1
               GROUP BY +partition_id, partition_id
             ) AS counts ON partition_id = id",
        );
        let mut rows = select.bind(nanos(since)).fetch(&self.readers);
        let mut counts = Counts::default();
        while let Some((partition, labels, series)) = rows.try_next().await? {
            counts.add(Source::of(&from_json(&labels)?), partition, series as u64);
        }
        Ok(counts)
    }
}
