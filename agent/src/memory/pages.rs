//! The followed pages of one process, each with its last fault, and whether they are still there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;

use pilotlight_agent_ebpf::maps::Thinning;
use pilotlight_agent_ebpf::pages::{
    Fault, HUGE_PAGES, RUN_PAGES, may_begin_huge_page, stands_for_run,
};

// Bits of a word of `/proc/PID/pagemap`. See `Documentation/admin-guide/mm/pagemap.rst`.
const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

/// They stand for 64 GiB. What a process touches beyond them is in no stack.
const MAX_PAGES: usize = 1 << 17;
/// Stacks stand for the pages whose stacks were not taken, but for no more than so many times their weight.
const MAX_SCALE: f64 = 2.0;

/// The number of a stack with its labels, in its container.
pub(super) type Origin = u32;

#[derive(Clone, Debug, Default)]
pub(super) struct Pages {
    by_number: BTreeMap<u64, Page>,
    pub(super) last_touch_nanos: u64,
    /// The latest fault that has a stack, with its time.
    pub(super) last_stack: Option<(u64, Origin)>,
}

#[derive(Clone, Copy, Debug)]
struct Page {
    touched_nanos: u64,
    origin: Option<(Origin, Thinning)>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unchecked,
    Own,
    /// It has never been seen mapped by this process alone. It is shared with a fork or, if it has
    /// only been read, is the kernel's page of zeros and takes no memory.
    Doubtful,
    Huge,
}

/// Each origin's pages that were sampled, and the bytes that they stand for.
pub(super) type Estimate = BTreeMap<Origin, (u64, f64)>;

impl Pages {
    /// A fault means that whatever was at its page before has gone.
    pub(super) fn touch(&mut self, page: u64, touched_nanos: u64) {
        self.last_touch_nanos = self.last_touch_nanos.max(touched_nanos);
        if self.by_number.len() < MAX_PAGES || self.by_number.contains_key(&page) {
            self.by_number
                .insert(page, Page { touched_nanos, origin: None, state: State::Unchecked });
        }
    }

    /// Gives a fault its stack. `origin` is called only if that is of any use.
    pub(super) fn add_stack(
        &mut self,
        fault: Fault,
        thinning: Thinning,
        origin: impl FnOnce() -> Origin,
    ) {
        let page =
            self.by_number.get_mut(&fault.page).filter(|it| it.touched_nanos == fault.time_nanos);
        let is_latest = self.last_stack.is_none_or(|(nanos, _)| nanos < fault.time_nanos);
        if page.is_none() && !is_latest {
            return;
        }
        let origin = origin();
        if let Some(page) = page {
            page.origin = Some((origin, thinning));
        }
        if is_latest {
            self.last_stack = Some((fault.time_nanos, origin));
        }
    }

    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut Origin> {
        let of_pages =
            self.by_number.values_mut().filter_map(|page| Some(&mut page.origin.as_mut()?.0));
        of_pages.chain(self.last_stack.as_mut().map(|(_, origin)| origin))
    }

    /// Drops the pages that are not anonymous memory in use: of the new ones, or else of `all`.
    /// It fails if the process has gone, and blocks for as long as that holds its memory's lock.
    pub(super) fn check(&mut self, pid: u32, all: bool) -> io::Result<()> {
        let is_due = |page: &Page| all || page.state == State::Unchecked;
        let due = Vec::from_iter(
            self.by_number.iter().filter(|(_, it)| is_due(it)).map(|(&number, _)| number),
        );
        if due.is_empty() && !all {
            return Ok(());
        }
        let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
        for number in due {
            match (self.state_of(number, &pagemap)?, self.by_number.get_mut(&number)) {
                (Some(state), Some(page)) => page.state = state,
                _ => _ = self.by_number.remove(&number),
            }
        }
        Ok(())
    }

    fn state_of(&self, number: u64, pagemap: &File) -> io::Result<Option<State>> {
        let before = self.by_number[&number].state;
        let may_be_huge =
            before == State::Huge || before == State::Unchecked && self.is_alone(number);
        let words =
            &mut [0u64; HUGE_PAGES as usize][..if may_be_huge { HUGE_PAGES as usize } else { 1 }];
        pagemap.read_exact_at(bytemuck::cast_slice_mut(words), 8 * number)?;
        let is_in_use = |word: &u64| word & (PRESENT | FILE_OR_SHARED) == PRESENT;
        Ok(match before {
            _ if !is_in_use(&words[0]) => None,
            // The others came with no fault of their own.
            _ if may_be_huge && words.iter().all(is_in_use) => Some(State::Huge),
            _ if !stands_for_run(number) => None,
            State::Unchecked | State::Doubtful if words[0] & EXCLUSIVE == 0 => {
                Some(State::Doubtful)
            }
            _ => Some(State::Own),
        })
    }

    /// Whether a page begins a huge page's range, in which no other that is followed has had a fault.
    fn is_alone(&self, number: u64) -> bool {
        may_begin_huge_page(number)
            && self.by_number.range(number + 1..number + HUGE_PAGES).next().is_none()
    }

    /// The pages that one stands for.
    fn weight(&self, number: u64, page: &Page) -> u64 {
        // One that can no longer be checked is taken for huge if it is one of a row.
        let is_in_row = || {
            let neighbours = [number.wrapping_sub(HUGE_PAGES), number + HUGE_PAGES];
            neighbours.iter().any(|it| self.by_number.contains_key(it) && self.is_alone(*it))
        };
        match page.state {
            State::Huge => HUGE_PAGES,
            State::Unchecked if self.is_alone(number) && is_in_row() => HUGE_PAGES,
            _ if stands_for_run(number) => RUN_PAGES,
            _ => 0,
        }
    }

    /// Adds its pages that are `doubtful`, or else the others. Gives all of their bytes, of which
    /// some may be in no stack.
    pub(super) fn add_to(&self, estimate: &mut Estimate, doubtful: bool) -> f64 {
        let page_bytes = rustix::param::page_size() as f64;
        let pages =
            self.by_number.iter().filter(|(_, page)| (page.state == State::Doubtful) == doubtful);
        let (mut all_bytes, mut with_stacks) = (0.0, Vec::new());
        for (&number, page) in pages {
            let bytes = self.weight(number, page) as f64 * page_bytes;
            all_bytes += bytes;
            let origin = page.origin.filter(|_| bytes > 0.0);
            with_stacks.extend(
                origin.map(|(origin, thinning)| (origin, bytes * thinning.weight() as f64)),
            );
        }
        // Every fault is known, so their number corrects the chance in which stacks were taken.
        let scale = (all_bytes / with_stacks.iter().map(|it| it.1).sum::<f64>()).min(MAX_SCALE);
        for (origin, bytes) in with_stacks {
            let sum = estimate.entry(origin).or_default();
            *sum = (sum.0 + 1, sum.1 + bytes * scale);
        }
        all_bytes
    }
}

#[cfg(test)]
mod tests {
    use memmap2::{MmapMut, UncheckedAdvice};

    use super::*;

    /// Gives the followed pages of some memory a fault at `nanos`, and the stack `origin`.
    fn touch(pages: &mut Pages, memory: &[u8], nanos: u64, origin: Origin) {
        let number = |byte: *const u8| byte as u64 / rustix::param::page_size() as u64;
        let range = memory.as_ptr_range();
        for page in (number(range.start)..number(range.end)).filter(|&page| stands_for_run(page)) {
            pages.touch(page, nanos);
            pages.add_stack(Fault { page, time_nanos: nanos }, Thinning::NONE, || origin);
        }
    }

    /// A page is its last toucher's, even if an earlier one's stack comes later, and is nobody's once it is freed.
    #[test]
    #[expect(unsafe_code, reason = "it frees pages of its own mapping")]
    fn page_belongs_to_its_last_fault_while_it_is_there() {
        const PART: usize = 16 << 20;
        let (mut memory, mut pages) = (MmapMut::map_anon(4 * PART).unwrap(), Pages::default());
        memory.fill(1);
        touch(&mut pages, &memory, 1, 7);
        touch(&mut pages, &memory[..PART], 2, 8);
        for page in Vec::from_iter(pages.by_number.keys().copied()) {
            pages.add_stack(Fault { page, time_nanos: 1 }, Thinning::NONE, || 7);
        }
        // SAFETY: nothing refers to that part.
        unsafe { memory.unchecked_advise_range(UncheckedAdvice::DontNeed, 3 * PART, PART) }
            .unwrap();
        pages.check(std::process::id(), false).unwrap();
        let mut estimate = Estimate::new();
        pages.add_to(&mut estimate, false);
        pages.add_to(&mut estimate, true);
        let parts = |origin| (estimate[&origin].1 / PART as f64 * 4.0).round() / 4.0;
        assert_eq!([parts(7), parts(8)], [2.0, 1.0]);
    }
}
