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
        // With neither text, number nor unit, it is an empty text, which pprof too takes for no label.
        for label in stored.iter().filter(|it| it.str != 0 || it.num != 0 || it.num_unit != 0) {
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

#[cfg(test)]
mod tests {
    use pilotlight_proto::pprof::{Profile, Sample, ValueType};
    use prost::Message;

    use super::*;

    /// Go writes `pprof.Labels("tenant", "")` as a key with nothing else.
    #[test]
    fn empty_text_is_no_label() {
        let sample = |str, num| {
            let label = vec![Label { key: 2, str, num, num_unit: 0 }];
            Sample { location_id: Vec::new(), value: vec![1], label }
        };
        let file = Profile {
            sample_type: vec![ValueType { r#type: 1, unit: 1 }],
            sample: vec![sample(0, 0), sample(3, 0), sample(0, 7)],
            string_table: ["", "count", "tenant", "0"].map(Into::into).into(),
            ..Profile::default()
        };
        let block = crate::read::pprof(&file.encode_to_vec()).unwrap();
        let values = block.slices[0].samples.iter().map(|sample| sample.labels.get("tenant"));
        assert_eq!(Vec::from_iter(values), ["", "0", "7"]);
    }
}
