//! The labels of a file's samples: `thread`, `class` and `process`.

use foldhash::{HashMap, HashSet};

use super::Result;
use super::chunk::{Chunk, Value};
use crate::SampleLabels;
use crate::limits::MAX_LABEL_BYTES;
use crate::sample_labels::{OTHER, PROCESS, THREAD, pool_name};

/// Past this many, new classes go without their label.
const MAX_CLASSES: usize = 1 << 14;
/// Past this many pairs of a class and a thread, the thread of a new pair is `[other]`.
const MAX_PAIRS: usize = 1 << 15;
const MAX_CLASS_BYTES: usize = MAX_LABEL_BYTES / 8;
const MAX_THREAD_BYTES: usize = 128;

/// Makes each set of labels once, so that samples share it.
#[derive(Default)]
pub(super) struct Labeller {
    process: String,
    classes: HashSet<String>,
    /// By class and thread.
    sets: HashMap<(String, String), SampleLabels>,
}

impl Labeller {
    pub(super) fn new(process: Option<&str>) -> Self {
        Self { process: process.unwrap_or_default().to_owned(), ..Self::default() }
    }

    /// An empty text gives no label.
    pub(super) fn labels(&mut self, mut class: String, thread: String) -> SampleLabels {
        class.truncate(class.floor_char_boundary(MAX_CLASS_BYTES));
        if !self.classes.contains(&class) {
            match self.classes.len() {
                ..MAX_CLASSES => _ = self.classes.insert(class.clone()),
                _ => class.clear(),
            }
        }
        let mut pair = (class, thread);
        if self.sets.len() >= MAX_PAIRS && !self.sets.contains_key(&pair) {
            pair.1 = OTHER.to_owned();
        }
        let make = |(class, thread): &(String, String)| {
            let all = [("class", &**class), (PROCESS, &self.process), (THREAD, thread)];
            SampleLabels::of_pairs(all.into_iter().filter(|(_, value)| !value.is_empty()).collect())
        };
        self.sets.entry(pair).or_insert_with_key(make).clone()
    }
}

/// The pool of an event's thread. It is empty for a thread with no name, as virtual ones often are.
pub(super) fn thread_of(chunk: &Chunk<'_>, event: Value) -> Result<String> {
    let thread = match chunk.get(event, &["sampledThread"])? {
        None => chunk.get(event, &["eventThread"])?,
        sampled => sampled,
    };
    let Some(thread) = thread else { return Ok(String::new()) };
    let mut name = chunk.text(thread, &["javaName"])?;
    if name.is_empty() {
        name = chunk.text(thread, &["osName"])?;
    }
    let pool = pool_name(&name);
    Ok(pool[..pool.floor_char_boundary(MAX_THREAD_BYTES)].to_owned())
}
