//! The costliest functions of a block and of its buckets, so that they need no stacks. Each is
//! an [encoded key](Key::encode).

use std::cmp::Reverse;

use pilotlight_profile::table::{Strings, Table};
use pilotlight_profile::{BlockError, Frame};
use pilotlight_report::function::Key;
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED};

/// How many functions each list keeps.
const KEPT: usize = 50;

/// The function in which each key's stack ends.
#[derive(Debug, Default)]
pub(super) struct Leaves {
    pub(super) names: Strings,
    /// 0 for a key that is not known yet.
    pub(super) by_key: Vec<u32>,
}

impl Leaves {
    /// The number of the frame's function.
    pub(super) fn intern(&mut self, frame: &Frame<'_>) -> u32 {
        self.names.intern(&Key::of(frame).encode())
    }
}

/// Self values by function, while a block is written.
pub(super) struct Tally<'a> {
    leaves: &'a Leaves,
    /// By the number of the function's name.
    values: Vec<u128>,
    seen: Vec<u32>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(leaves: &'a Leaves) -> Self {
        Self { leaves, values: vec![0; leaves.names.iter().len() + 1], seen: Vec::new() }
    }

    pub(super) fn add(&mut self, key: u32, value: u128) {
        let name = self.leaves.by_key[key as usize];
        let sum = &mut self.values[name as usize];
        if *sum == 0 && value > 0 {
            self.seen.push(name);
        }
        *sum = sum.saturating_add(value);
    }

    /// The costliest since the last call.
    pub(super) fn take(&mut self) -> Vec<(&'a str, u128)> {
        let take = |name: u32| (Reverse(std::mem::take(&mut self.values[name as usize])), name);
        let mut costs: Vec<_> = self.seen.drain(..).map(take).collect();
        if costs.len() > KEPT {
            costs.select_nth_unstable(KEPT);
            costs.truncate(KEPT);
        }
        let named = |(Reverse(value), name)| (self.leaves.names.get(name), value);
        costs.into_iter().map(named).collect()
    }
}

/// A whole block's costliest functions, with their self values. The catalog keeps these.
#[derive(Debug, Serialize, Deserialize)]
pub struct Costliest<'a>(#[serde(borrow)] pub Vec<(&'a str, u128)>);

impl<'a> Costliest<'a> {
    pub fn decode(inflated: &'a [u8]) -> Result<Self, BlockError> {
        section::decode(inflated)
    }
}

/// The same for each bucket, for a range that cuts through the block.
#[derive(Debug, Serialize, Deserialize)]
pub struct BucketFunctions<'a> {
    #[serde(borrow)]
    names: Vec<&'a str>,
    buckets: Vec<Vec<(u32, u128)>>,
}

impl<'a> BucketFunctions<'a> {
    pub(super) fn new(buckets: Vec<Vec<(&'a str, u128)>>) -> Self {
        let mut names = Table::default();
        let mut number = |(name, value)| (names.intern(name), value);
        let buckets = buckets.into_iter().map(|b| b.into_iter().map(&mut number).collect());
        Self { buckets: buckets.collect(), names: names.to_vec() }
    }

    pub fn decode(inflated: &'a [u8]) -> Result<Self, BlockError> {
        section::decode(inflated)
    }

    /// The sum over the buckets whose numbers `wanted` picks.
    pub fn sum(&self, wanted: impl Fn(usize) -> bool) -> Result<Costliest<'a>, BlockError> {
        let mut sums: Vec<_> = self.names.iter().map(|&name| (name, 0u128)).collect();
        let buckets = self.buckets.iter().enumerate().filter(|&(number, _)| wanted(number));
        for &(name, value) in buckets.flat_map(|(_, costs)| costs) {
            let (_, sum) = sums.get_mut(name as usize).ok_or(MALFORMED)?;
            *sum = sum.saturating_add(value);
        }
        sums.retain(|&(_, sum)| sum > 0);
        Ok(Costliest(sums))
    }
}
