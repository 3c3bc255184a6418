//! Works out rules from arm64 instructions, by following every path through each function.
//!
//! Frame pointers would not do. A leaf has no frame record, so its caller would be skipped, and a
//! record does not say where its frame ends, which the caller's rule is measured from.

mod instruction;
mod state;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use pilotlight_agent_ebpf::unwind::Rule;

use self::instruction::Instruction;
use self::state::State;

/// How many calls in one function may turn out never to return.
const MAX_RETRACES: usize = 8;

/// The rules for `code`, which is at `start`. Symbols say that functions start at `entries`.
pub(super) fn rules(
    start: u64,
    code: &[u8],
    entries: &[u64],
    program_entry: Option<u64>,
) -> BTreeMap<u64, Rule> {
    let padding = (start.wrapping_neg() % 4).min(code.len() as u64);
    let (start, (words, _)) = (start + padding, code[padding as usize..].as_chunks::<4>());
    let index_of = |address: u64| Some(address.checked_sub(start)? as usize / 4);
    let called = words.iter().enumerate().filter_map(|(index, &word)| {
        let Instruction::Call(distance) = Instruction::decode(word) else { return None };
        index.checked_add_signed(distance? as isize)
    });
    let named = entries.iter().copied().chain(program_entry).filter_map(index_of);
    let mut cuts = Vec::from_iter(called.chain(named).chain([0, words.len()]));
    cuts.retain(|&index| index <= words.len());
    cuts.sort_unstable();
    cuts.dedup();

    let mut rules = BTreeMap::new();
    for &[from, to] in cuts.array_windows() {
        let is_program_entry = program_entry.and_then(index_of) == Some(from);
        let entered = if is_program_entry { State::outermost() } else { State::on_entry() };
        let mut last = None;
        for (index, rule) in (from..).zip(Piece::read(&words[from..to], entered)) {
            if last.replace(rule) != Some(rule) {
                rules.insert(start + 4 * index as u64, rule);
            }
        }
    }
    rules
}

/// The code from one known entry to the next. In a stripped file it may be several functions.
struct Piece<'a> {
    words: &'a [[u8; 4]],
    /// For each instruction that has been reached.
    rules: Vec<Option<Rule>>,
}

/// The instructions that can be reached from one place.
#[derive(Default)]
struct Trace {
    /// By index.
    rules: HashMap<usize, Rule>,
    /// The state at a jump through a table, which is that of the cases.
    at_switch: Option<State>,
    is_contradicted: bool,
    /// A call that would explain the contradiction, if it never returns.
    suspect_call: Option<usize>,
}

impl Piece<'_> {
    /// The rule of each instruction.
    fn read(words: &[[u8; 4]], entered: State) -> impl Iterator<Item = Rule> {
        let mut piece = Piece { words, rules: vec![None; words.len()] };
        let mut at_switch = None;
        for first in 0..words.len() {
            if piece.rules[first].is_some() {
                continue;
            }
            // What nothing leads to is another function, or else a case of the last switch.
            let mut trace =
                piece.trace(first, if first == 0 { entered } else { State::on_entry() });
            if let Some(state) = at_switch.filter(|_| trace.is_contradicted) {
                let as_case = piece.trace(first, state);
                trace = if as_case.is_contradicted { trace } else { as_case };
            }
            at_switch = trace.at_switch.or(at_switch);
            for (index, rule) in trace.rules {
                piece.rules[index] = Some(if trace.is_contradicted { Rule::Unknown } else { rule });
            }
        }
        piece.rules.into_iter().flatten()
    }

    /// Follows all paths from `first`, and again if a call seems not to return.
    fn trace(&self, first: usize, state: State) -> Trace {
        let mut final_calls = Vec::new();
        loop {
            let trace = self.follow(first, state, &final_calls);
            match trace.suspect_call.filter(|_| final_calls.len() < MAX_RETRACES) {
                Some(call) => final_calls.push(call),
                None => return trace,
            }
        }
    }

    fn follow(&self, first: usize, state: State, final_calls: &[usize]) -> Trace {
        let mut trace = Trace::default();
        // Each path has the last call on it. What follows a call waits until the other paths are done.
        let mut paths = VecDeque::from([(first, state, None)]);
        while let Some((index, state, last_call)) = paths.pop_front() {
            let Some(&word) = self.words.get(index) else { continue };
            let instruction = Instruction::decode(word);
            let after = match self.rules[index].or_else(|| trace.rules.get(&index).copied()) {
                Some(known) if state.agrees_with(known) => continue,
                Some(_) => None,
                None => {
                    trace.rules.insert(index, state.rule());
                    state.after(instruction)
                }
            };
            let Some(after) = after else {
                return Trace { is_contradicted: true, suspect_call: last_call, ..trace };
            };
            let path_to = |distance: i32| {
                index.checked_add_signed(distance as isize).map(|to| (to, after, last_call))
            };
            let distances = match instruction {
                Instruction::Call(_) if final_calls.contains(&index) => [None, None],
                Instruction::Call(_) => {
                    paths.push_back((index + 1, after, Some(index)));
                    [None, None]
                }
                Instruction::Jump(None) => {
                    trace.at_switch = after.has_frame().then_some(after).or(trace.at_switch);
                    [None, None]
                }
                Instruction::Jump(distance) => [distance, None],
                Instruction::Branch(distance) => [Some(distance), Some(1)],
                Instruction::Return | Instruction::Trap => [None, None],
                _ => [Some(1), None],
            };
            for path in distances.into_iter().flatten().filter_map(path_to) {
                paths.push_front(path);
            }
        }
        trace
    }
}
