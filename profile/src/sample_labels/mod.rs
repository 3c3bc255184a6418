//! The labels of one sample, packed, as a tracer may give each sample a set of its own.

mod heaviest;
mod names;

use std::fmt;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::heaviest::{MAX_VALUES, OTHER, OTHER_LABELS, keep_heaviest};
pub use self::names::{ENDPOINT, IDS, PROCESS, ROOT_SPAN_ID, SPAN_ID, THREAD, TRACE_ID, pool_name};
use crate::{Labels, meter};

/// Follows each name and each value. UTF-8 has no such byte.
const END: u8 = 0xff;
/// An `Arc`'s two counts, and the allocator's header and rounding.
const OVERHEAD_BYTES: usize = 40;

/// The labels that a sample came with, in order of name. It is cheap to clone.
///
/// After its texts comes one byte that says whether it has IDs, which is asked of every sample.
#[derive(Clone, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct SampleLabels(Option<Arc<[u8]>>);

impl SampleLabels {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut texts = self.packed().utf8_chunks().map(|chunk| chunk.valid());
        std::iter::from_fn(move || texts.next().zip(texts.next()))
    }

    /// Quicker than [`Self::iter`], for what is asked of every sample.
    fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.packed().split(|&byte| byte == END).step_by(2).filter(|name| !name.is_empty())
    }

    /// A label's value, which is empty if there is no such label.
    pub fn get(&self, wanted: &str) -> &str {
        self.iter().find(|&(name, _)| name == wanted).map_or("", |(_, value)| value)
    }

    /// The labels whose names are `wanted`.
    pub fn filtered(&self, wanted: impl Fn(&str) -> bool) -> Self {
        match self.iter().all(|(name, _)| wanted(name)) {
            true => self.clone(),
            false => Self::of_pairs(self.iter().filter(|(name, _)| wanted(name)).collect()),
        }
    }

    /// What it and all of its clones share.
    pub fn memory_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |packed| OVERHEAD_BYTES + packed.len())
    }

    fn packed(&self) -> &[u8] {
        self.0.as_deref().and_then(<[u8]>::split_last).map_or(&[], |(_, texts)| texts)
    }

    /// Whether it says which span or trace was open.
    #[inline]
    pub fn has_ids(&self) -> bool {
        self.0.as_deref().is_some_and(|packed| packed.ends_with(&[1]))
    }

    /// Of two pairs with one name, the later counts.
    pub fn of_pairs(mut pairs: Vec<(&str, &str)>) -> Self {
        pairs.reverse();
        pairs.sort_by_key(|&(name, _)| name);
        pairs.dedup_by_key(|&mut (name, _)| name);
        if pairs.is_empty() {
            return Self::default();
        }
        let texts = pairs.iter().flat_map(|&(name, value)| [name, value]);
        let mut packed =
            Vec::with_capacity(texts.clone().map(|text| text.len() + 1).sum::<usize>() + 1);
        for text in texts {
            packed.extend_from_slice(text.as_bytes());
            packed.push(END);
        }
        packed.push(pairs.iter().any(|(name, _)| IDS.contains(name)).into());
        Self(Some(packed.into()))
    }
}

/// Works something out once for each set of labels, as many samples share each.
#[derive(Debug)]
pub struct PerSet<T, F> {
    known: HashMap<SampleLabels, T, RandomState>,
    find: F,
}

impl<T, F: FnMut(&SampleLabels) -> T> PerSet<T, F> {
    pub fn new(find: F) -> Self {
        Self { known: HashMap::default(), find }
    }

    pub fn of(&mut self, labels: &SampleLabels) -> &T {
        self.known.entry_ref(labels).or_insert_with(|| (self.find)(labels))
    }
}

impl From<&Self> for SampleLabels {
    fn from(labels: &Self) -> Self {
        labels.clone()
    }
}

impl From<Labels> for SampleLabels {
    fn from(labels: Labels) -> Self {
        Self::of_pairs(labels.iter().map(|(name, value)| (&**name, &**value)).collect())
    }
}

impl fmt::Debug for SampleLabels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// As a sequence of pairs, which postcard writes just as it does a map.
impl Serialize for SampleLabels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(Vec::from_iter(self.iter()))
    }
}

impl<'de> Deserialize<'de> for SampleLabels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let labels = Self::of_pairs(Vec::deserialize(deserializer)?);
        meter::charge(labels.memory_bytes()).map_err(D::Error::custom)?;
        Ok(labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Empty texts, zero bytes and other scripts come back, and are stored as a map of them was.
    #[test]
    fn labels_keep_their_text_and_their_stored_form() {
        let pairs = [("", "x"), ("a\0b", ""), ("ÿ", "名前"), ("z", "")];
        let map = Labels::from(pairs.map(|(name, value)| (name.into(), value.into())));
        let labels = SampleLabels::from(map.clone());
        assert!(labels.iter().eq(map.iter().map(|(name, value)| (&**name, &**value))));
        let stored = postcard::to_extend(&map, Vec::new()).unwrap();
        assert_eq!(postcard::to_extend(&labels, Vec::new()).unwrap(), stored);
        assert_eq!(postcard::from_bytes::<SampleLabels>(&stored).unwrap(), labels);
    }
}
