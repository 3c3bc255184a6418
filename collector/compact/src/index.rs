//! The slices of a block, and where their runs lie.

use std::ops::Range;

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{BlockError, meter};
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED, SectionRange};
use crate::{Run, Version};

/// The slices of a [period](crate::Period), in order of series. Timelines by any label of series
/// need no more than this.
#[derive(Debug)]
pub struct Index {
    pub chunks: Vec<Chunk>,
    /// Whether no series was left out when it was decoded.
    pub is_whole: bool,
}

/// Slices whose runs lie end to end in one section.
#[derive(Debug)]
pub struct Chunk {
    pub place: SectionRange,
    pub entries: Vec<SliceEntry>,
    pub(super) version: Version,
}

/// One slice.
#[derive(Clone, Debug)]
pub struct SliceEntry {
    pub series: i64,
    /// It counts in the ranges that hold this, in Unix nanoseconds.
    pub time: i64,
    pub value: u128,
    pub coverage: Coverage,
    /// Where its run lies among others.
    pub(super) run: Range<usize>,
}

/// One series' entries in a chunk. They are parsed only if it is wanted.
#[derive(Serialize, Deserialize)]
struct StoredSeries<'a> {
    id: i64,
    run_bytes: usize,
    count: usize,
    /// [`StoredEntry`]s, end to end.
    entries: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    /// Since the entry before.
    time: i64,
    value: u128,
    /// From its time.
    coverage: Coverage,
    run_bytes: usize,
}

impl Index {
    /// Gives the slices of the series that are `wanted`, and leaves out chunks that have none.
    pub fn decode(stored: &[u8], wanted: impl Fn(i64) -> bool) -> Result<Self, BlockError> {
        let inflated = section::inflate(stored)?;
        if section::version(&inflated)? == Version::First {
            return first_version(&inflated, wanted);
        }
        let mut index = Self { chunks: Vec::new(), is_whole: true };
        for (place, all) in section::decode::<Vec<(_, Vec<StoredSeries<'_>>)>>(&inflated)? {
            let (mut entries, mut offset) = (Vec::new(), 0usize);
            for series in all {
                match wanted(series.id) {
                    true => series.parse(offset, &mut entries)?,
                    false => index.is_whole = false,
                }
                offset = offset.saturating_add(series.run_bytes);
            }
            let chunk = Chunk { place, entries, version: Version::Second };
            index.chunks.extend(Some(chunk).filter(|chunk| !chunk.entries.is_empty()));
        }
        Ok(index)
    }

    /// The entries of each chunk are in order of series, and their runs in the same order.
    pub(super) fn encode(chunks: &[(SectionRange, &[SliceEntry])]) -> Vec<u8> {
        let of_chunk = |entries: &[SliceEntry]| {
            let encode = |entries: &[SliceEntry]| {
                let (mut bytes, mut before) = (Vec::new(), 0);
                for entry in entries {
                    let stored = StoredEntry {
                        time: entry.time.wrapping_sub(std::mem::replace(&mut before, entry.time)),
                        value: entry.value,
                        coverage: entry.coverage.clone().earlier_by(entry.time),
                        run_bytes: entry.run.len(),
                    };
                    bytes = section::put(&stored, bytes);
                }
                let run_bytes = entries.iter().map(|entry| entry.run.len()).sum::<usize>();
                (entries[0].series, run_bytes, entries.len(), bytes)
            };
            Vec::from_iter(entries.chunk_by(|a, b| a.series == b.series).map(encode))
        };
        // postcard writes these tuples as it would a `StoredSeries`.
        section::encode(&Vec::from_iter(chunks.iter().map(|(place, all)| (place, of_chunk(all)))))
    }

    pub fn entries(&self) -> impl Iterator<Item = &SliceEntry> {
        self.chunks.iter().flat_map(|chunk| &chunk.entries)
    }
}

impl StoredSeries<'_> {
    /// `offset` is where its first run lies in the chunk.
    fn parse(&self, mut offset: usize, entries: &mut Vec<SliceEntry>) -> Result<(), BlockError> {
        let count = self.count.min(self.entries.len());
        meter::charge(2 * count * size_of::<SliceEntry>())?;
        entries.reserve(count);
        let (mut rest, mut time) = (self.entries, 0i64);
        for _ in 0..self.count {
            let entry: StoredEntry;
            (entry, rest) = postcard::take_from_bytes(rest).map_err(|_| MALFORMED)?;
            time = time.wrapping_add(entry.time);
            let run = offset..offset.saturating_add(entry.run_bytes);
            offset = run.end;
            let coverage = entry.coverage.later_by(time);
            entries.push(SliceEntry { series: self.id, time, value: entry.value, coverage, run });
        }
        Ok(())
    }
}

impl Chunk {
    /// Calls `visit` with the number and the run of each entry whose number is `wanted`.
    pub fn for_each_run(
        &self,
        stored: &[u8],
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, Run<'_>) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        let inflated = section::inflate(stored)?;
        for (number, entry) in self.entries.iter().enumerate().filter(|&(n, _)| wanted(n)) {
            let bytes = inflated.get(entry.run.clone()).ok_or(MALFORMED)?;
            visit(number, Run::decode(bytes, self.version)?)?;
        }
        Ok(())
    }
}

/// In the first version: series, time, value, coverage and the length of the run.
type FirstEntry = (i64, i64, u128, Coverage, usize);

fn first_version(inflated: &[u8], wanted: impl Fn(i64) -> bool) -> Result<Index, BlockError> {
    // An entry of some 25 bytes becomes two structs.
    meter::charge(inflated.len() * 8)?;
    let mut index = Index { chunks: Vec::new(), is_whole: true };
    for (place, stored) in section::decode::<Vec<(_, Vec<FirstEntry>)>>(inflated)? {
        let (mut entries, mut offset) = (Vec::new(), 0usize);
        for (series, time, value, coverage, run_bytes) in stored {
            let run = offset..offset.saturating_add(run_bytes);
            offset = run.end;
            match wanted(series) {
                true => entries.push(SliceEntry { series, time, value, coverage, run }),
                false => index.is_whole = false,
            }
        }
        let chunk = Chunk { place, entries, version: Version::First };
        index.chunks.extend(Some(chunk).filter(|chunk| !chunk.entries.is_empty()));
    }
    Ok(index)
}
