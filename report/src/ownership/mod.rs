//! Gives the time of the kernel, runtimes and libraries to the application's nearest function.
//! `docs/own-code.md` has the rules.
//!
//! `owner` says whose code one frame is, with the names in `known`. `walk` finds the owner of a
//! whole stack.

mod known;
mod owner;
#[cfg(test)]
mod tests;
mod walk;

use pilotlight_profile::{Frame, Merging, Profile, Reading, Sample, StackId, Stacks};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::known::GO_STANDARD;
pub use self::owner::{Language, Owner, is_call_of_libc};
pub use self::walk::{Holder, Ownership};

/// What a function of the application spent a sample on. Where several hold, the last counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spent {
    #[default]
    Itself,
    Libraries,
    SystemCalls,
    Collection,
}

/// A function's own-code value, by what it was spent on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    /// In its own instructions, and in the interpreter that runs them.
    pub itself: u128,
    /// The language's standard library and the C library are among them.
    pub libraries: u128,
    /// All time in the kernel, so page faults too.
    pub system_calls: u128,
    /// Of garbage.
    pub collection: u128,
}

impl Spending {
    pub fn spend(&mut self, spent: Spent, value: u128) {
        let [itself, libraries, system_calls, collection] = self.parts();
        let sum = match spent {
            Spent::Itself => itself,
            Spent::Libraries => libraries,
            Spent::SystemCalls => system_calls,
            Spent::Collection => collection,
        };
        *sum = sum.saturating_add(value);
    }

    pub fn add(&mut self, mut other: Self) {
        for (sum, more) in self.parts().into_iter().zip(other.parts()) {
            *sum = sum.saturating_add(*more);
        }
    }

    pub fn total(mut self) -> u128 {
        self.parts().into_iter().fold(0, |sum, part| sum.saturating_add(*part))
    }

    pub fn map(mut self, change: impl Fn(u128) -> u128) -> Self {
        self.parts().into_iter().for_each(|part| *part = change(*part));
        self
    }

    fn parts(&mut self) -> [&mut u128; 4] {
        [&mut self.itself, &mut self.libraries, &mut self.system_calls, &mut self.collection]
    }
}

impl Holder {
    /// The frame that it is shown as.
    pub fn frame<'a>(&'a self, stacks: &'a Stacks) -> Frame<'a> {
        match self {
            Self::Frame(stack) => stacks.leaf(*stack),
            Self::StandIn(_, name) => Frame { function: name, ..Frame::default() },
        }
    }
}

/// Copies stacks into a new table, with only the application's functions.
#[derive(Debug)]
pub struct OwnStacks<'a> {
    from: &'a Stacks,
    ownership: Ownership<'a>,
    /// For the prefix of each holder. The root stands for one that is not copied yet.
    copies: Vec<StackId>,
    path: Vec<StackId>,
    pub into: Stacks,
}

impl<'a> OwnStacks<'a> {
    pub fn new(from: &'a Stacks) -> Self {
        Self {
            from,
            ownership: Ownership::new(from),
            copies: vec![StackId::ROOT; from.nodes.len() + 1],
            path: Vec::new(),
            into: Stacks::default(),
        }
    }

    /// Only the empty stack has an empty copy.
    pub fn copy(&mut self, stack: StackId) -> StackId {
        match self.ownership.holder(stack) {
            Holder::Frame(prefix) => self.copy_prefix(prefix),
            Holder::StandIn(prefix, name) => {
                let marker = self.copy_prefix(prefix);
                self.into.push_frame(marker, &Frame { function: &name, ..Frame::default() })
            }
        }
    }

    fn copy_prefix(&mut self, mut prefix: StackId) -> StackId {
        while prefix != StackId::ROOT && self.copies[prefix.0 as usize] == StackId::ROOT {
            self.path.push(prefix);
            prefix = self.ownership.caller(prefix);
        }
        let mut copy = self.copies[prefix.0 as usize];
        while let Some(prefix) = self.path.pop() {
            copy = self.into.push_frame(copy, &self.from.leaf(prefix));
            self.copies[prefix.0 as usize] = copy;
        }
        copy
    }
}

/// The same samples, with only the application's functions in their stacks.
pub fn own_code(profile: &Profile) -> Profile {
    let mut stacks = OwnStacks::new(profile.stacks());
    let samples =
        profile.samples().map(|sample| Sample { stack: stacks.copy(sample.stack), ..sample });
    let samples = Vec::from_iter(samples);
    let mut own = Profile::new(profile.profile_type().clone());
    let (start, end) = profile.span().unwrap_or_default();
    own.cover(start, end, profile.period(), profile.completeness());
    own.merge_table(stacks.into, samples.into_iter(), Merging::Any);
    own.set_reading(Reading { is_own_code: true, ..profile.reading() });
    own
}
