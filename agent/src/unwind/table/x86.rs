//! Works out rules from x86-64 instructions, by following what they do to `rsp` and `rbp`.
//!
//! Code without tables often has no frame pointers either (musl has neither), and following `rbp`
//! there would invent callers. A path that contradicts the ABI gets no rule at all.

use std::collections::{BTreeMap, VecDeque};

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use pilotlight_agent_ebpf::unwind::{Base, Rule, Saved};

/// What is known before an instruction runs. Distances are in bytes below the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State {
    rsp: Option<i32>,
    /// Set while `rbp` points into the frame.
    rbp: Option<i32>,
    /// Where the caller's `rbp` is saved.
    saved_rbp: Option<i32>,
    outermost: bool,
}

/// How many calls in one function may turn out never to return.
const MAX_RETRACES: usize = 8;

const ON_ENTRY: State = State { rsp: Some(8), rbp: None, saved_rbp: None, outermost: false };

/// The rules for `code`, which is at `start`. Symbols say that functions start at `entries`.
pub(super) fn rules(
    start: u64,
    code: &[u8],
    entries: &[u64],
    program_entry: Option<u64>,
) -> BTreeMap<u64, Rule> {
    let end = start + code.len() as u64;
    let sweep = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    // Code whose address is taken is a callback, which nothing else marks as a function.
    let called = sweep.filter_map(|it| match it.mnemonic() {
        Mnemonic::Call if it.is_call_near() => Some(it.near_branch_target()),
        Mnemonic::Lea if it.is_ip_rel_memory_operand() => Some(it.ip_rel_memory_address()),
        _ => None,
    });
    let mut entries: Vec<u64> =
        called.chain(entries.iter().copied()).chain(program_entry).collect();
    entries.retain(|at| (start..end).contains(at));
    entries.sort_unstable();
    entries.dedup();

    let mut rules = BTreeMap::new();
    let starts =
        (entries.first() != Some(&start)).then_some(start).into_iter().chain(entries.clone());
    let ends = entries.iter().copied().filter(|&at| at > start).chain([end]);
    for (from, to) in starts.zip(ends) {
        let code = &code[(from - start) as usize..(to - start) as usize];
        let mut piece = Piece { start: from, code, states: BTreeMap::new(), at_switch: None };
        let entered = State { outermost: program_entry == Some(from), ..ON_ENTRY };
        piece.read(entries.binary_search(&from).is_ok().then_some(entered));
        let mut last = None;
        let changes =
            piece.states.into_iter().map(|(at, state)| (at, state.map_or(Rule::Unknown, rule)));
        rules.extend(changes.filter(|&(_, rule)| last.replace(rule) != Some(rule)));
    }
    rules
}

/// The code from one known entry to the next. In a stripped file it may be several functions.
struct Piece<'a> {
    start: u64,
    code: &'a [u8],
    /// For each instruction. `None` where nothing could be worked out.
    states: BTreeMap<u64, Option<State>>,
    /// The state at the latest jump through a table, which is that of the cases.
    at_switch: Option<State>,
}

/// The instructions that can be reached from one place.
#[derive(Default)]
struct Trace {
    states: BTreeMap<u64, State>,
    at_switch: Option<State>,
    /// It returns, calls or joins known code with the stack as the ABI has it.
    confirmed: bool,
    contradicted: bool,
    /// The address of each call that was taken to return, and `rsp` there.
    calls: Vec<(u64, Option<i32>)>,
    /// A call that would explain the contradiction, if it never returns.
    suspect_call: Option<u64>,
}

impl Piece<'_> {
    fn read(&mut self, entered: Option<State>) {
        if let Some(state) = entered {
            let trace = self.trace(self.start, state);
            self.keep(trace, true);
        }
        // What is left is the cases of a switch, or functions that are only called by pointer.
        let mut at = self.start;
        while let Some(instruction) = self.decode(at) {
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if !is_padding && !self.states.contains_key(&at) {
                let case = self.at_switch.map(|state| self.trace(at, state));
                if let Some(case) = case.filter(|case| case.confirmed && !case.contradicted) {
                    self.keep(case, true);
                } else {
                    let trace = self.trace(at, ON_ENTRY);
                    let believable =
                        trace.confirmed || (self.at_switch.is_none() && trace.calls.is_empty());
                    self.keep(trace, believable);
                }
            }
            at = instruction.next_ip();
        }
    }

    fn keep(&mut self, trace: Trace, believable: bool) {
        let believable = believable && !trace.contradicted;
        self.states
            .extend(trace.states.into_iter().map(|(at, state)| (at, believable.then_some(state))));
        self.at_switch = trace.at_switch.filter(|_| believable).or(self.at_switch);
    }

    fn decode(&self, at: u64) -> Option<Instruction> {
        let code = self.code.get(at.checked_sub(self.start)? as usize..)?;
        (!code.is_empty()).then(|| Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode())
    }

    fn trace(&self, from: u64, state: State) -> Trace {
        let mut never_return = Vec::new();
        loop {
            let trace = self.trace_once(from, state, &never_return);
            match trace.suspect_call.filter(|_| never_return.len() < MAX_RETRACES) {
                Some(call) => never_return.push(call),
                None => return trace,
            }
        }
    }

    fn trace_once(&self, from: u64, state: State, never_return: &[u64]) -> Trace {
        let mut trace = Trace::default();
        let mut info = InstructionInfoFactory::new();
        let mut queue = VecDeque::from([(from, state)]);
        while let Some((at, state)) = queue.pop_front() {
            if let Some(known) = self.states.get(&at) {
                trace.confirmed |= known.is_some_and(|known| known == state);
                continue;
            }
            let Some(instruction) = self.decode(at).filter(|_| !trace.states.contains_key(&at))
            else {
                continue;
            };
            trace.states.insert(at, state);
            let after = effect(&instruction, state, &mut info);
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Return if state.outermost || state.rsp.is_some_and(|rsp| rsp != 8) => {
                    // A path that runs on from a call to `abort` into the next function returns
                    // with the stack as it was at that call.
                    let same_depth = trace.calls.iter().filter(|call| call.1 == state.rsp);
                    trace.suspect_call =
                        same_depth.map(|call| call.0).filter(|&call| call < at).max();
                    trace.contradicted = true;
                    if trace.suspect_call.is_some() && never_return.len() < MAX_RETRACES {
                        break;
                    }
                }
                FlowControl::Return => trace.confirmed |= state.rsp.is_some(),
                FlowControl::UnconditionalBranch => queue.push_front((target, after)),
                FlowControl::ConditionalBranch => {
                    queue.push_front((target, after));
                    queue.push_front((next, after));
                }
                FlowControl::IndirectBranch if state.rsp != ON_ENTRY.rsp => {
                    trace.at_switch = Some(state)
                }
                FlowControl::IndirectBranch | FlowControl::Exception => {}
                // A call may never return, so any other way to the next instruction goes first.
                FlowControl::Call | FlowControl::IndirectCall
                    if instruction.mnemonic() == Mnemonic::Call =>
                {
                    trace.confirmed |= state.rsp.is_some_and(|rsp| rsp % 16 == 0);
                    if !never_return.contains(&at) {
                        trace.calls.push((at, state.rsp));
                        queue.push_back((next, after));
                    }
                }
                _ if matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => {}
                _ => queue.push_front((next, after)),
            }
            trace.contradicted |= after.rsp.is_some_and(|rsp| rsp < 8) && !state.outermost;
        }
        trace
    }
}

/// The state after `instruction`.
fn effect(instruction: &Instruction, before: State, info: &mut InstructionInfoFactory) -> State {
    use Mnemonic::{Add, Call, Lea, Leave, Mov, Pop, Push, Ret, Sub, Xor};
    use Register::{EBP, RBP, RSP};

    let register = |operand: u32| match instruction.try_op_kind(operand) {
        Ok(OpKind::Register) => instruction.op_register(operand),
        _ => Register::None,
    };
    let position = |register: Register| match register {
        RSP => before.rsp,
        RBP => before.rbp,
        _ => None,
    };
    let lowered = |from: Option<i32>, bytes: i64| from?.checked_add(bytes.try_into().ok()?);
    let immediate = instruction.try_immediate(1).ok().map(u64::cast_signed);
    let mut after = before;
    match (instruction.mnemonic(), register(0), register(1)) {
        (Call | Ret, ..) => {}
        (Leave, ..) => after = State { rsp: lowered(before.rbp, -8), ..ON_ENTRY },
        (Push, RBP, _) if before.saved_rbp.is_none() => {
            after.rsp = lowered(before.rsp, 8);
            after.saved_rbp = after.rsp;
        }
        (Pop, RBP, _) => {
            let saved_rbp = before.saved_rbp.filter(|&slot| Some(slot) != before.rsp);
            after = State { rsp: lowered(before.rsp, -8), rbp: None, saved_rbp, ..before };
        }
        // The ABI's mark of a thread's first function: it clears a frame pointer that it never saved.
        (Xor, EBP | RBP, EBP | RBP) if before.saved_rbp.is_none() => after.outermost = true,
        (Mov, RBP, RSP) => after.rbp = before.rsp,
        (Mov, RSP, from) => after.rsp = position(from),
        (Sub, RSP, _) => after.rsp = immediate.and_then(|bytes| lowered(before.rsp, bytes)),
        (Add, RSP, _) => after.rsp = immediate.and_then(|bytes| lowered(before.rsp, -bytes)),
        (Lea, RSP, _) if instruction.memory_index() == Register::None => {
            let bytes = instruction.memory_displacement64().cast_signed().wrapping_neg();
            after.rsp = lowered(position(instruction.memory_base()), bytes);
        }
        _ => {
            let used = info.info(instruction).used_registers().iter();
            for written in
                used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead))
            {
                let pushed = -i64::from(instruction.stack_pointer_increment());
                match written.register() {
                    RSP => after.rsp = lowered(before.rsp, pushed).filter(|_| pushed != 0),
                    RBP | EBP | Register::BP | Register::BPL => after.rbp = None,
                    _ => {}
                }
            }
        }
    }
    after
}

fn rule(state: State) -> Rule {
    let (base, offset_bytes) = match state {
        State { outermost: true, .. } => return Rule::Outermost,
        State { rbp: Some(rbp), .. } => (Base::Fp, rbp),
        State { rsp: Some(rsp), .. } => (Base::Sp, rsp),
        _ => return Rule::Unknown,
    };
    let fp = state.saved_rbp.map_or(Some(Saved::NOT), |slot| Saved::at(-i64::from(slot)));
    fp.map_or(Rule::Unknown, |fp| Rule::Frame { base, offset_bytes, fp, pc: Saved(-1) })
}
