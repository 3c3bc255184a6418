//! The functions of one process that have been read.

use std::sync::Arc;

use foldhash::HashMap;

use crate::stack::Function;

#[derive(Debug, Default)]
pub(super) struct Functions {
    by_key: HashMap<[u64; 2], Arc<Function>>,
    pub(super) bytes: usize,
}

impl Functions {
    /// A function, which is read only once. `key` is its address, and a word that no other function
    /// at that address has.
    pub(super) fn get_or_read(
        &mut self,
        key: [u64; 2],
        read: impl FnOnce(&mut Self) -> Option<Function>,
    ) -> Option<Arc<Function>> {
        if let Some(known) = self.by_key.get(&key) {
            return Some(Arc::clone(known));
        }
        let function = Arc::new(read(self)?);
        let text_bytes = function.name.len() + function.file.len() + function.line_table.len();
        self.bytes += 2 * size_of::<Function>() + text_bytes;
        self.by_key.insert(key, Arc::clone(&function));
        Some(function)
    }

    /// Also files a function under a second key, which is quicker to come by than its first.
    pub(super) fn get_or_find(
        &mut self,
        key: [u64; 2],
        find: impl FnOnce(&mut Self) -> Option<Arc<Function>>,
    ) -> Option<Arc<Function>> {
        if let Some(known) = self.by_key.get(&key) {
            return Some(Arc::clone(known));
        }
        let function = find(self)?;
        self.bytes += 2 * size_of::<([u64; 2], Arc<Function>)>();
        self.by_key.insert(key, Arc::clone(&function));
        Some(function)
    }
}
