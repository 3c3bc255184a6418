//! The executable mappings of one process.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::FileId;

use crate::binary::files::{FileRequest, OpenId};
use crate::binary::{CodeRange, Image};

/// The kernel's own default limit on all mappings is 65,530. Adjacent anonymous ones count as one here.
const MAX_REGIONS: usize = 16_384;
/// A file that has taken another's addresses may soon give them up in turn, which the kernel would
/// learn of late. So for this long the agent walks the stacks that pass through it.
const SETTLING_NANOS: u64 = 10_000_000_000;

/// Which file is behind a mapping, as far as an inspector has found out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Identity {
    NotAsked,
    /// Its content, and the descriptor that is open for this mapping.
    Known(FileId, OpenId),
    Unreadable,
}

/// One mapping of a file. Forked processes share it, and so what is learnt of it.
#[derive(Debug)]
pub(super) struct MappedFile {
    pub(super) mapping: FileRequest,
    pub(super) identity: Cell<Identity>,
}

/// The part of a mapping that no later one has replaced.
#[derive(Clone, Debug)]
pub(super) struct Region {
    pub(super) start: u64,
    pub(super) end: u64,
    /// A sample from before this ran other code at these addresses.
    pub(super) since_nanos: u64,
    /// When the kernel may be given it.
    pub(super) settled_nanos: u64,
    pub(super) file: Option<Rc<MappedFile>>,
}

/// Regions in address order. perf does not report unmapping, so one stays until another replaces it.
#[derive(Clone, Debug, Default)]
pub(super) struct AddressSpace(Rc<Vec<Region>>);

impl AddressSpace {
    pub(super) fn files(&self) -> impl Iterator<Item = (&Region, &Rc<MappedFile>)> {
        self.0.iter().filter_map(|region| Some((region, region.file.as_ref()?)))
    }

    /// The code that no file backs.
    pub(super) fn anonymous(&self) -> impl Iterator<Item = &Region> {
        self.0.iter().filter(|region| region.file.is_none())
    }

    pub(super) fn open_files(&self) -> impl Iterator<Item = OpenId> {
        self.files().filter_map(|(_, file)| match file.identity.get() {
            Identity::Known(_, open) => Some(open),
            Identity::NotAsked | Identity::Unreadable => None,
        })
    }

    pub(super) fn find(&self, address: u64) -> Option<&Region> {
        self.0
            .get(self.0.partition_point(|region| region.end <= address))
            .filter(|region| region.start <= address)
    }

    /// Adds a mapping that was made at `nanos`, over what was there. False if there is no room.
    pub(super) fn map(&mut self, range: CodeRange, nanos: u64) -> bool {
        if self.covers_as_anonymous(&range) {
            return true;
        }
        let old = &self.0[self.overlapping(range.start, range.end)];
        let mut inodes =
            old.iter().filter_map(|region| Some(region.file.as_ref()?.mapping.range.inode));
        let replaces = !range.is_anonymous() && inodes.any(|inode| inode != range.inode);
        let settled_nanos = if replaces { nanos + SETTLING_NANOS } else { 0 };
        self.insert(Region { settled_nanos, ..Region::new(range, nanos, nanos, None) })
    }

    /// Whether `range` is anonymous memory in the midst of a file's code. That code may have been
    /// moved to huge pages, or the file may be gone: only a listing can tell.
    pub(super) fn is_in_doubt(&self, range: &CodeRange) -> bool {
        let holds = |region: &Region| region.file.is_some() && region.end >= range.end;
        range.is_anonymous() && self.find(range.start).is_some_and(holds)
    }

    pub(super) fn forget(&mut self, address: u64) {
        Rc::make_mut(&mut self.0).retain(|region| !(region.start..region.end).contains(&address));
    }

    /// Puts an image in the place of the anonymous code that it was made of.
    pub(super) fn add_image(&mut self, Image { range, file }: Image) {
        let old = &self.0[self.overlapping(range.start, range.end)];
        if old.iter().all(|region| region.file.is_none() || region.is_image()) {
            self.insert(Region::new(range, 0, 0, Some(file)));
        }
    }

    /// Adds the mappings that were listed at `nanos`, except where perf has reported a later one. A file
    /// that is open already stays as it is, or the kernel would be without it until it is opened again.
    pub(super) fn merge_listing(&mut self, ranges: Vec<CodeRange>, nanos: u64) -> bool {
        ranges.into_iter().all(|range| {
            let known = &self.0[self.overlapping(range.start, range.end)];
            let is_old = known.iter().any(|region| region.since_nanos > nanos);
            let settled_nanos = known.iter().map(|region| region.settled_nanos).max().unwrap_or(0);
            is_old
                || matches!(known, [only] if only.is_open_as(&range))
                || self.covers_as_anonymous(&range)
                || self.insert(Region { settled_nanos, ..Region::new(range, 0, nanos, None) })
        })
    }

    /// Whether `range` is anonymous, and known already. A file is never taken for one that was
    /// there before: its inode number may have been reused.
    fn covers_as_anonymous(&self, range: &CodeRange) -> bool {
        let covers = |region: &Region| region.file.is_none() && region.end >= range.end;
        range.is_anonymous() && self.find(range.start).is_some_and(covers)
    }

    fn overlapping(&self, start: u64, end: u64) -> std::ops::Range<usize> {
        self.0.partition_point(|region| region.end <= start)
            ..self.0.partition_point(|region| region.start < end)
    }

    fn insert(&mut self, mut new: Region) -> bool {
        if self.0.len() >= MAX_REGIONS || new.start >= new.end {
            return false;
        }
        let mut replaced = self.overlapping(new.start, new.end);
        let old = &self.0[replaced.clone()];
        let images = Vec::from_iter(
            old.iter().filter(|region| new.file.is_none() && region.is_image()).cloned(),
        );
        let before = old.first().filter(|first| first.start < new.start);
        let before = before.map(|first| Region { end: new.start, ..first.clone() });
        let after = old.last().filter(|last| last.end > new.end);
        let after = after.map(|last| Region { start: new.end, ..last.clone() });
        let regions = Rc::make_mut(&mut self.0);
        let at = replaced.start + usize::from(before.is_some());
        regions.splice(replaced, before.into_iter().chain([new.clone()]).chain(after));

        // Anonymous neighbours become one region, holes and all, since a JIT makes thousands.
        if new.file.is_none() {
            let is_anonymous =
                |index: usize| regions.get(index).is_some_and(|region| region.file.is_none());
            let first = at - usize::from(at > 0 && is_anonymous(at - 1));
            replaced = first..at + 1 + usize::from(is_anonymous(at + 1));
            (new.start, new.end) = (regions[replaced.start].start, regions[replaced.end - 1].end);
            regions.splice(replaced, [Region { since_nanos: 0, ..new }]);
        }
        images.into_iter().all(|image| self.insert(image))
    }
}

impl Region {
    fn new(
        range: CodeRange,
        since_nanos: u64,
        seen_nanos: u64,
        image: Option<Arc<OwnedFd>>,
    ) -> Self {
        let CodeRange { start, end, .. } = range;
        let identity = Cell::new(Identity::NotAsked);
        let is_file = image.is_some() || !range.is_anonymous();
        let mapping = FileRequest { range, seen_nanos, image };
        let file = is_file.then(|| Rc::new(MappedFile { mapping, identity }));
        Self { start, end, since_nanos, settled_nanos: 0, file }
    }

    fn is_open_as(&self, range: &CodeRange) -> bool {
        let is_same = |file: &Rc<MappedFile>| {
            matches!(file.identity.get(), Identity::Known(..))
                && file.mapping.range.inode == range.inode
        };
        (self.start, self.end) == (range.start, range.end)
            && self.file_offset().map(u64::from) == Some(range.file_offset)
            && self.file.as_ref().is_some_and(is_same)
    }

    fn is_image(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.mapping.image.is_some())
    }

    /// Where the region starts in its file. Code past 4 GiB has no table and no names.
    pub(super) fn file_offset(&self) -> Option<u32> {
        let range = &self.file.as_ref()?.mapping.range;
        let offset = range.file_offset.checked_add(self.start - range.start)?;
        u32::try_from(offset.checked_add(self.end - self.start)?).ok().map(|_| offset as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, end: u64, inode: u64) -> CodeRange {
        CodeRange { start, end, file_offset: 0, inode, is_shared: false, path: "/lib/x".into() }
    }

    fn inode_at(space: &AddressSpace, address: u64) -> Option<u64> {
        Some(space.find(address)?.file.as_ref().map_or(0, |file| file.mapping.range.inode))
    }

    /// A mapping in the middle of another leaves both ends, with their offsets.
    #[test]
    fn later_mapping_splits_an_earlier_one() {
        let mut space = AddressSpace::default();
        space.map(range(0x1000, 0x9000, 1), 1);
        space.map(range(0x3000, 0x4000, 2), 2);
        let inodes = [0xfff, 0x1000, 0x3000, 0x4000, 0x9000].map(|at| inode_at(&space, at));
        assert_eq!(inodes, [None, Some(1), Some(2), Some(1), None]);
        assert_eq!(space.find(0x4000).unwrap().file_offset(), Some(0x3000));
    }

    /// A JIT's many small mappings take one region, and a library mapped among them is still found.
    #[test]
    fn anonymous_mappings_merge() {
        let mut space = AddressSpace::default();
        for page in (1..100_000).rev() {
            assert!(space.map(range(page * 0x2000, page * 0x2000 + 0x1000, 0), 1));
        }
        assert_eq!(space.0.len(), 1);
        space.map(range(0x5000, 0x6000, 7), 2);
        assert_eq!(
            [0x4000, 0x5000, 0x6000].map(|at| inode_at(&space, at)),
            [Some(0), Some(7), Some(0)]
        );
    }

    /// A listing that was read before a library was replaced does not bring the old one back.
    #[test]
    fn listing_yields_to_later_changes() {
        let mut space = AddressSpace::default();
        space.map(range(0x1000, 0x2000, 2), 20);
        space.merge_listing(vec![range(0x1000, 0x2000, 1), range(0x5000, 0x6000, 3)], 10);
        assert_eq!([0x1000, 0x5000].map(|at| inode_at(&space, at)), [Some(2), Some(3)]);
    }

    #[test]
    fn listing_keeps_only_the_open_files_that_are_still_mapped() {
        let mut space = AddressSpace::default();
        space.map(range(0x1000, 0x2000, 1), 1);
        space.map(range(0x5000, 0x6000, 2), 1);
        let open = Identity::Known(FileId::ANONYMOUS, OpenId::default());
        space.files().for_each(|(_, file)| file.identity.set(open));
        space.merge_listing(vec![range(0x1000, 0x2000, 1), range(0x5000, 0x6000, 3)], 2);
        let identities = Vec::from_iter(space.files().map(|(_, file)| file.identity.get()));
        assert_eq!(identities, [open, Identity::NotAsked]);
    }

    /// An image outlasts a listing, in which it is part of a JIT's memory.
    #[test]
    fn image_stays_in_anonymous_memory() {
        let mut space = AddressSpace::default();
        space.map(range(0x1000, 0x9000, 0), 1);
        let file = Arc::new(tempfile::tempfile().unwrap().into());
        space.add_image(Image { range: range(0x3000, 0x4000, 0), file });
        space.merge_listing(vec![range(0x1000, 0x9000, 0)], 2);
        let is_image = [0x2fff, 0x3000, 0x4000].map(|at| space.find(at).unwrap().is_image());
        assert_eq!(is_image, [false, true, false]);
    }

    /// A child's mappings do not change its parent's.
    #[test]
    fn fork_copies_on_write() {
        let mut parent = AddressSpace::default();
        parent.map(range(0x1000, 0x2000, 1), 1);
        let mut child = parent.clone();
        child.map(range(0x1000, 0x2000, 2), 2);
        assert_eq!([&parent, &child].map(|space| inode_at(space, 0x1000)), [Some(1), Some(2)]);
    }
}
