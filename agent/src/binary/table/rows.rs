//! Collects rules in address order, and writes them in the layout that the unwinder searches.

use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use pilotlight_agent_ebpf::unwind::Rule;
use pilotlight_agent_ebpf::unwind::table::{HEADER_WORDS, MAX_RULES, PAGE_BITS, PAGE_MASK};

use super::MAX_TABLE_BYTES;
use crate::binary::elf::Segment;

pub(super) struct Rows {
    rules: IndexSet<u64, RandomState>,
    first_page: u32,
    /// For each page, the index of its first row.
    pages: Vec<u32>,
    rows: Vec<u32>,
    /// The latest rule. It is held back, since another may replace it at the same offset.
    pending: Option<(u32, Rule)>,
    written: Rule,
    /// Code at which stacks end, whatever describes it. The next is last.
    roots: Vec<(Range<u64>, Rule)>,
    /// The end of the root that the rows have reached, and the rule that it hides.
    root_end: Option<u64>,
    described: Rule,
    /// What turns an address of the current segment into a file offset.
    bias: u64,
    overflowed: bool,
}

impl Rows {
    pub(super) fn new(mut roots: Vec<(Range<u64>, Rule)>) -> Self {
        roots.sort_unstable_by_key(|(code, _)| std::cmp::Reverse(code.start));
        Self {
            roots,
            root_end: None,
            described: Rule::Unknown,
            rules: [Rule::Unknown.pack()].into_iter().collect(),
            first_page: 0,
            pages: Vec::new(),
            rows: vec![0],
            pending: None,
            written: Rule::Unknown,
            bias: 0,
            overflowed: false,
        }
    }

    /// Makes the addresses that follow those of `segment`.
    pub(super) fn enter(&mut self, segment: &Segment) {
        self.bias = segment.offset.wrapping_sub(segment.address);
    }

    /// Makes `rule` hold from `address` on. An address that goes backwards is ignored.
    pub(super) fn push(&mut self, address: u64, rule: Rule) {
        loop {
            if let Some(end) = self.root_end.take_if(|end| *end <= address) {
                self.put(end, self.described);
            }
            let is_due = |(code, _): &mut (Range<u64>, _)| code.start <= address;
            let next = if self.root_end.is_none() { self.roots.pop_if(is_due) } else { None };
            let Some((code, root)) = next else { break };
            self.put(code.start, root);
            self.root_end = Some(code.end);
        }
        self.described = rule;
        if self.root_end.is_none() {
            self.put(address, rule);
        }
    }

    fn put(&mut self, address: u64, rule: Rule) {
        let Ok(offset) = u32::try_from(address.wrapping_add(self.bias)) else { return };
        match self.pending {
            Some((pending, _)) if offset < pending => return,
            Some((pending, rule)) if offset > pending => self.write(pending, rule),
            _ => {}
        }
        self.pending = Some((offset, rule));
    }

    fn write(&mut self, offset: u32, rule: Rule) {
        self.overflowed |= self.rules.len() >= MAX_RULES
            || (self.rows.len() + self.pages.len()) * 4 + self.rules.len() * 8 > MAX_TABLE_BYTES;
        if rule == self.written || self.overflowed {
            return;
        }
        self.written = rule;
        if self.pages.is_empty() {
            self.first_page = offset >> PAGE_BITS;
        }
        let page = (offset >> PAGE_BITS) - self.first_page;
        self.pages.resize(page as usize + 1, self.rows.len() as u32);
        let number = self.rules.insert_full(rule.pack()).0 as u32;
        self.rows.push(number << PAGE_BITS | offset & PAGE_MASK);
    }

    /// The table's words, or `None` if it is over the limits.
    pub(super) fn finish(mut self) -> Option<Vec<u64>> {
        if let Some((offset, rule)) = self.pending {
            self.write(offset, rule);
        }
        if self.overflowed {
            return None;
        }
        let page_count = self.pages.len() as u64;
        self.pages.push(self.rows.len() as u32);
        let pages_at = 2 * (HEADER_WORDS + self.rules.len() as u32);
        let rows_at = pages_at + self.pages.len() as u32;

        let mut words = Vec::with_capacity((rows_at as usize + self.rows.len()).div_ceil(2));
        words.extend([u64::from(self.first_page) | page_count << 32, pages_at.into()]);
        words.extend(self.rules);
        let mut halves = self.pages.into_iter().map(|row| rows_at + row).chain(self.rows);
        while let Some(low) = halves.next() {
            words.push(u64::from(low) | u64::from(halves.next().unwrap_or(0)) << 32);
        }
        Some(words)
    }
}
