//! Puts a thread's Python frames among its native ones.
//!
//! Each call of the interpreter's loop runs some Python frames, and they take its place. The
//! interpreter's other functions are left out where they only lead from one Python frame to the next.

use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::record::{Location, RawFrame};
use pilotlight_agent_ebpf::runtimes::Reference;
use pilotlight_agent_ebpf::runtimes::python::{MARKER_SHIFT, OWNED_BY_C};
use pilotlight_agent_ebpf::unwind::End;

use super::Binary;
use crate::stack::{Call, Record, Unnamed};

/// Where a native frame is: in the interpreter's loop, in the rest of its file, or outside that.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Loop,
    Interpreter,
    Elsewhere,
}

impl Binary {
    /// `file` is this binary. Without Python frames, the loop counts as unnamed for `lack`.
    pub(super) fn place_frames(&self, file: FileId, record: &mut Record, lack: Unnamed) {
        let (mut references, natives) = record.take_user_frames();
        let with_place = |frame: RawFrame| (frame, self.place(file, frame.location()));
        let mut natives: Vec<_> = natives.into_iter().map(with_place).collect();
        if references.is_empty() {
            return record.frames.extend(natives.into_iter().map(|(frame, place)| match place {
                Place::Loop => Call::Opaque(frame, lack),
                Place::Interpreter | Place::Elsewhere => Call::Native(frame),
            }));
        }
        // What the loop calls in no file is the JIT's code. From 3.15 it is walked by frame pointers.
        for at in (1..natives.len()).rev() {
            let is_generated = matches!(natives[at - 1].0.location(), Location::Anonymous { .. });
            if is_generated && natives[at].1 == Place::Loop && self.minor >= 15 {
                natives.remove(at - 1);
            }
        }
        let is_cut = references.pop_if(|last| *last == Reference::CUT).is_some();
        let mut runs = self.runs(&references);
        let mut loops: Vec<_> =
            (0..natives.len()).filter(|&at| natives[at].1 == Place::Loop).collect();
        if record.end == End::Whole && loops.is_empty() && !runs.is_empty() {
            // The walk has skipped the loop, and Python's frames are not the callers of `main`.
            record.end = End::NoRule;
            natives.truncate(
                natives.iter().position(|native| native.1 != Place::Elsewhere).unwrap_or(0),
            );
        }
        let is_direct = |from: usize, to: usize| {
            natives[from..to].iter().all(|native| native.1 != Place::Elsewhere)
        };
        if let (End::Whole, false, [first, .., last]) = (record.end, is_cut, &loops[..])
            && loops.len() == runs.len() + 1
            && (*first == 0 && is_direct(loops[loops.len() - 2], *last) || is_direct(*first, *last))
        {
            // The innermost call is just beginning or ending. A greenlet, too, has more calls than
            // runs, but there the outermost are the spare ones, beyond its own native frames.
            loops.remove(0);
        }
        if record.end == End::Whole && !loops.is_empty() && runs.len() > loops.len() {
            // The innermost call is in a part of the loop that was not recognised.
            let joined = runs.drain(..=runs.len() - loops.len()).flatten().collect();
            runs.insert(0, joined);
        }
        loops.truncate(runs.len());

        let (mut runs, mut from) = (runs.into_iter(), 0);
        let native = |&(frame, place): &(_, Place)| match place {
            Place::Elsewhere => Call::Native(frame),
            Place::Loop | Place::Interpreter => Call::IfNamed(frame),
        };
        for (&at, run) in loops.iter().zip(&mut runs) {
            if from == 0 || !is_direct(from, at) {
                record.frames.extend(natives[from..at].iter().map(native));
            }
            record.frames.extend(run.into_iter().map(Call::Reference));
            from = at + 1;
        }
        // Where the native walk was cut, the Python frames beyond are still right.
        let only_leads_on = runs.len() > 0 && from > 0 && is_direct(from, natives.len());
        if !is_cut && !only_leads_on {
            record.frames.extend(natives[from..].iter().map(native));
        }
        record.frames.extend(runs.flatten().map(Call::Reference));
        if is_cut {
            record.end = End::TooDeep;
        }
    }

    fn place(&self, file: FileId, location: Location) -> Place {
        match location {
            Location::File { file: found, offset } if found == file => {
                if self.eval.contains(offset) { Place::Loop } else { Place::Interpreter }
            }
            _ => Place::Elsewhere,
        }
    }

    /// The frames of each call of the loop, all from the leaf up.
    fn runs(&self, references: &[Reference]) -> Vec<Vec<Reference>> {
        let marker = |reference: &Reference| (reference.position >> MARKER_SHIFT) as u8;
        let is_shim = |frame: &Reference| self.minor >= 12 && marker(frame) >= OWNED_BY_C;
        let ends_run = |frame: &Reference| {
            self.minor < 11 || self.minor == 11 && marker(frame) != 0 || is_shim(frame)
        };
        let runs = references.split_inclusive(ends_run);
        let mut runs: Vec<Vec<_>> =
            runs.map(|run| run.iter().copied().filter(|frame| !is_shim(frame)).collect()).collect();
        // From 3.15 a thread's chain ends in a frame that belongs to no call.
        runs.pop_if(|run| run.is_empty());
        runs
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;
    use pilotlight_agent_ebpf::maps::Mapping;
    use pilotlight_agent_ebpf::record::Header;

    use super::*;
    use crate::runtimes::interpreter::Loop;

    /// From the leaf up. Of the native frames, `L` is the loop, `i` the rest of the interpreter and
    /// `x` another file. A Python frame is a digit, and `|` follows the last of each run.
    fn interleaved(natives: &str, python: &str, end: End) -> String {
        let binary = Binary { minor: 12, runtime: 0, code_type: 0, eval: Loop(vec![76..77, 0..0]) };
        let reference = |c: u8| Reference {
            address: c.into(),
            position: if c == b'|' { u64::from(OWNED_BY_C) << MARKER_SHIFT } else { 0 },
            check: 0,
        };
        let native = |c: u8| {
            let file = FileId(if c == b'x' { 2 } else { 1 });
            Call::Native(RawFrame::user(&Mapping { file, ..Mapping::zeroed() }, c.into()))
        };
        let frames =
            python.bytes().map(reference).map(Call::Reference).chain(natives.bytes().map(native));
        let (header, frames) = (Header::zeroed(), frames.collect());
        let mut record = Record {
            labels: Default::default(),
            header,
            frames,
            end,
            copy: Box::default(),
            asleep: None,
        };
        binary.place_frames(FileId(1), &mut record, Unnamed::UnsupportedRuntime);
        let letter = |call: &Call| match call {
            Call::Reference(reference) => reference.address as u8 as char,
            Call::Native(frame) | Call::IfNamed(frame) => frame.0 as u8 as char,
            Call::Opaque(..) | Call::Late(_) => '?',
        };
        record.frames.iter().map(letter).collect()
    }

    /// Python frames keep their order, and their place among other files' frames.
    #[test]
    fn frames_take_their_places() {
        for (natives, python, end, expected) in [
            ("xiLiLixiLix", "12|3|45|", End::Whole, "xi123ixi45ix"),
            ("LiLixiLix", "", End::Whole, "?i?ixi?ix"),
            // A call of the loop that has no frame yet, and a greenlet.
            ("LixiLiLix", "1|2|", End::Whole, "Lixi12ix"),
            ("LixiLix", "1|", End::Whole, "1ixiLix"),
            // An unknown part of the loop, and a native walk that was cut.
            ("iiLix", "1|2|", End::Whole, "ii12ix"),
            ("xix", "12|", End::Whole, "x12"),
            ("xiLix", "1|2|", End::NoRule, "xi1ix2"),
            ("iLi", "1|2|", End::TooDeep, "i12"),
        ] {
            assert_eq!(interleaved(natives, python, end), expected, "{natives} {python}");
        }
    }
}
