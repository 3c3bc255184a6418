//! Lays what one job has merged out in few objects. A bucket charges for each that is written.
//!
//! An object goes only with its last user, so things share one only if they are rewritten or deleted
//! at about the same time: the newest blocks of one window, or the tails of growing dictionaries.

use std::collections::BTreeMap;

use bytes::Bytes;
use pilotlight_compact::{Compacted, DAY, Tier};

use super::describe;
use crate::store::catalog::{BlockRow, Change, DictionaryRow};
use crate::store::{BlockRange, DictionaryId, ObjectId, PartitionId};

/// A dictionary gathers stacks that never recur, so it is closed at this age.
const OPEN_FOR: i64 = 7 * DAY;

pub(super) type Objects = Vec<(ObjectId, Vec<Bytes>)>;

/// What has been made of some blocks of one partition, and is yet to be stored.
#[derive(Debug)]
pub(super) struct Rewritten {
    pub(super) partition: PartitionId,
    pub(super) inputs: Vec<BlockRow>,
    pub(super) blocks: Vec<Compacted>,
    pub(super) dictionary: DictionaryId,
    /// As it was read, unless it is new.
    pub(super) old: Option<DictionaryRow>,
    pub(super) growth: Option<Growth>,
    pub(super) is_full: bool,
}

/// How to store a dictionary that has grown.
#[derive(Debug)]
pub(super) struct Growth {
    /// Whether `bytes` are all of it, or else all that follows its base.
    pub(super) is_base: bool,
    pub(super) bytes: Vec<u8>,
}

impl Rewritten {
    pub(super) fn stored_bytes(&self) -> usize {
        let dictionary = self.growth.as_ref().map_or(0, |growth| growth.bytes.len());
        dictionary + self.blocks.iter().map(|block| block.bytes.len()).sum::<usize>()
    }
}

/// Whether a block is soon merged again, or else deleted with all others of its time.
pub(super) fn is_short_lived(block: &Compacted) -> bool {
    matches!(block.tier, Tier::Recent | Tier::Spans)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pack {
    Blocks { tier: Tier, window: i64, is_first_merge: bool },
    Tails,
}

struct Layout {
    objects: Objects,
    /// The index of each in `objects`, and its length so far.
    packs: BTreeMap<Pack, (usize, u64)>,
    first_number: i64,
}

impl Layout {
    /// With no pack, the bytes get an object of their own.
    fn place(&mut self, pack: Option<Pack>, bytes: Vec<u8>) -> BlockRange {
        let mut own = (self.objects.len(), 0);
        let (index, end) = match pack {
            Some(pack) => self.packs.entry(pack).or_insert(own),
            None => &mut own,
        };
        if *index == self.objects.len() {
            // Counting up keeps the many objects of one job from drawing the same number.
            self.objects.push((ObjectId::compacted(self.first_number + *index as i64), Vec::new()));
        }
        let (object, pieces) = &mut self.objects[*index];
        let place = BlockRange { object: *object, offset: *end, length: bytes.len() as u64 };
        *end += place.length;
        pieces.push(bytes.into());
        place
    }
}

/// The objects to write, and the change that lists them.
pub(super) fn lay_out(all: Vec<Rewritten>, now: i64) -> (Objects, Change) {
    let first_number = ObjectId::new_number();
    let mut layout = Layout { objects: Vec::new(), packs: BTreeMap::new(), first_number };
    let mut change = Change::default();
    for Rewritten { partition, inputs, blocks, dictionary: id, old, growth, is_full } in all {
        // The next merge of such a block writes the tail again, so none holds on to a pack for long.
        let tail_is_packed = blocks.iter().any(|block| block.tier == Tier::Recent);
        let new = match (growth, old) {
            (Some(Growth { is_base: false, bytes }), Some(old)) => {
                let tail = Some(layout.place(tail_is_packed.then_some(Pack::Tails), bytes));
                Some(DictionaryRow { tail, tail_is_packed, ..old })
            }
            (Some(Growth { bytes, .. }), _) => Some(DictionaryRow {
                id,
                partition,
                open_until: old.map_or(now + OPEN_FOR, |old| old.open_until),
                base: layout.place(None, bytes),
                tail: None,
                tail_is_packed: false,
            }),
            (None, _) => old.filter(|_| is_full),
        };
        let closed = |row: DictionaryRow| DictionaryRow { open_until: 0, ..row };
        change.dictionaries.extend(new.map(|new| (old, if is_full { closed(new) } else { new })));

        let is_first_merge = inputs.iter().any(|block| block.rests_until > 0);
        for mut block in blocks {
            let (tier, [first, _]) = (block.tier, block.outline.times().unwrap_or([now; 2]));
            let pack = Pack::Blocks { tier, window: tier.window(first).start, is_first_merge };
            let pack = is_short_lived(&block).then_some(pack);
            let place = layout.place(pack, std::mem::take(&mut block.bytes));
            change.new_blocks.push(describe(block, (partition, Some(id)), place, now));
        }
        change.old_blocks.extend(inputs);
    }
    (layout.objects, change)
}
