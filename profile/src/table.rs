//! Distinct rows, numbered in order of arrival.

use std::hash::{BuildHasher, Hash};
use std::ops::Deref;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A map in order of insertion, with a quick hash.
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, RandomState>;
/// A set in order of insertion, with a quick hash.
pub type IndexSet<T> = indexmap::IndexSet<T, RandomState>;

/// Finds a row's number by its hash. Rows that were loaded whole are hashed only when a lookup
/// first needs them, which reading never does.
#[derive(Clone, Debug, Default)]
struct Index {
    numbers: HashTable<u32>,
    /// How many rows it has seen. Of those that are equal, it holds only the first.
    seen: usize,
    hasher: RandomState,
}

impl Index {
    /// The number of the row that equals `wanted`. If there is none, the caller must add it.
    #[inline]
    fn find_or_add<'a, T: Hash + Eq + ?Sized + 'a>(
        &mut self,
        wanted: &T,
        rows: usize,
        row: impl Fn(usize) -> &'a T,
    ) -> Option<u32> {
        let Self { numbers, seen, hasher } = self;
        let hash_of = |&number: &u32| hasher.hash_one(row(number as usize));
        if *seen < rows {
            numbers.reserve(rows - *seen, hash_of);
            for number in *seen as u32..rows as u32 {
                let is_equal = |&other: &u32| row(other as usize) == row(number as usize);
                numbers.entry(hash_of(&number), is_equal, hash_of).or_insert(number);
            }
        }
        let hash = hasher.hash_one(wanted);
        let found = numbers.find(hash, |&number| row(number as usize) == wanted).copied();
        if found.is_none() {
            numbers.insert_unique(hash, rows as u32, hash_of);
        }
        *seen = rows + usize::from(found.is_none());
        found
    }

    fn memory_bytes(&self) -> usize {
        self.numbers.allocation_size()
    }
}

/// Interned rows, each known by its position.
#[derive(Clone, Debug)]
pub struct Table<T> {
    rows: Vec<T>,
    index: Index,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), index: Index::default() }
    }
}

impl<T: Hash + Eq> Table<T> {
    #[inline]
    pub fn intern(&mut self, row: T) -> u32 {
        let found = self.index.find_or_add(&row, self.rows.len(), |number| &self.rows[number]);
        found.unwrap_or_else(|| {
            self.rows.push(row);
            self.rows.len() as u32 - 1
        })
    }

    /// Adds a row without looking for its equal.
    #[inline]
    pub fn append(&mut self, row: T) {
        self.rows.push(row);
    }

    pub fn reserve(&mut self, rows: usize) {
        self.rows.reserve(rows);
    }

    pub fn memory_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<T>() + self.index.memory_bytes()
    }
}

/// Takes rows without looking for equal ones.
impl<T> From<Vec<T>> for Table<T> {
    fn from(rows: Vec<T>) -> Self {
        Self { rows, index: Index::default() }
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.rows
    }
}

impl<'a, T> IntoIterator for &'a Table<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}

/// Numbers strings from 1, with 0 for the empty one.
#[derive(Clone, Debug, Default)]
pub struct Strings {
    text: String,
    ends: Vec<usize>,
    index: Index,
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let row = |index| piece(&self.text, &self.ends, index);
        match self.index.find_or_add(text, self.ends.len(), row) {
            Some(index) => index + 1,
            None => self.append(text),
        }
    }

    /// Adds a string without looking for its equal.
    pub fn append(&mut self, text: &str) -> u32 {
        self.text.push_str(text);
        self.ends.push(self.text.len());
        self.ends.len() as u32
    }

    pub fn get(&self, id: u32) -> &str {
        id.checked_sub(1).map_or("", |index| piece(&self.text, &self.ends, index as usize))
    }

    /// Every string but the empty one, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.ends.len()).map(|index| piece(&self.text, &self.ends, index))
    }

    pub fn memory_bytes(&self) -> usize {
        self.text.capacity() + self.ends.capacity() * size_of::<usize>() + self.index.memory_bytes()
    }
}

fn piece<'a>(text: &'a str, ends: &[usize], index: usize) -> &'a str {
    &text[index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]]
}
