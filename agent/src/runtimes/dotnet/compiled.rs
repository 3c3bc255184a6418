//! The compiled methods of a process, by address. Most code is never freed, so what has been read of it
//! is kept, and a new address in it takes few reads or none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::code::{Code, CodeMap};
use super::frame::Prologue;
use super::layout::Layout;
use super::methods::Methods;
use super::{Functions, Memory};
use crate::stack::Function;

#[derive(Clone)]
pub(super) struct Method {
    pub(super) function: Arc<Function>,
    pub(super) prologue: Prologue,
    /// Whether its code stays for as long as the process runs.
    pub(super) is_permanent: bool,
}

pub(super) enum Found {
    Method(Method),
    Stub,
    Unlisted,
}

pub(super) struct Compiled {
    code: CodeMap,
    methods: Methods,
    /// By start, each with the last address that is known to be in it.
    permanent: BTreeMap<u64, (u64, Method)>,
    has_read_collectible: bool,
    /// Spans all code that has been seen of assemblies that can be unloaded.
    pub(super) unloadable: Range<u64>,
}

impl Compiled {
    /// `ranges` is the address of the runtime's list or tree of them.
    pub(super) fn new(layout: Layout, ranges: u64) -> Self {
        Self {
            code: CodeMap::new(layout, ranges),
            methods: Methods::new(layout),
            permanent: BTreeMap::new(),
            has_read_collectible: false,
            unloadable: 0..0,
        }
    }

    /// `None` for a method that cannot be read.
    pub(super) fn at(
        &mut self,
        address: u64,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Found> {
        if let Some((_, (last, method))) = self.permanent.range(..=address).next_back()
            && address <= *last
        {
            return Some(Found::Method(method.clone()));
        }
        let (start, is_permanent) = match self.code.at(address, memory)? {
            Code::Function { start, is_permanent } => (start, is_permanent),
            Code::Stub => return Some(Found::Stub),
            Code::Unlisted => return Some(Found::Unlisted),
        };
        if let Some((last, method)) = self.permanent.get_mut(&start) {
            *last = address;
            return Some(Found::Method(method.clone()));
        }
        let Some((entry, descriptor)) = self.code.method(start, memory)? else {
            return Some(Found::Stub);
        };
        self.has_read_collectible |= !is_permanent;
        let prologue = Prologue::read(entry, memory)?;
        let function = self.methods.function(descriptor, is_permanent, memory, known)?;
        // A dynamic method's name has no type. Many programs run those all the time.
        if !is_permanent && function.name.contains('.') {
            let (new, old) = (self.code.section_around(start)?, self.unloadable.clone());
            self.unloadable =
                if old.is_empty() { new } else { new.start.min(old.start)..new.end.max(old.end) };
        }
        let method = Method { function, prologue, is_permanent };
        if is_permanent {
            self.permanent.insert(start, (address, method.clone()));
        }
        Some(Found::Method(method))
    }

    pub(super) fn is_permanent(&self, address: u64) -> bool {
        self.permanent.range(..=address).next_back().is_some_and(|(_, (last, _))| address <= *last)
    }

    /// An assembly that is unloaded leaves its addresses to another.
    pub(super) fn forget_collectible(&mut self) {
        self.code.forget_collectible();
        if std::mem::take(&mut self.has_read_collectible) {
            self.methods.forget();
        }
    }

    pub(super) fn bytes(&self) -> usize {
        2 * self.permanent.len() * size_of::<(u64, u64, Method)>()
            + self.code.bytes()
            + self.methods.bytes()
    }

    pub(super) fn clear(&mut self) {
        self.permanent.clear();
        self.methods.forget();
    }
}
