//! Stacks that share their callers.

use std::hash::{BuildHasher, Hash};
use std::ops::Deref;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A stack in the [`PrefixTree`] that made it. It is greater than the ID of its callers' stack.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct StackId(pub u32);

impl StackId {
    /// The empty stack.
    pub const ROOT: Self = Self(0);
}

/// Interned stacks, which share their callers. Row n is stack n + 1: its callers and its leaf.
///
/// Stacks are added from the root down, so most rows come right after their parent's. Those are found
/// there, and only the others are hashed: at most one for each stack that was added.
#[derive(Clone, Debug)]
pub struct PrefixTree<T> {
    rows: Vec<(StackId, T)>,
    /// The indexes of the rows that branch off. Of those that are equal, it holds only the first.
    branches: HashTable<u32>,
    /// How many rows `branches` covers. Reading a tree never needs it.
    indexed: usize,
    hasher: RandomState,
}

impl<T> Default for PrefixTree<T> {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            branches: HashTable::new(),
            indexed: 0,
            hasher: RandomState::default(),
        }
    }
}

impl<T: Copy + Hash + Eq> PrefixTree<T> {
    /// The stack in which `parent` calls `leaf`, which is added if it is new.
    #[inline]
    pub fn intern(&mut self, parent: StackId, leaf: T) -> StackId {
        let row = (parent, leaf);
        let known = match self.rows.get(parent.0 as usize) {
            None => None,
            Some(next) if *next == row => Some(parent.0),
            Some(_) => self.find_branch(row),
        };
        let index = known.unwrap_or_else(|| {
            self.rows.push(row);
            self.rows.len() as u32 - 1
        });
        StackId(index + 1)
    }

    /// Adds a row without looking for its equal.
    #[inline]
    pub fn append(&mut self, row: (StackId, T)) {
        self.rows.push(row);
    }

    pub fn reserve(&mut self, rows: usize) {
        self.rows.reserve(rows);
    }

    /// A stack's callers and its leaf, unless it is the empty one.
    #[inline]
    pub fn split(&self, stack: StackId) -> Option<(StackId, T)> {
        stack.0.checked_sub(1).map(|index| self.rows[index as usize])
    }

    /// From the leaf to the root.
    pub fn walk(&self, mut stack: StackId) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || {
            let (parent, leaf) = self.split(stack)?;
            stack = parent;
            Some(leaf)
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<(StackId, T)>() + self.branches.allocation_size()
    }

    fn find_branch(&mut self, wanted: (StackId, T)) -> Option<u32> {
        let Self { rows, branches, indexed, hasher } = self;
        let row = |index: u32| rows[index as usize];
        let hash_of = |&index: &u32| hasher.hash_one(row(index));
        let new = (*indexed as u32..rows.len() as u32).filter(|&index| row(index).0.0 != index);
        branches.reserve(new.clone().count(), hash_of);
        for index in new {
            let is_equal = |&other: &u32| row(other) == row(index);
            branches.entry(hash_of(&index), is_equal, hash_of).or_insert(index);
        }
        *indexed = rows.len();
        branches.find(hasher.hash_one(wanted), |&index| row(index) == wanted).copied()
    }
}

/// Takes rows without looking for equal ones. Each must come after its parent's.
impl<T> From<Vec<(StackId, T)>> for PrefixTree<T> {
    fn from(rows: Vec<(StackId, T)>) -> Self {
        Self { rows, ..Self::default() }
    }
}

impl<T> Deref for PrefixTree<T> {
    type Target = [(StackId, T)];

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

impl<'a, T> IntoIterator for &'a PrefixTree<T> {
    type Item = &'a (StackId, T);
    type IntoIter = std::slice::Iter<'a, (StackId, T)>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::IndexSet;

    /// Each stack gets the number that a plain set would give it, also after the tree has been loaded.
    #[test]
    fn numbers_are_those_of_a_set() {
        let mut tree = PrefixTree::default();
        let mut set = IndexSet::default();
        for number in 0..3000_u32 {
            if number == 1000 {
                tree = PrefixTree::default();
                set.iter().for_each(|&row| tree.append(row));
            }
            let digits = number.wrapping_mul(2_654_435_761).to_string();
            let leaves = digits.bytes().map(|digit| digit % 3).take(number as usize % 11);
            let stack = leaves.clone().fold(StackId::ROOT, |parent, leaf| {
                let stack = tree.intern(parent, leaf);
                assert_eq!(stack.0 as usize, set.insert_full((parent, leaf)).0 + 1);
                stack
            });
            assert!(Vec::from_iter(tree.walk(stack)).into_iter().rev().eq(leaves));
        }
        assert_eq!(tree.len(), set.len());
    }
}
