//! A scan's compacted blocks: their sections, their dictionaries and their labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use pilotlight_compact::{BlockLabels, Outline, SectionRange, Version, with_labels};
use pilotlight_profile::{BlockError, SampleLabels};

use super::labels::Sieves;
use super::{Scan, in_order};
use crate::memory;
use crate::query::Result;
use crate::rights::Namespaces;
use crate::store::{BlockId, BlockRow, DictionaryId, DictionaryParts, ListedBlock, ReadError};

const NO_DICTIONARY: BlockError = BlockError::Corrupt("its dictionary is missing");

#[derive(Debug)]
pub(in crate::query) struct ScanBlock {
    pub(in crate::query) row: BlockRow,
    pub(in crate::query) outline: Outline,
    /// Empty unless the scan needs it.
    pub(in crate::query) costliest: Vec<u8>,
    pub(super) dictionary: DictionaryPlace,
    /// What the outline describes, if that is not what is stored.
    rewritten: Option<Bytes>,
    /// Set unless the rules of all its partition's members are plain.
    pub(super) sieves: Option<Arc<Sieves>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DictionaryPlace {
    Shared(DictionaryId),
    /// A block, and the offset and the length of a section of it.
    Own(BlockId, [u64; 2]),
}

impl ScanBlock {
    pub(super) fn new(
        ListedBlock { row, outline, costliest }: ListedBlock,
    ) -> Result<Self, BlockError> {
        let outline = Outline::decode(&outline)?;
        let own = outline.dictionary.map(|it| DictionaryPlace::Own(row.id, [it.offset, it.length]));
        let dictionary =
            row.dictionary.map(DictionaryPlace::Shared).or(own).ok_or(NO_DICTIONARY)?;
        Ok(Self { row, outline, costliest, dictionary, rewritten: None, sieves: None })
    }
}

/// A block's labels, as someone who sees only these namespaces may have them.
pub(super) fn decode_labels(
    stored: &[u8],
    visible: &Namespaces,
) -> Result<BlockLabels, BlockError> {
    let mut labels = BlockLabels::decode(stored)?;
    labels.sets.iter_mut().for_each(|set| visible.hide_neighbour(set));
    Ok(labels)
}

impl Scan {
    pub(in crate::query) async fn sections(
        &self,
        block: &ScanBlock,
        sections: &[SectionRange],
    ) -> Result<Vec<Bytes>, ReadError> {
        if let Some(bytes) = &block.rewritten {
            return sections.iter().map(|it| Ok(bytes.slice_ref(it.within(bytes)?))).collect();
        }
        let places = Vec::from_iter(sections.iter().map(|&it| block.row.place.section(it)));
        self.store.read_charged(&places).await
    }

    /// `block` is any that has it. Only a shared one can do without.
    pub(super) async fn fetch_dictionary(
        &self,
        place: DictionaryPlace,
        block: Option<&ScanBlock>,
    ) -> Result<DictionaryParts, ReadError> {
        let parts = match place {
            DictionaryPlace::Shared(id) => self.scope.dictionaries.get(&id).map(|row| row.parts()),
            DictionaryPlace::Own(_, [offset, length]) => {
                block.map(|block| vec![block.row.place.section(SectionRange { offset, length })])
            }
        };
        self.store.fetch_dictionary(parts.ok_or(NO_DICTIONARY)?).await
    }

    pub(in crate::query) fn dictionary_bytes(&self, block: &ScanBlock) -> u64 {
        self.bytes_at(block.dictionary)
    }

    pub(super) fn bytes_at(&self, place: DictionaryPlace) -> u64 {
        match place {
            DictionaryPlace::Shared(id) => {
                self.scope.dictionaries.get(&id).map_or(0, |it| it.bytes())
            }
            DictionaryPlace::Own(_, [_, length]) => length,
        }
    }

    /// Applies the members' rules to each block's labels. A block that cannot be read is left out.
    pub(super) async fn read_labels(&mut self) -> Result<()> {
        self.rewrite_first_version().await?;
        let mut blocks = std::mem::take(&mut self.scope.blocks);
        let mut found = Vec::new();
        let mut sieves = in_order(blocks.iter().map(|block| self.sieves(block)).collect());
        for block in &blocks {
            let Some(read) = sieves.next().await else { break };
            found.push(self.damage.check(&[block.row.place], read)?);
            memory::check()?;
        }
        drop(sieves);
        let mut found = found.into_iter();
        blocks.retain_mut(|block| found.next().flatten().map(|it| block.sieves = it).is_some());
        self.scope.blocks = blocks;
        Ok(())
    }

    async fn sieves(&self, block: &ScanBlock) -> Result<Option<Arc<Sieves>>, ReadError> {
        let Some(rules) = self.scope.rules.get(&block.row.partition) else { return Ok(None) };
        let stored = self.sections(block, block.outline.labels.as_slice()).await?.pop();
        let is_whole = self.scope.whole(block.row.partition).is_some();
        let apply = || {
            let labels = match stored {
                Some(stored) => decode_labels(&stored, &self.visible)?,
                None => BlockLabels {
                    sets: vec![SampleLabels::default()],
                    buckets: block
                        .outline
                        .buckets()?
                        .iter()
                        .map(|it| vec![(0, it.value)])
                        .collect(),
                },
            };
            let sieve = |&rule| Some((rule, self.labels.sieve(rule, &labels.sets)?));
            let mut sieves =
                Sieves { by_rule: rules.iter().filter_map(sieve).collect(), ..Sieves::default() };
            if let Some(sieve) = sieves.by_rule.values().next().filter(|_| is_whole) {
                sieves.buckets = labels.buckets.iter().map(|it| sieve.shares(it.iter())).collect();
                let mut rest = &labels.buckets[..];
                for period in block.outline.periods.iter().rev() {
                    let own = rest.split_off(period.first_bucket..).unwrap_or_default();
                    sieves.periods.insert(0, sieve.shares(own.iter().flatten()));
                }
            }
            memory::keep(sieves.memory_bytes())?;
            Ok::<_, BlockError>(Some(Arc::new(sieves)))
        };
        Ok(memory::metered(apply).0?)
    }

    /// The first release kept labels in dictionaries. Where they matter, its blocks are given theirs.
    async fn rewrite_first_version(&mut self) -> Result<()> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (number, block) in self.scope.blocks.iter().enumerate() {
            let has_rules = self.scope.rules.contains_key(&block.row.partition);
            if block.outline.version == Version::First && (has_rules || self.sample_labels) {
                groups.entry(block.dictionary).or_default().push(number);
            }
        }
        let mut lost = Vec::new();
        for (place, numbers) in groups {
            let blocks = &self.scope.blocks;
            let places = Vec::from_iter(numbers.iter().map(|&number| blocks[number].row.place));
            let parts = self.fetch_dictionary(place, Some(&blocks[numbers[0]])).await;
            let open = move || Ok::<_, ReadError>(parts?.open()?.0.take_key_labels());
            let (labels, _decoded) = memory::blocking(open).await?;
            let Some(labels) = self.damage.check(&places, labels)? else {
                lost.extend(places);
                continue;
            };
            let Some(labels) = labels.filter(|it| !it.is_empty()).map(Arc::new) else { continue };
            for (number, place) in numbers.into_iter().zip(places) {
                let block = &mut self.scope.blocks[number];
                let (tier, outline, labels) =
                    (block.row.tier, block.outline.clone(), labels.clone());
                let stored = self.store.read_charged(&[place]).await;
                let rewrite =
                    move || Ok::<_, ReadError>(with_labels(tier, &outline, &stored?[0], &labels)?);
                match self.damage.check(&[place], memory::blocking(rewrite).await?.0)? {
                    Some(new) => {
                        memory::keep(new.bytes.capacity())?;
                        (block.outline, block.rewritten) = (new.outline, Some(new.bytes.into()));
                    }
                    None => lost.push(place),
                }
            }
        }
        self.scope.blocks.retain(|block| !lost.contains(&block.row.place));
        Ok(())
    }
}
