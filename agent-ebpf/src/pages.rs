//! The pages of a process whose faults are followed, and what the kernel says of them.
//!
//! Pages are chosen by their address, and not by counting faults. The agent then hears of every fault
//! on such a page, so a page that is freed and touched again is never left with its first stack.

use bytemuck::{Pod, Zeroable};

use crate::maps::ProcessKey;
use crate::runtimes::SPREAD;

/// Each aligned run of so many pages has one that stands for all of it.
pub const RUN_PAGES: u64 = 128;
/// The pages in a huge one.
pub const HUGE_PAGES: u64 = 512;

/// Whether a page stands for its run. Its place in the run is as good as random, so that neither the
/// headers of aligned arenas nor their other pages are favoured.
#[inline(always)]
pub fn stands_for_run(page: u64) -> bool {
    let mixed = (page / RUN_PAGES).wrapping_mul(SPREAD);
    page % RUN_PAGES == (mixed ^ mixed >> 32).wrapping_mul(SPREAD) >> (64 - RUN_PAGES.ilog2())
}

/// A huge page has only one fault, which is most often at its start.
#[inline(always)]
pub fn may_begin_huge_page(page: u64) -> bool {
    page.is_multiple_of(HUGE_PAGES)
}

/// One fault on a page that is followed.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Fault {
    /// Its address, over the size of a page.
    pub page: u64,
    /// `CLOCK_MONOTONIC`.
    pub time_nanos: u64,
}

/// The record of a [`Fault`]. One with its stack follows, unless stacks are being thinned.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Touch {
    pub cgroup: u64,
    pub process: ProcessKey,
    pub fault: Fault,
}

/// The record of a process that the kernel is killing for want of memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Victim {
    /// In the agent's PID namespace.
    pub pid: u64,
    /// That of the task which ran out of memory. At a container's limit, it is the victim's too.
    pub cgroup: u64,
    /// `CLOCK_MONOTONIC`.
    pub time_nanos: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_has_one_page_and_each_place_has_its_share() {
        let mut places = [0; RUN_PAGES as usize];
        for run in 0x7f_0000_0000 / RUN_PAGES..0x7f_0000_0000 / RUN_PAGES + 400 * RUN_PAGES {
            let chosen = (0..RUN_PAGES).filter(|place| stands_for_run(run * RUN_PAGES + place));
            let [place] = chosen.collect::<Vec<_>>()[..] else { panic!("run {run}") };
            places[place as usize] += 1;
        }
        assert!(places.iter().all(|count| (300..500).contains(count)), "{places:?}");
    }
}
