//! Finds the function that owns each stack of a table, visiting each frame and prefix once.

use std::cell::OnceCell;

use foldhash::HashSet;
use pilotlight_profile::table::Strings;
use pilotlight_profile::{Frame, FrameId, FrameKind, StackId, Stacks, TRUNCATED};

use super::owner::{Language, Owner, is_call_of_libc, packages_directory};
use super::{Spent, known};

/// How strong a frame's claim to a stack is. The strongest claim in a stack wins, and of several
/// equal ones the innermost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    #[default]
    None,
    NativePackage,
    NativeApplication,
    HostedPackage,
    HostedApplication,
}

/// What a runtime does for no function in particular.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Chore {
    #[default]
    None,
    Collection,
    Compilation,
}

/// What is known of a frame.
#[derive(Clone, Copy, Debug)]
struct Class {
    claim: Claim,
    /// A number in [`Ownership::packages`], or 0.
    package: u32,
    /// What the time under it counts as, if it is not the owner.
    spent: Spent,
    chore: Chore,
    is_marker: bool,
    is_call_of_libc: bool,
    is_standard: bool,
    is_runtime: bool,
    is_hosted: bool,
    /// Whether it is a library's function in a namespace, such as a crate's.
    is_qualified_library: bool,
    /// Whether it has a plain name, as in C or assembly.
    is_plain: bool,
}

/// What is known of a stack.
#[derive(Clone, Copy, Debug, Default)]
struct State {
    /// The prefix that ends in the owner. With no claim, the one that ends in the last marker.
    owner: StackId,
    /// The owner's package, or with no claim the outermost library.
    package: u32,
    claim: Claim,
    spent: Spent,
    chore: Chore,
    is_in_libc: bool,
    has_standard: bool,
    has_runtime: bool,
    has_hosted: bool,
    has_qualified_library: bool,
    is_known: bool,
}

/// Tells who owns the stacks of one table.
#[derive(Debug)]
pub struct Ownership<'a> {
    stacks: &'a Stacks,
    classes: Vec<Option<Class>>,
    states: Vec<State>,
    packages: Strings,
    packages_directories: OnceCell<HashSet<&'a str>>,
    path: Vec<(StackId, FrameId)>,
}

/// What a stack's value is given to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The prefix of the stack that ends in the application's innermost function, or in a marker.
    Frame(StackId),
    /// The stack has no such function. The name says what it has, and goes under this prefix.
    StandIn(StackId, String),
}

impl<'a> Ownership<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        let mut states = vec![State::default(); stacks.nodes.len() + 1];
        states[0].is_known = true;
        Self {
            stacks,
            classes: vec![None; stacks.frames.len()],
            states,
            packages: Strings::default(),
            packages_directories: OnceCell::new(),
            path: Vec::new(),
        }
    }

    /// Who gets a stack's value.
    pub fn holder(&mut self, stack: StackId) -> Holder {
        let state = self.state(stack);
        if state.claim != Claim::None || state.owner == stack {
            return Holder::Frame(state.owner);
        }
        let name = match state.chore {
            Chore::Collection => "[garbage collection]".into(),
            Chore::Compilation => "[JIT compiler]".into(),
            // The application may be among the callers that are missing.
            Chore::None if self.stacks.leaf(state.owner).function == TRUNCATED => {
                return Holder::Frame(state.owner);
            }
            Chore::None if state.package != 0 => {
                format!("[library {}]", self.packages.get(state.package))
            }
            Chore::None if state.has_standard => "[standard library]".into(),
            Chore::None if self.is_all_kernel(stack, state.owner) => "[kernel]".into(),
            Chore::None => "[runtime]".into(),
        };
        Holder::StandIn(state.owner, name)
    }

    /// What a stack's value went to, under its holder.
    pub fn spent(&mut self, stack: StackId) -> Spent {
        let state = self.state(stack);
        if state.chore == Chore::Collection { Spent::Collection } else { state.spent }
    }

    /// The prefix that ends in the application's innermost function, if the stack has one.
    pub fn own_function(&mut self, stack: StackId) -> Option<StackId> {
        let state = self.state(stack);
        (state.claim != Claim::None).then_some(state.owner)
    }

    /// For the prefix of a [`Holder`], the one that ends in its caller, with all but the
    /// application's functions and the markers before them left out.
    pub fn caller(&self, holder: StackId) -> StackId {
        let claim = self.states[holder.0 as usize].claim;
        let mut stack = holder;
        while let Some((parent, _)) = self.stacks.nodes.split(stack) {
            let above = self.states[parent.0 as usize];
            if above.claim == claim || above.claim == Claim::None {
                return above.owner;
            }
            stack = above.owner;
        }
        StackId::ROOT
    }

    fn is_all_kernel(&self, mut stack: StackId, marker: StackId) -> bool {
        while stack != marker
            && let Some((parent, leaf)) = self.stacks.nodes.split(stack)
        {
            if self.stacks.frames[leaf.0 as usize].kind != FrameKind::Kernel {
                return false;
            }
            stack = parent;
        }
        true
    }

    fn state(&mut self, stack: StackId) -> State {
        let mut known = stack;
        while !self.states[known.0 as usize].is_known
            && let Some((parent, leaf)) = self.stacks.nodes.split(known)
        {
            self.path.push((known, leaf));
            known = parent;
        }
        let mut state = self.states[known.0 as usize];
        while let Some((prefix, leaf)) = self.path.pop() {
            state = state.calling(prefix, self.class(leaf));
            self.states[prefix.0 as usize] = state;
        }
        state
    }

    fn class(&mut self, id: FrameId) -> Class {
        if let Some(class) = self.classes[id.0 as usize] {
            return class;
        }
        let frame = self.stacks.get(id);
        let owner = Owner::of(&frame, |directory| self.holds_packages(directory));
        let class = Class::new(&frame, owner, &mut self.packages);
        *self.classes[id.0 as usize].insert(class)
    }

    fn holds_packages(&self, directory: &str) -> bool {
        let find = || {
            let files = self.stacks.strings.iter().filter(|text| text.ends_with(".py"));
            files.filter_map(packages_directory).collect()
        };
        self.packages_directories.get_or_init(find).contains(directory)
    }
}

impl Class {
    fn new(frame: &Frame<'_>, owner: Owner<'_>, packages: &mut Strings) -> Self {
        let is_hosted = Language::of(frame).is_hosted();
        let claim = match (owner, is_hosted) {
            (Owner::Application, true) => Claim::HostedApplication,
            (Owner::Package(_), true) => Claim::HostedPackage,
            (Owner::Application, false) => Claim::NativeApplication,
            (Owner::Package(_), false) => Claim::NativePackage,
            _ => Claim::None,
        };
        // Without files, as in folded stacks, a runtime's C functions are known by name alone.
        let may_be_runtime = owner == Owner::Runtime || frame.kind == FrameKind::Unknown;
        let chore = match frame.function {
            name if may_be_runtime && known::COLLECTORS.matches(name) => Chore::Collection,
            name if may_be_runtime && known::COMPILERS.matches(name) => Chore::Compilation,
            _ => Chore::None,
        };
        Self {
            claim,
            package: match owner {
                Owner::Standard(name) | Owner::Library(name) | Owner::Package(name) => {
                    packages.intern(name)
                }
                _ => 0,
            },
            spent: match owner {
                Owner::Kernel => Spent::SystemCalls,
                Owner::Marker | Owner::Runtime => Spent::Itself,
                _ => Spent::Libraries,
            },
            chore,
            is_marker: owner == Owner::Marker,
            is_call_of_libc: is_call_of_libc(frame),
            is_standard: matches!(owner, Owner::Standard(_)),
            is_runtime: owner == Owner::Runtime,
            is_hosted,
            is_qualified_library: matches!(owner, Owner::Library(_) | Owner::Package(_))
                && frame.function.contains("::"),
            is_plain: claim == Claim::NativeApplication
                && !frame.function.contains([':', '(', '[']),
        }
    }
}

impl State {
    /// The state of `stack`, which is this one's with one more frame.
    fn calling(self, stack: StackId, frame: Class) -> Self {
        if frame.is_marker && self.claim == Claim::None {
            return Self { owner: stack, is_known: true, ..Self::default() };
        }
        // A runtime calls shared libraries, such as libuv, that are no application.
        let is_under_runtime =
            frame.claim == Claim::NativePackage && (self.has_runtime || self.has_hosted);
        // A crate's own C and assembly, such as ring's, have no namespace to be known by.
        let is_under_crate = frame.is_plain && self.has_qualified_library;
        let is_same = frame.claim == self.claim && frame.package == self.package;
        let may_claim = frame.claim != Claim::None
            && !is_under_runtime
            && !self.is_in_libc
            && !is_under_crate
            && (self.chore, frame.chore) == (Chore::None, Chore::None);
        if may_claim && (frame.claim > self.claim || is_same) {
            let Class { claim, package, .. } = frame;
            return Self { owner: stack, claim, package, is_known: true, ..Self::default() };
        }
        let is_first_library = self.claim == Claim::None && self.package == 0 && !is_under_runtime;
        // The C library starts every thread, which is not time spent in it.
        let enters_runtime = self.claim == Claim::None && frame.is_runtime && !self.has_runtime;
        Self {
            package: if is_first_library { frame.package } else { self.package },
            spent: if enters_runtime { Spent::Itself } else { self.spent.max(frame.spent) },
            chore: if self.chore == Chore::None { frame.chore } else { self.chore },
            is_in_libc: self.is_in_libc || frame.is_call_of_libc,
            has_standard: self.has_standard || frame.is_standard,
            has_runtime: self.has_runtime || frame.is_runtime,
            has_hosted: self.has_hosted || frame.is_hosted,
            has_qualified_library: self.has_qualified_library || frame.is_qualified_library,
            ..self
        }
    }
}
