//! What to compact next, and when. All times are Unix nanoseconds.

use std::collections::BTreeMap;

use pilotlight_compact::{HOUR, MINUTE, SECOND, SPANS_KEPT_FOR, Tier};

use crate::store::catalog::{BlockRow, SegmentRow};

/// The stored bytes of new blocks that one merge takes, unless one is larger.
const FOLD_BYTES: u64 = 16 << 20;
const MAX_INPUTS: usize = 1000;
/// A larger block is not rewritten only to add a little to it.
const SMALL_BYTES: u64 = 256 << 10;

/// When a segment that is stored now should be split.
pub(in crate::store) fn split_time(last_time: i64, now: i64) -> i64 {
    now + if is_late(last_time, now) { 0 } else { 10 * SECOND }
}

/// When a block that is split off now should be joined with the others of its partition. All
/// partitions are due at the same moments, so that their merges share objects.
pub(super) fn fold_time(last_time: i64, now: i64) -> i64 {
    match is_late(last_time, now) {
        true => now + 5 * SECOND,
        false => (now / MINUTE + 1) * MINUTE,
    }
}

/// Whether data is over an hour old. More of its time may never come, so none is waited for.
fn is_late(time: i64, now: i64) -> bool {
    time < now - HOUR
}

/// The first of the segments, if they are due or enough for a job.
pub(super) fn segments_to_split(
    mut segments: Vec<SegmentRow>,
    max_bytes: u64,
    now: i64,
) -> Vec<SegmentRow> {
    let bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
    if bytes < max_bytes && segments.iter().all(|segment| segment.due_at > now) {
        return Vec::new();
    }
    keep_within(&mut segments, max_bytes, |segment| segment.bytes);
    segments
}

/// Blocks of a partition to rewrite together. Those with no dictionary of their own share one.
pub(super) fn blocks_to_merge(
    blocks: &[BlockRow],
    max_bytes: u64,
    now: i64,
) -> Option<Vec<BlockRow>> {
    // A rest that ends later than any new block's is that of a block that could not be read.
    let is_new = |b: &BlockRow| (1..=now + MINUTE).contains(&b.rests_until);
    let mut new: Vec<_> = blocks.iter().copied().filter(is_new).collect();
    if new.iter().any(|block| block.rests_until <= now) {
        new.sort_by_key(|block| block.rests_until);
        let shared = new.iter().find_map(|block| block.dictionary);
        new.retain(|block| block.dictionary.is_none() || block.dictionary == shared);
        keep_within(&mut new, FOLD_BYTES.min(max_bytes), |block| block.place.length);
        return Some(new);
    }
    let mut groups = BTreeMap::<_, Vec<BlockRow>>::new();
    for block in blocks.iter().filter(|b| b.rests_until == 0) {
        let tier = block.tier.aged(block.first_time, now);
        if tier.begins(block.first_time) <= now {
            let window = tier.window(block.first_time).start;
            groups.entry((tier, window, block.dictionary)).or_default().push(*block);
        }
    }
    groups.into_iter().find_map(|((tier, ..), group)| worth_merging(group, tier, max_bytes))
}

fn worth_merging(mut group: Vec<BlockRow>, tier: Tier, max_bytes: u64) -> Option<Vec<BlockRow>> {
    // Those that are too fine come first, in order of time, so that each hour stays together.
    let order =
        |b: &BlockRow| if b.tier < tier { (0, b.first_time) } else { (1, b.place.length as i64) };
    group.sort_by_key(order);
    keep_within(&mut group, max_bytes, |block| block.place.length);
    while let Some((last, rest)) = group.split_last()
        && last.tier == tier
        && last.place.length > SMALL_BYTES.max(4 * rest.iter().map(|b| b.place.length).sum::<u64>())
    {
        group.pop();
    }
    (group.len() > 1 || group.first()?.tier < tier).then_some(group)
}

/// When there may next be something to do with a block, if there is nothing now.
pub(super) fn due_time(block: &BlockRow, now: i64) -> i64 {
    if block.rests_until > now {
        return block.rests_until;
    }
    let changes = Tier::AGES.into_iter().map(|tier| tier.begins(block.first_time));
    let next = changes.filter(|&time| time > now).min().unwrap_or(i64::MAX);
    next.min(expiry(block).unwrap_or(i64::MAX))
}

/// When a block is deleted whatever the store's bounds are, if it is one of spans.
pub(super) fn expiry(block: &BlockRow) -> Option<i64> {
    (block.tier == Tier::Spans).then(|| block.last_time.saturating_add(SPANS_KEPT_FOR))
}

/// Keeps the first item, and those after it that fit.
fn keep_within<T>(items: &mut Vec<T>, limit: u64, bytes: impl Fn(&T) -> u64) {
    let mut sum = 0;
    let fitting = items.iter().take(MAX_INPUTS).take_while(|item| {
        sum += bytes(item);
        sum <= limit
    });
    let fitting = fitting.count();
    items.truncate(fitting.max(1));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{BlockId, BlockRange, DictionaryId, ObjectId, PartitionId};

    fn block(id: i64, tier: Tier, minute: i64, length: u64) -> BlockRow {
        BlockRow {
            id: BlockId(id),
            partition: PartitionId(1),
            dictionary: Some(DictionaryId(1)),
            tier,
            first_time: minute * MINUTE,
            last_time: minute * MINUTE,
            place: BlockRange { object: ObjectId::compacted(id), offset: 0, length },
            rests_until: 0,
            due_at: 0,
        }
    }

    fn chosen(blocks: &[BlockRow], minute: i64) -> Vec<i64> {
        let mut ids: Vec<_> = blocks_to_merge(blocks, 48 << 20, minute * MINUTE)
            .into_iter()
            .flatten()
            .map(|b| b.id.0)
            .collect();
        ids.sort_unstable();
        ids
    }

    /// Ten minutes are merged once they are over, and an hour once it is an hour old.
    #[test]
    fn blocks_wait_for_their_window() {
        let blocks = [1, 2, 15].map(|minute| block(minute, Tier::Recent, minute, 100));
        assert_eq!(chosen(&blocks, 11), [0; 0]);
        assert_eq!(due_time(&blocks[0], 11 * MINUTE), 12 * MINUTE);
        assert_eq!(chosen(&blocks, 12), [1, 2]);
        assert_eq!(chosen(&blocks[2..], 119), [0; 0]);
        assert_eq!(chosen(&blocks, 120), [1, 2, 15]);
    }

    /// New blocks are joined when the first is due, but never those of two dictionaries.
    #[test]
    fn new_blocks_are_joined() {
        let new = |id, dictionary: Option<i64>| BlockRow {
            dictionary: dictionary.map(DictionaryId),
            rests_until: 2 * MINUTE + id,
            ..block(id, Tier::Recent, 1, 100)
        };
        let blocks = [new(0, None), new(1, Some(7)), new(2, Some(8)), new(3, None)];
        assert_eq!(chosen(&blocks, 1), [0; 0]);
        assert_eq!(chosen(&blocks, 2), [0, 1, 3]);
    }

    /// A trickle of late data is merged with itself, and does not have a large block rewritten.
    #[test]
    fn large_block_is_spared() {
        let late = |id| block(id, Tier::Minutes, 5, 1000);
        let blocks = [block(1, Tier::Minutes, 0, 10 << 20), late(2), late(3)];
        assert_eq!(chosen(&blocks, 200), [2, 3]);
        assert_eq!(chosen(&blocks[..2], 200), [0; 0]);
    }

    /// Blocks too large to merge are still made coarser, and then left alone.
    #[test]
    fn jobs_are_bounded() {
        let huge = |tier| [1, 2].map(|id| block(id, tier, id * 60, 40 << 20));
        assert_eq!(chosen(&huge(Tier::Joined), 12_000), [1]);
        assert_eq!(chosen(&huge(Tier::Hours), 12_000), [0; 0]);
    }
}
