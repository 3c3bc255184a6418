//! Reads from a named stack why its thread was blocked, and which function did the waiting.
//!
//! The kernel's frames give the `mechanism`. The libraries' frames above them give `signs` of what
//! it was used for, and `class` weighs the two. `docs/waits.md` has the outcome in a table.
//!
//! ```text
//! main > serve > charge > pthread_mutex_lock > futex_wait > schedule
//!                ^ waited  ^ waits in          ^ mechanism
//! ```

mod class;
mod mechanism;
mod signs;
#[cfg(test)]
mod tests;

use pilotlight_profile::waits::Wait;
use pilotlight_profile::{Frame, FrameId, FrameKind, StackId, Stacks};

use self::mechanism::Mechanism;
use self::signs::{Owner, Signs};

/// What the stack of a wait says. Its stacks are parts of that one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Explained {
    /// The class of the time in which the thread was blocked.
    pub(crate) class: Wait,
    /// Up to the function that waited.
    pub(crate) caller: StackId,
    /// What that had called.
    pub(crate) call: Option<FrameId>,
    /// Up to the scheduler's own frames.
    pub(crate) unscheduled: StackId,
}

/// What one frame says of a wait, whichever stack it is in.
#[derive(Clone, Copy, Debug)]
struct FrameFacts {
    owner: Owner,
    mechanism: Mechanism,
    signs: Signs,
}

/// Explains the stacks of one table, and looks at each frame once.
pub(crate) struct Explainer<'a> {
    stacks: &'a Stacks,
    frames: Vec<FrameFacts>,
}

impl<'a> Explainer<'a> {
    pub(crate) fn new(stacks: &'a Stacks) -> Self {
        let facts_of = |frame: Frame<'_>| {
            let owner = Owner::of(&frame);
            FrameFacts { owner, mechanism: Mechanism::of(&frame, owner), signs: Signs::of(&frame) }
        };
        let frames = (0..stacks.frames.len() as u32).map(|id| facts_of(stacks.get(FrameId(id))));
        Self { stacks, frames: frames.collect() }
    }

    pub(crate) fn explain(&self, stack: StackId) -> Explained {
        // From the leaf up, each frame with the stack that ends in it.
        let step = |stack: StackId| self.stacks.nodes.split(stack).map(|(up, id)| (stack, id, up));
        let path = std::iter::successors(step(stack), |&(.., up)| step(up));
        let path =
            Vec::from_iter(path.map(|(stack, id, _)| (stack, id, self.frames[id.0 as usize])));
        let first = |wanted: &dyn Fn(&FrameFacts) -> bool| path.iter().position(|it| wanted(&it.2));

        // Whatever native code an interpreter has called is a library to the program's author.
        let managed = first(&|facts| facts.signs.has(Signs::MANAGED));
        let is_own = |&at: &usize| path[at].2.owner == Owner::Program;
        let own = (managed.unwrap_or(0)..path.len())
            .filter(is_own)
            .find(|&at| managed.is_none() || path[at].2.signs.has(Signs::MANAGED));
        let user = first(&|facts| !matches!(facts.owner, Owner::Scheduler | Owner::Kernel));
        let unscheduled =
            path.iter().rposition(|it| it.2.owner == Owner::Scheduler).map_or(0, |at| at + 1);
        let library = first(&|facts| facts.owner == Owner::Library);
        let user = user.filter(|&at| path[at].2.owner != Owner::Root);
        let caller = own.or(managed).or(library).or(user).unwrap_or(unscheduled);

        let mut signs = Signs::default();
        for (at, (.., facts)) in path.iter().enumerate() {
            let is_innermost = at == managed.unwrap_or(caller);
            signs.add(facts.signs, own.is_none_or(|own| at <= own), is_innermost);
        }
        let mechanism = |of_kernel: bool| {
            let frames = path[..=caller.min(path.len() - 1)].iter().map(|it| it.2);
            let frames = frames.filter(|it| (it.owner <= Owner::Kernel) == of_kernel);
            frames.map(|it| it.mechanism).min().filter(|&it| it != Mechanism::Unknown)
        };
        let mechanism = mechanism(true).or_else(|| mechanism(false)).unwrap_or(Mechanism::Unknown);

        let is_telling = |&(_, id, facts): &(StackId, FrameId, FrameFacts)| {
            let is_glue = managed.is_some() && !facts.signs.has(Signs::MANAGED);
            let frame = self.stacks.get(id);
            (!is_glue || facts.owner == Owner::Libc)
                && frame.kind != FrameKind::Kernel
                && !frame.name().starts_with('[')
        };
        let at = |index: usize| path.get(index).map_or(StackId::ROOT, |it| it.0);
        Explained {
            class: class::of(mechanism, signs),
            caller: at(caller),
            call: path[..caller].iter().copied().rfind(is_telling).map(|it| it.1),
            unscheduled: at(unscheduled),
        }
    }
}
