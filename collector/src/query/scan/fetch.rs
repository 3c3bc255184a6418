//! Fetches the fewest runs of a block that hold what a scan wants of it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use pilotlight_compact::{Chunk, Run, SectionRange, Version, inflate};
use pilotlight_profile::{BlockError, Fraction, SampleLabels};

use super::blocks::decode_labels;
use super::labels::{Rule, Sieves};
use super::listing::{Entries, Listing};
use super::{Grain, Part, Scan, ScanBlock, idle};
use crate::memory::{self, Charge};
use crate::rights::Namespaces;
use crate::store::ReadError;

/// The sections of one block that a sink needs.
#[derive(Default)]
pub(super) struct Fetched {
    version: Version,
    sieves: Option<Arc<Sieves>>,
    /// Only if samples are to have their labels.
    labels: Option<(Bytes, Namespaces)>,
    /// Each is one run. With [`Grain::Any`], its part is any of those that it holds.
    totals: Vec<(Part, Bytes)>,
    /// Each with the part of each entry that is wanted.
    chunks: Vec<(Chunk, Vec<Option<Part>>, Bytes)>,
    /// For the chunks' entries and parts.
    listed: Charge,
}

impl Fetched {
    pub(super) fn for_each_run(
        &self,
        mut visit: impl FnMut(&Run<'_>, &Part) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        let labels = self
            .labels
            .as_ref()
            .map(|(stored, visible)| decode_labels(stored, visible))
            .transpose()?;
        let sets = labels.as_ref().map_or(&[][..], |labels| &labels.sets);
        let idle_sets = LazyCell::new(|| match sets {
            [] => vec![idle::marked(&SampleLabels::default())],
            sets => sets.iter().map(idle::marked).collect(),
        });
        let mut visit = |run: Run<'_>, part: &Part| {
            let sets = if part.rule.marks_idle { &idle_sets[..] } else { sets };
            let run = run.scaled(part.fraction).labelled(sets);
            visit(&run.filtered(self.wanted(part.rule)), part)
        };
        // Each is metered alone, as it is freed before the next is inflated.
        for (part, stored) in &self.totals {
            memory::metered(|| visit(Run::decode(&inflate(stored)?, self.version)?, part)).0?;
        }
        for (chunk, parts, stored) in &self.chunks {
            let add = |entry: usize, run: Run<'_>| match &parts[entry] {
                Some(part) => visit(run, part),
                None => Ok(()),
            };
            memory::metered(|| chunk.for_each_run(stored, |entry| parts[entry].is_some(), add)).0?;
        }
        Ok(())
    }

    /// Which of the block's sets of labels a rule leaves. No part is fetched of which it leaves none.
    fn wanted(&self, rule: Rule) -> &[bool] {
        let sieve = self.sieves.as_ref().and_then(|sieves| sieves.by_rule.get(&rule));
        sieve.map_or(&[], |sieve| &sieve.wanted)
    }
}

impl Scan {
    /// A sink that follows time also gets the parts that only overlap the range.
    pub(super) fn wants(&self, part: &Part, grain: Grain) -> bool {
        part.is_in_range || matches!(grain, Grain::Step(_)) && part.overlaps(&self.range_read)
    }

    pub(super) async fn fetch(
        &self,
        block: &ScanBlock,
        grain: Grain,
    ) -> Result<Fetched, ReadError> {
        let has_samples = |part: &Part| {
            block.sieves.as_ref().is_none_or(|sieves| sieves.by_rule.contains_key(&part.rule))
        };
        let wanted =
            |part: Option<Part>| part.filter(|it| self.wants(it, grain) && has_samples(it));
        let mut choices = Vec::new();
        for (number, listing) in self.list(block, grain).await? {
            choices.push((number, choose(block, number, listing, grain, wanted)?));
        }
        let mut totals = Vec::new();
        let (mut listed, mut unlisted) = (Vec::new(), Vec::new());
        if let Some(total) = block.outline.total.zip(as_one(block, &choices, grain)) {
            totals.push(total);
            choices.clear();
        }
        for (number, Choice { all, finer }) in choices {
            match (block.outline.periods[number].whole.total.zip(all), finer) {
                (Some(total), _) => totals.push(total),
                (None, Finer::Buckets(buckets)) => totals.extend(buckets),
                (None, Finer::Listed(entries)) => listed.push(entries),
                (None, Finer::Unlisted) => unlisted.push(number),
            }
        }
        listed.extend(self.entries(block, &unlisted).await?);

        let (version, sieves) = (block.outline.version, block.sieves.clone());
        let mut fetched = Fetched { version, sieves, ..Fetched::default() };
        let mut chunks = Vec::new();
        for Entries { index, parts, memory } in listed {
            fetched.listed.merge(memory);
            let mut parts = parts.into_iter().map(wanted);
            for chunk in index.chunks {
                let parts = Vec::from_iter(parts.by_ref().take(chunk.entries.len()));
                chunks.extend(parts.iter().any(Option::is_some).then_some((chunk, parts)));
            }
        }
        let places = totals.iter().map(|total| total.0).chain(chunks.iter().map(|it| it.0.place));
        let labels = block.outline.labels.filter(|_| self.sample_labels);
        let mut places = Vec::from_iter(places.chain(labels).enumerate());
        places.sort_unstable_by_key(|(_, place)| place.offset);
        let (numbers, places): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let stored = self.sections(block, &places).await?;
        let mut stored = BTreeMap::from_iter(numbers.into_iter().zip(stored)).into_values();
        fetched.totals = totals.into_iter().map(|(_, part)| part).zip(&mut stored).collect();
        let chunks = chunks.into_iter().zip(&mut stored);
        fetched.chunks = chunks.map(|((chunk, parts), bytes)| (chunk, parts, bytes)).collect();
        fetched.labels = stored.next().map(|labels| (labels, self.visible.clone()));
        Ok(fetched)
    }
}

/// The ways in which what is wanted of a period can be read.
struct Choice {
    /// A part that can stand for all of it.
    all: Option<Part>,
    finer: Finer,
}

enum Finer {
    Buckets(Vec<(SectionRange, Part)>),
    Listed(Entries),
    /// By its entries, which are yet to be read.
    Unlisted,
}

fn choose(
    block: &ScanBlock,
    period: usize,
    listing: Listing,
    grain: Grain,
    wanted: impl Fn(Option<Part>) -> Option<Part>,
) -> Result<Choice, BlockError> {
    let takes_any = matches!(grain, Grain::Any);
    let (buckets, otherwise) = match listing {
        Listing::Whole(part) => {
            let all = wanted(part);
            let finer = if all.is_some() { Finer::Unlisted } else { Finer::Buckets(Vec::new()) };
            return Ok(Choice { all, finer });
        }
        Listing::Buckets(buckets) => {
            let parts = buckets.into_iter().map(|(bucket, part)| (bucket.total, wanted(part)));
            (Vec::from_iter(parts), Finer::Unlisted)
        }
        Listing::Entries(entries) => {
            let parts = takes_any.then(|| by_bucket(block, &entries, wanted)).flatten();
            let Some(parts) = parts else {
                return Ok(Choice { all: None, finer: Finer::Listed(entries) });
            };
            let totals = block.outline.periods[period].buckets()?.into_iter().map(|it| it.total);
            (Vec::from_iter(totals.zip(parts)), Finer::Listed(entries))
        }
    };
    let is_all = takes_any && buckets.iter().all(|(_, part)| part.is_some());
    let all = buckets.first().filter(|_| is_all).and_then(|(_, part)| part.clone());
    let totals = buckets.into_iter().filter_map(|(total, part)| Some(total.zip(Some(part?))));
    Ok(Choice { all, finer: totals.collect::<Option<_>>().map_or(otherwise, Finer::Buckets) })
}

/// A part of each bucket that is wanted, if each is wanted whole or not at all, and by one rule.
fn by_bucket(
    block: &ScanBlock,
    Entries { index, parts, .. }: &Entries,
    wanted: impl Fn(Option<Part>) -> Option<Part>,
) -> Option<Vec<Option<Part>>> {
    let rule = parts.iter().flatten().next().filter(|_| index.is_whole)?.rule;
    let mut buckets = BTreeMap::new();
    for (entry, part) in index.entries().zip(parts) {
        let part = wanted(part.clone());
        let is_whole =
            part.as_ref().is_none_or(|it| it.fraction == Fraction::ALL && it.rule == rule);
        let is_wanted = part.is_some();
        let first = buckets.entry(block.row.tier.bucket(entry.time)).or_insert(part);
        if !is_whole || first.is_some() != is_wanted {
            return None;
        }
    }
    Some(buckets.into_values().collect())
}

/// A part that can stand for all of a block.
fn as_one(block: &ScanBlock, choices: &[(usize, Choice)], grain: Grain) -> Option<Part> {
    let first = choices.first()?.1.all.as_ref()?;
    let is_alike =
        |(_, choice): &(_, Choice)| choice.all.as_ref().is_some_and(|it| it.rule == first.rule);
    let is_all = choices.len() == block.outline.periods.len() && choices.iter().all(is_alike);
    (is_all && matches!(grain, Grain::Any)).then(|| first.clone())
}
