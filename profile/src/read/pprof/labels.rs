//! The labels of pprof samples, as text.

use foldhash::HashMap;
use pilotlight_proto::pprof::Label;

use super::tables::Tables;
use crate::limits::{MAX_LABEL_BYTES, MAX_LABELS};
use crate::read::{Limits, Result, within};
use crate::{Labels, SampleLabels, meter};

/// A set's place in a hash table that may be half empty.
const ENTRY_BYTES: usize = 2 * size_of::<(Vec<Label>, SampleLabels)>();

/// Makes each set once, and counts its memory: a few bytes can name a long string many times.
#[derive(Default)]
pub(super) struct LabelSets {
    known: HashMap<Vec<Label>, SampleLabels>,
    spent_bytes: usize,
}

impl LabelSets {
    pub(super) fn get(
        &mut self,
        stored: &[Label],
        tables: &Tables<'_>,
        limits: Limits,
    ) -> Result<SampleLabels> {
        if stored.is_empty() {
            return Ok(SampleLabels::default());
        }
        if let Some(known) = self.known.get(stored) {
            return Ok(known.clone());
        }
        within(stored.len(), MAX_LABELS, "labels on a sample")?;
        let text = |index| tables.text(index, MAX_LABEL_BYTES);
        let mut labels = Labels::new();
        for label in stored {
            let name = text(label.key)?.into_owned();
            let added = match (label.str, text(label.num_unit)?) {
                (0, unit) if unit.is_empty() || unit == name => label.num.to_string().into(),
                (0, unit) => format!("{} {unit}", label.num).into(),
                (index, _) => text(index)?,
            };
            // A name may come more than once.
            let value = labels.entry(name).and_modify(|value| value.push(',')).or_default();
            value.push_str(&added);
            value.truncate(value.floor_char_boundary(MAX_LABEL_BYTES));
        }
        let labels = SampleLabels::from(labels);
        let bytes = labels.memory_bytes() + size_of_val(stored) + ENTRY_BYTES;
        self.spent_bytes += bytes;
        within(self.spent_bytes, limits.bytes, "bytes of labels")?;
        meter::charge(bytes)?;
        Ok(self.known.entry(stored.to_vec()).or_insert(labels).clone())
    }
}
