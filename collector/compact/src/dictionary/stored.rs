//! A dictionary as it is stored: parts that each add pages to its tables. A query inflates only the
//! pages that its stacks reach.
//!
//! A part is `PLDI`, the checksum of the rest, a [`Directory`], and then its pages as sections.

use std::ops::Range;

use pilotlight_profile::{BlockError, FrameId, FrameRow, StackId, Stacks, meter};
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::first_version::{self, KeyLabels};
use super::pages::{self, FramePage, StringPage, check};
use super::{Dictionary, Extent};
use crate::section::{self, MALFORMED, SectionRange, Sections, inflate};

const MAGIC: &[u8; 4] = b"PLDI";
pub(super) const MISFIT: BlockError =
    BlockError::Corrupt("the parts of its dictionary do not fit together");

// The tables, in the order of an `Extent`.
const STRINGS: usize = 0;
const FRAMES: usize = 1;
const STACKS: usize = 2;
const KEYS: usize = 3;
const PAGE_ROWS: [usize; 4] = [4096, 4096, 16_384, 16_384];

#[derive(Serialize, Deserialize)]
struct Directory {
    after: Extent,
    /// For each table, the number of rows in each page, and where that lies after the directory.
    pages: [Vec<(usize, SectionRange)>; 4],
}

#[derive(Debug)]
struct Page {
    /// Of its table, from 0.
    rows: Range<usize>,
    stored: Bytes,
}

/// A dictionary whose parts have passed their checksums, but are not decoded.
#[derive(Debug, Default)]
pub struct StoredDictionary {
    tables: [Vec<Page>; 4],
    /// One of the first version has no pages, and is decoded as it comes.
    first_version: Option<(Dictionary, KeyLabels)>,
    /// The callers and the leaf of every stack, if they have been decoded ahead.
    nodes: Option<Vec<[u32; 2]>>,
}

/// A row's number in what is selected, while it is only known to be needed.
const NEEDED: u32 = u32::MAX;

impl StoredDictionary {
    /// Takes its next part.
    pub fn add(&mut self, part: Bytes) -> Result<(), BlockError> {
        let Some(rest) = part.strip_prefix(MAGIC) else {
            check(self.tables.iter().all(Vec::is_empty))?;
            let (dictionary, labels) = self.first_version.get_or_insert_default();
            return first_version::extend(dictionary, labels, &part);
        };
        let (checksum, rest) = rest.split_first_chunk().ok_or(MALFORMED)?;
        if u32::from_le_bytes(*checksum) != crc32fast::hash(rest) {
            return Err(BlockError::Corrupt("its dictionary fails its checksum"));
        }
        section::version(rest)?;
        let (Directory { after, pages }, body) =
            postcard::take_from_bytes(&rest[1..]).map_err(|_| MALFORMED)?;
        if after != self.extent() || self.first_version.is_some() {
            return Err(MISFIT);
        }
        for (table, listed) in pages.into_iter().enumerate() {
            let mut start = after.0[table];
            for (rows, place) in listed {
                check(rows <= PAGE_ROWS[table])?;
                let stored = part.slice_ref(place.within(body)?);
                self.tables[table].push(Page { rows: start..start + rows, stored });
                start += rows;
            }
        }
        Ok(())
    }

    pub fn extent(&self) -> Extent {
        match &self.first_version {
            Some((dictionary, _)) => dictionary.extent(),
            None => {
                Extent(self.tables.each_ref().map(|all| all.last().map_or(0, |page| page.rows.end)))
            }
        }
    }

    pub fn key_count(&self) -> usize {
        self.extent().0[KEYS]
    }

    /// If it is of the first version, the labels that its keys have for blocks of that version.
    pub fn take_key_labels(&mut self) -> Option<KeyLabels> {
        self.first_version.as_mut().map(|(_, labels)| std::mem::take(labels))
    }

    /// Whether no two keys stand for one stack.
    pub(crate) fn has_distinct_stacks(&self) -> bool {
        self.first_version.as_ref().is_none_or(|(_, labels)| labels.is_empty())
    }

    /// Does much of the work of [`Self::select`] before the keys are known, for when they will be
    /// spread over all pages.
    pub fn decode_stacks(&mut self) -> Result<(), BlockError> {
        let [_, frames, stacks, _] = self.extent().0;
        if self.first_version.is_none() && self.nodes.is_none() {
            meter::charge(stacks * size_of::<[u32; 2]>())?;
            let mut nodes = vec![[0; 2]; stacks];
            self.tables[STACKS].iter().try_for_each(|page| page.fill_stacks(frames, &mut nodes))?;
            self.nodes = Some(nodes);
        }
        Ok(())
    }

    /// Decodes all of it.
    pub fn whole(mut self) -> Result<Dictionary, BlockError> {
        self.decode_stacks()?;
        let [strings, frames, stacks, keys] = self.extent().0;
        if let Some((dictionary, _)) = self.first_version {
            return Ok(dictionary);
        }
        meter::charge(keys * size_of::<StackId>())?;
        let mut whole = Dictionary::default();
        for page in &self.tables[STRINGS] {
            page.for_each_string(|_, text| _ = whole.stacks.strings.append(text))?;
        }
        whole.stacks.frames.reserve(frames);
        for page in &self.tables[FRAMES] {
            page.for_each_frame(strings, |_, row| whole.stacks.frames.append(row))?;
        }
        whole.stacks.nodes =
            self.nodes.unwrap_or_default().into_iter().map(node).collect::<Vec<_>>().into();
        whole.keys.reserve(keys);
        for page in &self.tables[KEYS] {
            page.keys(stacks)?.into_iter().for_each(|stack| whole.keys.append(StackId(stack)));
        }
        Ok(whole)
    }

    /// A table with the stacks of these keys, which are in order, and the stack of each in it.
    pub fn select(mut self, keys: &[u32]) -> Result<(Stacks, Vec<StackId>), BlockError> {
        if keys.last().is_some_and(|&last| last as usize >= self.key_count()) {
            return Err(BlockError::Corrupt("its dictionary is older than it is"));
        }
        let [strings, frames, stacks, _] = self.extent().0;
        if let Some((dictionary, _)) = self.first_version {
            let wanted = keys.iter().map(|&key| dictionary.keys[key as usize]).collect();
            return Ok((dictionary.stacks, wanted));
        }
        let is_decoded = self.nodes.is_some();
        meter::charge(
            4 * (strings + frames + if is_decoded { 1 } else { 3 } * stacks + keys.len()),
        )?;
        let (mut wanted, mut rest) = (Vec::with_capacity(keys.len()), keys);
        // Each of these has a row's new number, by its old one.
        let mut stack_numbers = vec![0; stacks + 1];
        let mut frame_numbers = vec![0; frames];
        for page in &self.tables[KEYS] {
            let here;
            (here, rest) =
                rest.split_at(rest.partition_point(|&key| (key as usize) < page.rows.end));
            if !here.is_empty() {
                let stacks = page.keys(stacks)?;
                wanted.extend(here.iter().map(|&key| stacks[key as usize - page.rows.start]));
            }
        }
        wanted.iter().for_each(|&stack| stack_numbers[stack as usize] = NEEDED);

        // Callers come before their callees, so one pass from the end finds all that is needed.
        let mut nodes = self.nodes.take().unwrap_or_else(|| vec![[0; 2]; stacks]);
        let mut needed_pages = Vec::new();
        for page in self.tables[STACKS].iter().rev() {
            if !page.is_needed(&stack_numbers[1..]) {
                continue;
            }
            if !is_decoded {
                page.fill_stacks(frames, &mut nodes)?;
            }
            for row in page.rows.clone().rev() {
                let (mark, [callers, leaf]) = (stack_numbers[row + 1], nodes[row]);
                stack_numbers[callers as usize] |= mark;
                frame_numbers[leaf as usize] |= mark;
            }
            needed_pages.push(page.rows.clone());
        }
        let mut selected = self.select_frames(&mut frame_numbers)?;
        stack_numbers[0] = 0;
        let mut kept = 0;
        for row in needed_pages.into_iter().rev().flatten() {
            // A row that is not needed is written too, and then overwritten: a branch costs more.
            let [callers, leaf] = nodes[row];
            nodes[kept] = [stack_numbers[callers as usize], frame_numbers[leaf as usize]];
            kept += (stack_numbers[row + 1] & 1) as usize;
            stack_numbers[row + 1] = kept as u32;
        }
        nodes.truncate(kept);
        nodes.shrink_to_fit();
        selected.nodes = nodes.into_iter().map(node).collect::<Vec<_>>().into();
        let wanted = wanted.into_iter().map(|stack| StackId(stack_numbers[stack as usize]));
        Ok((selected, wanted.collect()))
    }

    /// A table of the frames that are needed and their strings. It gives each its new number.
    fn select_frames(&self, numbers: &mut [u32]) -> Result<Stacks, BlockError> {
        let strings = self.extent().0[STRINGS];
        let mut string_numbers = vec![0; strings + 1];
        let mut rows = Vec::new();
        for page in &self.tables[FRAMES] {
            if !page.is_needed(numbers) {
                continue;
            }
            page.for_each_frame(strings, |number, mut row| {
                if numbers[number] == NEEDED {
                    row.texts().into_iter().for_each(|id| string_numbers[*id as usize] = NEEDED);
                    numbers[number] = rows.len() as u32;
                    rows.push(row);
                }
            })?;
        }
        let mut selected = Stacks::default();
        string_numbers[0] = 0;
        for page in &self.tables[STRINGS] {
            if page.is_needed(&string_numbers[1..]) {
                page.for_each_string(|row, text| {
                    if string_numbers[row + 1] == NEEDED {
                        string_numbers[row + 1] = selected.strings.append(text);
                    }
                })?;
            }
        }
        for id in rows.iter_mut().flat_map(FrameRow::texts) {
            *id = string_numbers[*id as usize];
        }
        selected.frames = rows.into();
        Ok(selected)
    }
}

fn node([callers, leaf]: [u32; 2]) -> (StackId, FrameId) {
    (StackId(callers), FrameId(leaf))
}

impl Page {
    /// `numbers` has one for each row of the table.
    fn is_needed(&self, numbers: &[u32]) -> bool {
        numbers[self.rows.clone()].contains(&NEEDED)
    }

    fn for_each_string(&self, mut visit: impl FnMut(usize, &str)) -> Result<(), BlockError> {
        let inflated = inflate(&self.stored)?;
        let page: StringPage<'_> = section::decode(&inflated)?;
        check(page.rows() == self.rows.len())?;
        let mut rows = self.rows.clone();
        page.for_each(|text| rows.next().into_iter().for_each(|row| visit(row, text)))
    }

    fn for_each_frame(
        &self,
        strings: usize,
        mut visit: impl FnMut(usize, FrameRow),
    ) -> Result<(), BlockError> {
        let page: FramePage = section::decode(&inflate(&self.stored)?)?;
        check(page.rows() == self.rows.len())?;
        let mut rows = self.rows.clone();
        page.for_each(strings, |frame| rows.next().into_iter().for_each(|row| visit(row, frame)))
    }

    /// `nodes` has room for all rows of the table.
    fn fill_stacks(&self, frames: usize, nodes: &mut [[u32; 2]]) -> Result<(), BlockError> {
        let first = self.rows.start as u32 + 1;
        pages::decode_stacks(&inflate(&self.stored)?, first, frames, &mut nodes[self.rows.clone()])
    }

    fn keys(&self, stacks: usize) -> Result<Vec<u32>, BlockError> {
        pages::decode_keys(&inflate(&self.stored)?, self.rows.len(), stacks)
    }
}

pub(super) fn encode(dictionary: &Dictionary, after: Extent) -> Result<Vec<u8>, BlockError> {
    let Stacks { strings, frames, nodes } = &dictionary.stacks;
    let mut sections = Sections::new()?;
    let mut directory = Directory { after, pages: Default::default() };
    for (table, end) in dictionary.extent().0.into_iter().enumerate() {
        for start in (after.0[table]..end).step_by(PAGE_ROWS[table]) {
            let rows = start..end.min(start + PAGE_ROWS[table]);
            let count = rows.len();
            let page = match table {
                STRINGS => {
                    StringPage::encode(&Vec::from_iter(rows.map(|row| strings.get(row as u32 + 1))))
                }
                FRAMES => FramePage::encode(&frames[rows]),
                STACKS => pages::encode_stacks(start as u32 + 1, &nodes[rows]),
                _ => pages::encode_keys(&dictionary.keys[rows]),
            };
            directory.pages[table].push((count, sections.add(&page)?));
        }
    }
    let directory = section::encode(&directory);
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&directory);
    checksum.update(&sections.bytes);
    Ok([&MAGIC[..], &checksum.finalize().to_le_bytes(), &directory, &sections.bytes].concat())
}
