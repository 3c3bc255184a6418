//! Counts the blocks of each size that come and go while allocations are probed.
//!
//! A full cache frees an old block for each new one. Its new blocks outlive any window, as a leak's
//! do, but the frees of its old ones are seen too, so their size comes out even.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

/// The most addresses in each table.
const MAX_ADDRESSES: usize = 1 << 16;
/// Allocators other than glibc keep blocks of one size together, over about this distance.
const NEIGHBOURHOOD_BYTES: u64 = 16 << 10;

/// Sizes that an allocator may not tell apart: four classes to a doubling.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub(super) struct SizeClass(u64);

impl SizeClass {
    pub(super) fn of(bytes: u64) -> Self {
        // As glibc rounds it, so that a chunk is in the class of the size that was asked for.
        let chunk = (bytes.saturating_add(23) & !15).max(32);
        let shift = chunk.ilog2() - 2;
        Self(chunk >> shift << shift)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    /// Allocations less frees.
    pub(super) net: i64,
    /// The frees of blocks from before their window.
    pub(super) old_frees: u64,
}

#[derive(Default)]
pub(super) struct Balance {
    /// From when it counts, if it does.
    since_nanos: Option<u64>,
    flows: HashMap<SizeClass, Flow>,
    /// The last class that was seen at each address.
    classes: BTreeMap<u64, SizeClass>,
    /// The addresses of old blocks whose sizes are not known.
    unsized_frees: Vec<u64>,
    /// One of an allocator's functions may call another, so that a free is seen twice.
    freed: HashSet<u64>,
}

impl Balance {
    pub(super) fn open(&mut self, time_nanos: u64) {
        self.since_nanos = Some(time_nanos);
        self.freed.clear();
    }

    pub(super) fn close(&mut self) {
        self.since_nanos = None;
    }

    fn counts(&self, time_nanos: u64) -> bool {
        self.since_nanos.is_some_and(|since| since <= time_nanos)
    }

    pub(super) fn allocate(&mut self, address: u64, bytes: u64, time_nanos: u64) {
        self.freed.remove(&address);
        if self.classes.len() < MAX_ADDRESSES {
            self.classes.insert(address, SizeClass::of(bytes));
        }
        if self.counts(time_nanos) {
            self.flows.entry(SizeClass::of(bytes)).or_default().net += 1;
        }
    }

    /// Counts a free. `bytes` and `born_nanos` are each 0 if they are not known.
    pub(super) fn free(&mut self, address: u64, bytes: u64, [born_nanos, time_nanos]: [u64; 2]) {
        if self.freed.len() >= MAX_ADDRESSES {
            self.freed.clear();
        }
        if !self.freed.insert(address) || !self.counts(time_nanos) {
            return;
        }
        if bytes > 0 {
            let is_old = !self.counts(born_nanos);
            self.flows.entry(SizeClass::of(bytes)).or_default().take(is_old);
        } else if self.unsized_frees.len() < MAX_ADDRESSES {
            self.unsized_frees.push(address);
        }
    }

    /// A free of no known size counts for the class of the nearest block that was seen.
    pub(super) fn flows(&self) -> HashMap<SizeClass, Flow> {
        let mut flows = self.flows.clone();
        for &address in &self.unsized_frees {
            let beside =
                [self.classes.range(..=address).next_back(), self.classes.range(address..).next()];
            let nearest = beside.into_iter().flatten().min_by_key(|(at, _)| at.abs_diff(address));
            if let Some((_, &class)) =
                nearest.filter(|(at, _)| at.abs_diff(address) <= NEIGHBOURHOOD_BYTES)
            {
                flows.entry(class).or_default().take(true);
            }
        }
        flows
    }
}

impl Flow {
    fn take(&mut self, is_old: bool) {
        self.net -= 1;
        self.old_frees += u64::from(is_old);
    }

    /// The share of so many surviving blocks that is growth. What chance can explain is
    /// taken neither for growth nor for a lack of it.
    pub(super) fn share_kept(self, survivors: u64) -> f64 {
        let (net, survivors) = (self.net as f64, survivors as f64);
        let noise = 2.0 * (2.0 * self.old_frees as f64).sqrt();
        match net {
            _ if net <= noise / 2.0 => 0.0,
            _ if net >= survivors - noise => 1.0,
            _ if net <= noise => 0.0,
            _ => net / survivors,
        }
    }
}
