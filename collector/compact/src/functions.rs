//! The costliest functions of a block and of its buckets, so that they need no stacks. They are the
//! application's [own](pilotlight_report::ownership), and each is an [encoded key](Key::encode).

use std::cmp::Reverse;
use std::collections::BTreeSet;

use pilotlight_profile::table::{Strings, Table};
use pilotlight_profile::{BlockError, StackId, Stacks};
use pilotlight_report::function::Key;
use pilotlight_report::ownership::{Holder, Ownership, Spending, Spent};
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED};

/// How many functions each list keeps.
const KEPT: usize = 50;
/// Comes before the section of a [`Costliest`]. A block without it lists the functions in which its
/// stacks end, and those lists are not read.
const OF_OWN_CODE: u8 = 1;

/// Finds the function that each stack of a table is given to.
#[derive(Debug)]
pub struct Owners<'a> {
    stacks: &'a Stacks,
    ownership: Ownership<'a>,
    /// For each frame, the number of its function, or 0.
    of_frame: Vec<u32>,
    pub names: Strings,
    unnamed_builds: BTreeSet<String>,
}

impl<'a> Owners<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        Self {
            stacks,
            ownership: Ownership::new(stacks),
            of_frame: vec![0; stacks.frames.len()],
            names: Strings::default(),
            unnamed_builds: BTreeSet::new(),
        }
    }

    /// The function's number in `names`, and what it spent the stack's value on.
    pub fn of(&mut self, stack: StackId) -> (u32, Spent) {
        let holder = self.ownership.holder(stack);
        let leaf = match holder {
            Holder::Frame(prefix) => self.stacks.walk(prefix).next().map(|id| id.0 as usize),
            Holder::StandIn(..) => None,
        };
        let mut number = leaf.map_or(0, |leaf| self.of_frame[leaf]);
        if number == 0 {
            let frame = holder.frame(self.stacks);
            number = self.names.intern(&Key::of(&frame).encode());
            leaf.into_iter().for_each(|leaf| self.of_frame[leaf] = number);
            if frame.name().starts_with('[') && !frame.build_id.is_empty() {
                self.unnamed_builds.insert(frame.build_id.into());
            }
        }
        (number, self.ownership.spent(stack))
    }
}

/// The same for the keys of a dictionary.
#[derive(Debug)]
pub(super) struct KeyOwners {
    names: Strings,
    /// 0 for a key that is not used.
    by_key: Vec<(u32, Spent)>,
    unnamed_builds: BTreeSet<String>,
}

impl KeyOwners {
    pub(super) fn new(stacks: &Stacks, keys: &[StackId], used: &[bool]) -> Self {
        let mut owners = Owners::new(stacks);
        let owner = |(&stack, &is_used): (&StackId, &bool)| match is_used {
            true => owners.of(stack),
            false => (0, Spent::Itself),
        };
        let by_key = keys.iter().zip(used).map(owner).collect();
        Self { names: owners.names, by_key, unnamed_builds: owners.unnamed_builds }
    }
}

/// Values by function, while a block is written.
pub(super) struct Tally<'a> {
    owners: &'a KeyOwners,
    /// By the number of the function's name.
    values: Vec<Spending>,
    seen: Vec<u32>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(owners: &'a KeyOwners) -> Self {
        let values = vec![Spending::default(); owners.names.iter().len() + 1];
        Self { owners, values, seen: Vec::new() }
    }

    pub(super) fn add(&mut self, key: u32, value: u128) {
        let (name, spent) = self.owners.by_key[key as usize];
        let sum = &mut self.values[name as usize];
        if value > 0 && *sum == Spending::default() {
            self.seen.push(name);
        }
        sum.spend(spent, value);
    }

    /// The costliest since the last call.
    pub(super) fn take(&mut self) -> Vec<(&'a str, Spending)> {
        let take = |name: u32| (name, std::mem::take(&mut self.values[name as usize]));
        let mut costs: Vec<_> = self.seen.drain(..).map(take).collect();
        if costs.len() > KEPT {
            costs.select_nth_unstable_by_key(KEPT, |&(name, sum)| (Reverse(sum.total()), name));
            costs.truncate(KEPT);
        }
        costs.into_iter().map(|(name, sum)| (self.owners.names.get(name), sum)).collect()
    }

    /// The same as a stored [`Costliest`].
    pub(super) fn take_stored(&mut self) -> Result<Vec<u8>, BlockError> {
        let unnamed_builds = self.owners.unnamed_builds.iter().map(String::as_str).collect();
        let section = section::compress(&Costliest { functions: self.take(), unnamed_builds })?;
        Ok([&[OF_OWN_CODE], &section[..]].concat())
    }
}

/// A whole block's costliest functions. The catalog keeps these.
#[derive(Debug, Serialize, Deserialize)]
pub struct Costliest<'a> {
    #[serde(borrow)]
    pub functions: Vec<(&'a str, Spending)>,
    /// Of the functions that have no name. A debug file for one outdates the block's lists.
    pub unnamed_builds: Vec<&'a str>,
}

impl<'a> Costliest<'a> {
    /// The section in what the catalog keeps. `None` if the block has no lists of own code.
    pub fn section(stored: &[u8]) -> Option<&[u8]> {
        stored.strip_prefix(&[OF_OWN_CODE])
    }

    pub fn decode(inflated: &'a [u8]) -> Result<Self, BlockError> {
        section::decode(inflated)
    }
}

/// The same for each bucket, for a range that cuts through the block.
#[derive(Debug, Serialize, Deserialize)]
pub struct BucketFunctions<'a> {
    #[serde(borrow)]
    names: Vec<&'a str>,
    buckets: Vec<Vec<(u32, Spending)>>,
}

impl<'a> BucketFunctions<'a> {
    pub(super) fn new(buckets: Vec<Vec<(&'a str, Spending)>>) -> Self {
        let mut names = Table::default();
        let mut number = |(name, value)| (names.intern(name), value);
        let buckets = buckets.into_iter().map(|b| b.into_iter().map(&mut number).collect());
        Self { buckets: buckets.collect(), names: names.to_vec() }
    }

    pub fn decode(inflated: &'a [u8]) -> Result<Self, BlockError> {
        section::decode(inflated)
    }

    /// The sum over the buckets whose numbers `wanted` picks.
    pub fn sum(
        &self,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<(&'a str, Spending)>, BlockError> {
        let mut sums: Vec<_> = self.names.iter().map(|&name| (name, Spending::default())).collect();
        let buckets = self.buckets.iter().enumerate().filter(|&(number, _)| wanted(number));
        for &(name, value) in buckets.flat_map(|(_, costs)| costs) {
            let (_, sum) = sums.get_mut(name as usize).ok_or(MALFORMED)?;
            sum.add(value);
        }
        sums.retain(|&(_, sum)| sum != Spending::default());
        Ok(sums)
    }
}
