//! Names the frames of the stacks that one query reads.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use pilotlight_compact::{Dictionary, Summed};
use pilotlight_profile::debug_files::{CodeAddress, NamedStacks, lacks_symbol, with_names};
use pilotlight_profile::meter::{self, OverBudget};
use pilotlight_profile::text::printable;
use pilotlight_profile::timeline::Timeline;
use pilotlight_profile::{Block, Fraction, FrameId, Profile, Sample, Stacks};
use tokio::runtime::Handle;

use super::Symbols;
use super::lookup::{self, Names};
use crate::mutex::Mutex;
use crate::store::{DebugFileRow, StoreError};

const MAX_WARNINGS: usize = 5;

/// One query's view of the debug files. Its methods that name block their thread, and do nothing
/// where no debug file is stored and there is no server to ask.
#[derive(Debug)]
pub(crate) struct Naming {
    symbols: Arc<Symbols>,
    has_debug_files: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The catalog is asked once for each build, so that all of a query has the same names.
    files: HashMap<String, Option<DebugFileRow>>,
    /// Frames that lacked a symbol, summed over samples: those that have been named, and the rest.
    frames: [u128; 2],
    warnings: BTreeSet<String>,
    is_downloading: bool,
}

impl Symbols {
    pub(crate) async fn naming(self: &Arc<Self>) -> Result<Arc<Naming>, StoreError> {
        let has_debug_files = self.store.catalog.has_debug_files().await?;
        Ok(Arc::new(Naming { symbols: self.clone(), has_debug_files, state: Mutex::default() }))
    }
}

impl Naming {
    /// Whether any debug file was stored as the query began.
    pub(crate) fn has_debug_files(&self) -> bool {
        self.has_debug_files
    }

    /// Those of these builds for which a debug file is stored.
    pub(crate) async fn with_files(&self, builds: &[&str]) -> Result<Vec<String>, StoreError> {
        let rows = self.symbols.store.catalog.debug_files(builds).await?;
        Ok(rows.into_iter().map(|row| row.build_id).collect())
    }

    /// Whether the query has met this build, and found a debug file for it.
    pub(crate) fn has_file_of(&self, build_id: &str) -> bool {
        self.state.lock().files.get(build_id).is_some_and(Option::is_some)
    }

    pub(crate) fn name_block(&self, block: &mut Block) -> Result<(), OverBudget> {
        let samples = block.slices.iter().flat_map(|slice| slice.samples.iter().cloned());
        // The other frames are those of slices that were left out, which a warning must not name.
        let used = LazyCell::new(|| frames_in_use(&block.stacks, samples.clone()));
        let named = self.name(&block.stacks, samples.clone(), |frame| used[frame.0 as usize])?;
        drop(used);
        if let Some(NamedStacks { stacks, copies }) = named {
            block.stacks = stacks;
            for sample in block.slices.iter_mut().flat_map(|slice| &mut slice.samples) {
                sample.stack = copies[sample.stack.0 as usize];
            }
        }
        Ok(())
    }

    pub(crate) fn name_sums(&self, summed: &mut Summed) -> Result<(), OverBudget> {
        if let Some(named) = self.name(&summed.stacks, summed.samples(), |_| true)? {
            summed.take_names(named);
        }
        Ok(())
    }

    pub(crate) fn name_dictionary(&self, dictionary: &mut Dictionary) -> Result<(), OverBudget> {
        if let Some(named) = self.name(dictionary.stacks(), std::iter::empty(), |_| true)? {
            dictionary.take_names(named);
        }
        Ok(())
    }

    pub(crate) fn name_timeline(&self, timeline: &mut Timeline) -> Result<(), OverBudget> {
        if let Some(named) = self.name(&timeline.stacks, std::iter::empty(), |_| true)? {
            timeline.stacks = named.stacks;
            for event in &mut timeline.events {
                event.stack = named.copies[event.stack.0 as usize];
            }
        }
        Ok(())
    }

    /// Mends the share of named frames in the merge of the blocks and sums that have been named. It
    /// goes by proportion, since agents count frames before samples are sifted or weighed.
    pub(crate) fn mend_completeness(&self, profile: &mut Profile) {
        let [named, rest] = self.state.lock().frames;
        if named > 0 {
            profile.scale_frames_without_symbols(Fraction::new(rest, named.saturating_add(rest)));
        }
    }

    /// Why some frames may still lack names that they could have.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let state = self.state.lock();
        let downloading = "debuginfod is being asked for some names (ask again in a moment)";
        let warnings = state.warnings.iter().take(MAX_WARNINGS).cloned();
        warnings.chain(state.is_downloading.then(|| downloading.to_owned())).collect()
    }

    /// `None` if no frame gets a name.
    fn name(
        &self,
        stacks: &Stacks,
        samples: impl Iterator<Item = Sample>,
        is_wanted: impl Fn(FrameId) -> bool,
    ) -> Result<Option<NamedStacks>, OverBudget> {
        if !self.has_debug_files && self.symbols.downloads.is_none() {
            return Ok(None);
        }
        let frames = (0..stacks.frames.len() as u32).map(FrameId);
        let unnamed =
            Vec::from_iter(frames.filter(|&id| lacks_symbol(&stacks.get(id)) && is_wanted(id)));
        if unnamed.is_empty() {
            return Ok(None);
        }
        let names = self.names_of(stacks, &unnamed)?;
        meter::charge(names.values().map(lookup::memory_bytes).sum())?;
        // For each frame, whether it has just been named, and whether it is still unnamed.
        let mut outcomes = vec![[false; 2]; stacks.frames.len()];
        for id in unnamed {
            outcomes[id.0 as usize][usize::from(!names.contains_key(&id))] = true;
        }
        self.count(stacks, &outcomes, samples)?;
        let names_of = |id| names.get(&id).map_or(&[][..], |names| &names[..]);
        (!names.is_empty()).then(|| with_names(stacks, names_of)).transpose()
    }

    fn names_of(
        &self,
        stacks: &Stacks,
        unnamed: &[FrameId],
    ) -> Result<foldhash::HashMap<FrameId, Names>, OverBudget> {
        meter::charge(64 * unnamed.len())?;
        let mut builds = BTreeMap::<&str, (Vec<FrameId>, Vec<CodeAddress>)>::new();
        for &id in unnamed {
            let frame = stacks.get(id);
            if let Some(address) = CodeAddress::of(&frame) {
                let (frames, addresses) = builds.entry(frame.build_id).or_default();
                frames.push(id);
                addresses.push(address);
            }
        }
        self.find_files(builds.keys().copied());
        let mut names = foldhash::HashMap::default();
        for (build_id, (frames, addresses)) in builds {
            let file = self.state.lock().files.get(build_id).cloned().flatten();
            let Some(file) = file else { continue };
            let module = printable(stacks.get(frames[0]).module);
            match self.symbols.look_up(&file, &addresses) {
                Ok(found) => {
                    if found.lacks_lines {
                        self.warn(format!(
                            "{module} lacks lines and inlined calls, as the DWARF of {build_id} \
                             cannot be read (raise the collector's memory limit)"
                        ));
                    }
                    let pairs = frames.into_iter().zip(found.names);
                    names.extend(pairs.filter(|(_, names)| !names.is_empty()));
                }
                Err(cause) => self.warn(format!(
                    "{module} lacks names, as the debug file of {build_id} cannot be read: {cause}"
                )),
            }
        }
        Ok(names)
    }

    /// Asks the catalog for the builds that are new to this query, and servers for what it lacks.
    fn find_files<'a>(&self, build_ids: impl Iterator<Item = &'a str>) {
        let mut state = self.state.lock();
        let new = Vec::from_iter(build_ids.filter(|&id| !state.files.contains_key(id)));
        state.files.extend(new.iter().map(|&id| (id.to_owned(), None)));
        match Handle::current().block_on(self.symbols.store.catalog.debug_files(&new)) {
            Ok(rows) => {
                state.files.extend(rows.into_iter().map(|row| (row.build_id.clone(), Some(row))));
            }
            Err(cause) => {
                state.warnings.insert(format!("debug files could not be looked for: {cause}"));
                return;
            }
        }
        let Some(downloads) = &self.symbols.downloads else { return };
        for build_id in new {
            if state.files[build_id].is_none() {
                state.is_downloading |= downloads.add(build_id);
            }
        }
    }

    fn count(
        &self,
        stacks: &Stacks,
        outcomes: &[[bool; 2]],
        samples: impl Iterator<Item = Sample>,
    ) -> Result<(), OverBudget> {
        meter::charge(size_of::<[u32; 2]>() * stacks.nodes.len())?;
        let mut in_stack = Vec::with_capacity(stacks.nodes.len() + 1);
        in_stack.push([0u32; 2]);
        for (parent, leaf) in &stacks.nodes {
            let (above, own) = (in_stack[parent.0 as usize], outcomes[leaf.0 as usize]);
            in_stack.push([0, 1].map(|outcome| above[outcome] + u32::from(own[outcome])));
        }
        let sums = &mut self.state.lock().frames;
        for sample in samples {
            for (sum, frames) in sums.iter_mut().zip(in_stack[sample.stack.0 as usize]) {
                *sum = sum.saturating_add(u128::from(sample.count.max(1)) * u128::from(frames));
            }
        }
        Ok(())
    }

    fn warn(&self, warning: String) {
        self.state.lock().warnings.insert(warning);
    }
}

/// For each frame, whether it is in the stack of any of these samples.
fn frames_in_use(stacks: &Stacks, samples: impl Iterator<Item = Sample>) -> Vec<bool> {
    let mut is_reached = vec![false; stacks.nodes.len() + 1];
    samples.for_each(|sample| is_reached[sample.stack.0 as usize] = true);
    let mut used = vec![false; stacks.frames.len()];
    // A stack comes after its parent, and the empty one, which is 0, has no node.
    for node in (0..stacks.nodes.len()).rev() {
        let (parent, leaf) = stacks.nodes[node];
        if is_reached[node + 1] {
            (is_reached[parent.0 as usize], used[leaf.0 as usize]) = (true, true);
        }
    }
    used
}
