//! Works out rules from x86-64 instructions, by following every path through each function.
//!
//! Code without tables often has no frame pointers either (musl has neither), and following `rbp`
//! there would invent callers. A path that contradicts the ABI gets no rule at all.

mod state;

use std::collections::{BTreeMap, VecDeque};

use foldhash::fast::RandomState;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use indexmap::IndexSet;
use pilotlight_agent_ebpf::unwind::Rule;

use self::state::State;

/// How many calls in one function may turn out never to return.
const MAX_RETRACES: usize = 8;
/// A function that builds a frame has begun to within this many instructions.
const PROLOGUE_INSTRUCTIONS: usize = 8;

/// Whether a function lowers the stack pointer before its first branch.
pub(super) fn builds_frame(code: &[u8]) -> bool {
    let first =
        Decoder::new(64, code, DecoderOptions::NONE).into_iter().take(PROLOGUE_INSTRUCTIONS);
    first.take_while(|insn| insn.flow_control() == FlowControl::Next).any(|insn| {
        insn.mnemonic() == Mnemonic::Push
            || insn.mnemonic() == Mnemonic::Sub && insn.op0_register() == Register::RSP
    })
}

/// The rules for `code`, which is at `start`. Symbols say that functions start at `entries`.
pub(super) fn rules(
    start: u64,
    code: &[u8],
    entries: &[u64],
    program_entry: Option<u64>,
) -> BTreeMap<u64, Rule> {
    let end = start + code.len() as u64;
    let part = |from: u64, to: u64| &code[(from - start) as usize..(to - start) as usize];
    // Data may lie between functions, so decoding begins anew at each symbol.
    let sweep = parts(start, entries, end)
        .flat_map(|(from, to)| Decoder::with_ip(64, part(from, to), from, DecoderOptions::NONE));
    // Code whose address is taken is a callback, which nothing else marks as a function.
    let called = sweep.filter_map(|insn| match insn.mnemonic() {
        Mnemonic::Call if insn.is_call_near() => Some(insn.near_branch_target()),
        Mnemonic::Lea if insn.is_ip_rel_memory_operand() => Some(insn.ip_rel_memory_address()),
        _ => None,
    });
    let mut entries: Vec<u64> =
        called.chain(entries.iter().copied()).chain(program_entry).collect();
    entries.retain(|at| (start..end).contains(at));
    entries.sort_unstable();
    entries.dedup();

    let mut rules = BTreeMap::new();
    let mut info = InstructionInfoFactory::new();
    for (from, to) in parts(start, &entries, end) {
        let mut piece = Piece::new(from, part(from, to), &mut info);
        let entered = if program_entry == Some(from) { State::OUTERMOST } else { State::ON_ENTRY };
        piece.read(entries.binary_search(&from).is_ok().then_some(entered));
        rules.extend(piece.changes());
    }
    rules
}

/// The ranges into which `cuts`, which are in order, divide the one from `start` to `end`.
fn parts(start: u64, cuts: &[u64], end: u64) -> impl Iterator<Item = (u64, u64)> {
    let cuts = cuts.iter().copied().filter(move |&at| start < at && at < end);
    std::iter::once(start).chain(cuts.clone()).zip(cuts.chain([end]))
}

/// The code from one known entry to the next. In a stripped file it may be several functions.
struct Piece<'a> {
    start: u64,
    decoder: Decoder<'a>,
    info: &'a mut InstructionInfoFactory,
    /// Each distinct rule. The first stands for code of which nothing could be worked out.
    rules: IndexSet<Rule, RandomState>,
    /// For each byte that begins an instruction, one more than the number of its rule.
    numbers: Vec<u16>,
    /// For each byte, the last trace that reached it.
    reached: Vec<u32>,
    traces: u32,
    /// The state at the latest jump through a table, which is that of the cases.
    at_switch: Option<State>,
}

/// The instructions that can be reached from one place.
#[derive(Default)]
struct Trace {
    /// Each one's offset in the piece, and the number of its rule.
    rules: Vec<(u32, u16)>,
    at_switch: Option<State>,
    /// It returns, calls or joins known code with the stack as the ABI has it.
    confirmed: bool,
    contradicted: bool,
    /// The address of each call that was taken to return, and the frame's size there.
    calls: Vec<(u64, Option<i32>)>,
    /// A call that would explain the contradiction, if it never returns.
    suspect_call: Option<u64>,
}

impl<'a> Piece<'a> {
    fn new(start: u64, code: &'a [u8], info: &'a mut InstructionInfoFactory) -> Self {
        Self {
            start,
            decoder: Decoder::with_ip(64, code, start, DecoderOptions::NONE),
            info,
            rules: [Rule::Unknown].into_iter().collect(),
            numbers: vec![0; code.len()],
            reached: vec![0; code.len()],
            traces: 0,
            at_switch: None,
        }
    }

    fn read(&mut self, entered: Option<State>) {
        if let Some(state) = entered {
            let trace = self.trace(self.start, state);
            self.keep(trace, true);
        }
        // What is left is the cases of a switch, or functions that are only called by pointer.
        let mut offset = 0;
        while let Some(instruction) = self.decode(offset) {
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if !is_padding && self.numbers[offset] == 0 {
                let case = self.at_switch.map(|state| self.trace(instruction.ip(), state));
                if let Some(case) = case.filter(|case| case.confirmed && !case.contradicted) {
                    self.keep(case, true);
                } else {
                    let trace = self.trace(instruction.ip(), State::PERHAPS_ON_ENTRY);
                    let believable =
                        trace.confirmed || (self.at_switch.is_none() && trace.calls.is_empty());
                    self.keep(trace, believable);
                }
            }
            offset += instruction.len().max(1);
        }
    }

    /// Each address at which the rule changes.
    fn changes(&self) -> impl Iterator<Item = (u64, Rule)> {
        let mut last = 0;
        let numbered = (self.start..).zip(&self.numbers).filter(|&(_, &number)| number != 0);
        let changes =
            numbered.filter(move |&(_, &number)| std::mem::replace(&mut last, number) != number);
        changes.map(|(at, &number)| (at, self.rules[usize::from(number - 1)]))
    }

    fn keep(&mut self, trace: Trace, believable: bool) {
        let believable = believable && !trace.contradicted;
        for (offset, number) in trace.rules {
            self.numbers[offset as usize] = 1 + if believable { number } else { 0 };
        }
        self.at_switch = trace.at_switch.filter(|_| believable).or(self.at_switch);
    }

    fn decode(&mut self, offset: usize) -> Option<Instruction> {
        self.decoder.set_position(offset).ok()?;
        self.decoder.set_ip(self.start + offset as u64);
        self.decoder.can_decode().then(|| self.decoder.decode())
    }

    fn number(&mut self, rule: Rule) -> u16 {
        u16::try_from(self.rules.insert_full(rule).0)
            .ok()
            .filter(|&index| index < u16::MAX)
            .unwrap_or(0)
    }

    fn trace(&mut self, from: u64, state: State) -> Trace {
        let mut never_return = Vec::new();
        loop {
            let trace = self.trace_once(from, state, &never_return);
            match trace.suspect_call.filter(|_| never_return.len() < MAX_RETRACES) {
                Some(call) => never_return.push(call),
                None => return trace,
            }
        }
    }

    fn trace_once(&mut self, from: u64, state: State, never_return: &[u64]) -> Trace {
        self.traces += 1;
        let mut trace = Trace::default();
        let mut queue = VecDeque::from([(from, state)]);
        // Most instructions leave the state as it was, and so share its number.
        let mut latest = (state, self.number(state.rule()));
        while let Some((at, state)) = queue.pop_front() {
            let offset = at.wrapping_sub(self.start) as usize;
            let Some(&known) = self.numbers.get(offset) else { continue };
            if state != latest.0 {
                latest = (state, self.number(state.rule()));
            }
            if known != 0 {
                trace.confirmed |= known > 1 && known - 1 == latest.1;
                continue;
            }
            if std::mem::replace(&mut self.reached[offset], self.traces) == self.traces {
                continue;
            }
            let Some(instruction) = self.decode(offset) else { continue };
            trace.rules.push((offset as u32, latest.1));
            let after = state.after(&instruction, self.info);
            let size = state.frame_bytes();
            let next = instruction.next_ip();
            match instruction.flow_control() {
                FlowControl::Return
                    if state.is_outermost() || size.is_some_and(|size| size != 8) =>
                {
                    // A path that runs on from a call to `abort` into the next function returns
                    // with the stack as it was at that call.
                    let same_depth = trace.calls.iter().filter(|call| call.1 == size);
                    trace.suspect_call =
                        same_depth.map(|call| call.0).filter(|&call| call < at).max();
                    trace.contradicted = true;
                    if trace.suspect_call.is_some() && never_return.len() < MAX_RETRACES {
                        break;
                    }
                }
                FlowControl::Return => trace.confirmed |= size.is_some(),
                FlowControl::UnconditionalBranch => {
                    queue.push_front((instruction.near_branch_target(), after));
                }
                FlowControl::ConditionalBranch => {
                    queue.push_front((instruction.near_branch_target(), after));
                    queue.push_front((next, after));
                }
                FlowControl::IndirectBranch if size != Some(8) => trace.at_switch = Some(state),
                FlowControl::IndirectBranch | FlowControl::Exception => {}
                // A call may never return, so any other way to the next instruction goes first.
                FlowControl::Call | FlowControl::IndirectCall
                    if instruction.mnemonic() == Mnemonic::Call =>
                {
                    trace.confirmed |= size.is_some_and(|size| size % 16 == 0);
                    if !never_return.contains(&at) {
                        trace.calls.push((at, size));
                        queue.push_back((next, after));
                    }
                }
                _ if matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => {}
                _ => queue.push_front((next, after)),
            }
            trace.contradicted |= after.has_lost_its_return();
        }
        trace
    }
}
