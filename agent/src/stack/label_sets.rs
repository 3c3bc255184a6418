//! The distinct labels of a tally's samples, found by the kernel's hashes of them.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use pilotlight_agent_ebpf::maps::{CountKey, TargetKey};
use pilotlight_profile::SampleLabels;
use pilotlight_profile::sample_labels::{OTHER, OTHER_LABELS};

use super::Record;

/// Past this, a new set of labels becomes `other_labels="[other]"`.
const MAX_BYTES: usize = 24 << 20;
/// Past this, samples keep their labels and lose their IDs.
const MAX_BYTES_WITH_IDS: usize = 16 << 20;
/// What the two tables take for each entry.
const ENTRY_BYTES: usize = 96;

/// One of a tally's [`LabelSets`].
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct LabelsId(u32);

impl LabelsId {
    /// Stands for labels that there was no room for, or that never arrived.
    pub(super) const OTHER: Self = Self(0);
}

#[derive(Debug)]
pub(crate) struct LabelSets {
    /// Those of a sample that has IDs include them.
    all: IndexSet<SampleLabels, RandomState>,
    /// By the hash of the set, and that of the IDs or 0.
    by_hashes: HashMap<(TargetKey, u64, u64), LabelsId>,
    bytes: usize,
}

impl Default for LabelSets {
    fn default() -> Self {
        let other = SampleLabels::of_pairs(vec![(OTHER_LABELS, OTHER)]);
        Self { all: IndexSet::from_iter([other]), by_hashes: HashMap::default(), bytes: 0 }
    }
}

impl LabelSets {
    pub(crate) fn get(&self, LabelsId(index): LabelsId) -> &SampleLabels {
        &self.all[index as usize]
    }

    /// Whether it is on its way to losing IDs.
    pub(super) fn is_large(&self) -> bool {
        self.bytes >= MAX_BYTES_WITH_IDS * 3 / 4
    }

    /// Keeps what is new in a record's labels, if there is room.
    pub(super) fn learn(&mut self, record: &Record) {
        let Record { header, labels, .. } = record;
        let hashes = |ids: u64| (header.key.target, header.key.labels, ids);
        if header.omits_set == 0
            && self.bytes < MAX_BYTES
            && !self.by_hashes.contains_key(&hashes(0))
        {
            self.insert(hashes(0), labels.set(header));
        }
        if header.ids != 0
            && self.bytes < MAX_BYTES_WITH_IDS
            && !self.by_hashes.contains_key(&hashes(header.ids))
        {
            let (set, ids) = (self.get(self.find(&header.key, 0)), labels.ids(header));
            let both = SampleLabels::of_pairs(set.iter().chain(ids.iter()).collect());
            self.insert(hashes(header.ids), both);
        }
    }

    /// As much as was kept of the labels of a sample. `ids` is the hash of its IDs, or 0.
    pub(super) fn find(&self, key: &CountKey, ids: u64) -> LabelsId {
        let with = |ids: u64| self.by_hashes.get(&(key.target, key.labels, ids)).copied();
        with(ids).or_else(|| with(0)).unwrap_or(LabelsId::OTHER)
    }

    fn insert(&mut self, hashes: (TargetKey, u64, u64), labels: SampleLabels) {
        self.bytes += ENTRY_BYTES + labels.memory_bytes();
        self.by_hashes.insert(hashes, LabelsId(self.all.insert_full(labels).0 as u32));
    }
}
