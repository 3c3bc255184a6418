//! The transaction that settles a group of batches.

use jiff::Timestamp;
use pilotlight_profile::offer::StoredStack;
use pilotlight_profile::sample_labels::{IDS, SPAN_ID};
use pilotlight_profile::table::IndexSet;
use pilotlight_profile::{ProfileType, SampleLabels, Slice, Stacks};
use pilotlight_proto::v1::ack::Outcome;

use super::pool::Connection;
use super::recordings::{self, recording_node};
use super::series_cache::{id_of, json, partition_json};
use super::{Catalog, IDS_PER_STATEMENT, PAGE_BYTES, SeriesCache, Source, nanos, refusals, run};
use crate::store::compaction::split_time;
use crate::store::garbage::check_not_orphaned;
use crate::store::{
    BlockRange, DictionaryId, ObjectId, PartitionId, PendingBatch, Position, Result, SeriesId,
    StoreError,
};

/// What a row of `slices` takes with its two indexes, a little over.
const ROW_BYTES: u64 = 128;

/// What the catalog keeps of a slice.
#[derive(Debug)]
pub(crate) struct SliceRow {
    pub(super) series: SeriesId,
    pub(super) partition: PartitionId,
    pub(super) source: Source,
    pub(super) profile_type: ProfileType,
    pub(super) labels: String,
    pub(in crate::store) middle: i64,
    pub(in crate::store) duration: i64,
    pub(super) node: Option<String>,
    total: u128,
    /// The one that has the stacks which its block lacks.
    dictionary: Option<DictionaryId>,
    /// Its samples' sets of labels. IDs have no value here.
    pub(super) sample_labels: Vec<SampleLabels>,
}

impl SliceRow {
    pub(crate) fn new(slice: &Slice, stacks: &Stacks) -> Self {
        let counted = slice.samples.iter().filter(|sample| sample.count > 0 || sample.value > 0);
        let stored = counted.clone().find_map(|sample| StoredStack::at(stacks, sample.stack));
        let sets = IndexSet::from_iter(counted.map(|sample| &sample.labels));
        let sets = IndexSet::from_iter(sets.into_iter().map(without_values_of_ids));
        let profile_type = slice.series.profile_type.clone();
        let labels = json(&slice.series.labels);
        let duration = nanos(slice.end).saturating_sub(nanos(slice.start));
        Self {
            series: SeriesId(id_of(&profile_type, &labels)),
            partition: PartitionId(id_of(&profile_type, &partition_json(&slice.series.labels))),
            source: Source::of(&slice.series.labels),
            profile_type,
            labels,
            middle: nanos(slice.start) + duration / 2,
            duration,
            node: recording_node(&slice.series.labels).map(String::from),
            total: slice.total(),
            dictionary: stored.map(|stored| DictionaryId(stored.dictionary)),
            sample_labels: sets.into_iter().collect(),
        }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let sets = self.sample_labels.iter().map(|set| size_of_val(set) + set.memory_bytes());
        2 * (size_of::<Self>() + self.labels.len()) + sets.sum::<usize>()
    }
}

fn without_values_of_ids(set: &SampleLabels) -> SampleLabels {
    if !set.has_ids() {
        return set.clone();
    }
    let pairs =
        set.iter().map(|(name, value)| (name, if IDS.contains(&name) { "" } else { value }));
    // A condition on this is met by the outermost span too.
    SampleLabels::of_pairs(pairs.chain([(SPAN_ID, "")]).collect())
}

impl Catalog {
    /// Advances each spool's mark and lists the blocks that won, and says whether there were any.
    /// The blocks of all `batches`, in order, are already in `segment`.
    pub(in crate::store) async fn commit(
        &self,
        segment: ObjectId,
        batches: &[&PendingBatch],
        series_cache: &mut SeriesCache,
        now: Timestamp,
    ) -> Result<(Vec<Outcome>, bool)> {
        let mut transaction = self.begin().await?;
        series_cache.distrust(std::mem::take(&mut *self.deleted_series.lock()));
        let mut outcomes = Vec::with_capacity(batches.len());
        let mut offset = 0;
        let mut slices = Vec::new();
        let mut refused = Vec::new();
        let mut readings = super::LastReadings::new();
        for PendingBatch { position, contents, refusals } in batches {
            let length = contents.as_ref().map_or(0, |contents| contents.block.len() as u64);
            let block = BlockRange { object: segment, offset, length };
            offset += length;
            if let Some(position) = position
                && !advance_mark(&mut transaction, *position, now).await?
            {
                outcomes.push(Outcome::Duplicate);
                continue;
            }
            refused.extend_from_slice(refusals);
            if let Some(contents) = contents {
                slices.extend(contents.slices.iter().map(|slice| (slice, block)));
                readings.extend(contents.readings.clone());
                outcomes.push(Outcome::Stored);
            } else {
                outcomes.push(Outcome::Refused);
            }
        }
        let dictionaries = slices.iter().filter_map(|(slice, _)| slice.dictionary).collect();
        if !self.lock_dictionaries(&mut transaction, &dictionaries, "FOR KEY SHARE").await? {
            return Err(StoreError::DictionaryGone);
        }
        let rows = slices.iter().map(|&(slice, _)| slice).collect();
        let written = series_cache.write(&mut transaction, rows, now).await?;
        recordings::extend(&mut transaction, slices.iter().map(|&(slice, _)| slice)).await?;
        for slices in slices.chunks(IDS_PER_STATEMENT) {
            run(&mut transaction, insert_slices(slices)).await?;
        }
        if let Some(last_time) = slices.iter().map(|(slice, _)| slice.middle).max() {
            let insert = "INSERT INTO segments (id, footprint_bytes, last_time, due_at)
                          VALUES ($1, $2, $3, $4)";
            let footprint = offset.next_multiple_of(PAGE_BYTES) + slices.len() as u64 * ROW_BYTES;
            let due_at = split_time(last_time, nanos(now));
            let insert = statement!(insert, segment.number, footprint as i64, last_time, due_at);
            insert.execute(&mut transaction).await?;
            check_not_orphaned(segment)?;
        }
        refusals::write(&mut transaction, refused).await?;
        super::readings::write(&mut transaction, readings, now).await?;
        transaction.commit().await?;
        series_cache.trust(written, now);
        Ok((outcomes, !slices.is_empty()))
    }

    pub(in crate::store) async fn forget_spools(
        &self,
        before: Timestamp,
        pushes_before: Timestamp,
    ) -> Result<()> {
        let delete = "DELETE FROM spools WHERE updated_at < $1 OR (mark = $2 AND updated_at < $3)";
        self.write(statement!(delete, nanos(before), Position::PUSH, nanos(pushes_before))).await
    }
}

/// Moves a spool's mark up to a batch. False if it is already there or beyond.
async fn advance_mark(
    connection: &mut Connection,
    position: Position,
    now: Timestamp,
) -> sqlx::Result<bool> {
    let upsert = "INSERT INTO spools (id, mark, updated_at) VALUES ($1, $2, $3)
        ON CONFLICT (id) DO UPDATE SET mark = excluded.mark, updated_at = excluded.updated_at
        WHERE spools.mark < excluded.mark";
    let upsert =
        statement!(upsert, format!("{:032x}", position.spool), position.sequence, nanos(now));
    Ok(upsert.execute(connection).await?.rows_affected() > 0)
}

fn insert_slices(slices: &[(&SliceRow, BlockRange)]) -> String {
    let row = |(slice, block): &(&SliceRow, BlockRange)| {
        let SliceRow { series: SeriesId(series), middle, duration, total, .. } = slice;
        let BlockRange { object: ObjectId { number, .. }, offset, length } = block;
        let dictionary = slice.dictionary.map_or(0, i64::from);
        let (high, low) = (total >> 32, *total as u32);
        format!(
            "({series},{middle},{duration},{number},{offset},{length},{high},{low},{dictionary})"
        )
    };
    format!(
        "INSERT INTO slices (series_id, middle, duration, segment_id, block_offset, block_length,
                             total_high, total_low, dictionary_id) VALUES {}",
        slices.iter().map(row).collect::<Vec<_>>().join(",")
    )
}
