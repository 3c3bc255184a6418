//! Erases from a file all that its samples do not need. No offset moves, so every reader still opens it.

use foldhash::HashSet;

use super::chunk::{Chunk, Header, MAX_CONSTANTS, Part, STATE_OFFSET};
use super::{Result, samples, within};

/// A constant may be defined again at each flush.
const MAX_DEFINITIONS: usize = 2 * MAX_CONSTANTS;

/// The finished chunks of a file, with nothing left of any event that is not a sample, nor of any
/// string that no sample uses. Recorders also write down the JVM's arguments, properties and
/// environment, and all of a JVM's recordings share one pool of strings.
pub fn samples_only(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let sizes: Vec<usize> = Header::all(&bytes)?.iter().map(|header| header.size).collect();
    let mut end = 0;
    for size in sizes {
        let raw = &mut bytes[end..end + size];
        let chunk = Chunk::parse(raw)?;
        let mut unwanted = vec![false; size];
        let mut used = HashSet::default();
        for event in chunk.events() {
            let event = event?;
            if samples::EVENTS.contains(&chunk.name_of(event.class)) {
                chunk.each_part(event.value(), |part| {
                    if let Part::Reference { class, key } = part {
                        used.insert((class, key));
                    }
                })?;
                within(used.len(), MAX_CONSTANTS, "constants in a chunk")?;
            } else if !event.is_structure() {
                unwanted[event.type_offset..event.end].fill(true);
            }
        }
        let kept_bits = mask_of_unused_strings(&chunk, used)?;
        raw.iter_mut().zip(kept_bits).for_each(|(byte, kept)| *byte &= kept);
        blank_events(raw, &unwanted);
        end += size;
    }
    bytes.truncate(end);
    Ok(bytes)
}

/// For each byte, the bits to keep: none of the characters in constants that `used` does not lead to.
fn mask_of_unused_strings(chunk: &Chunk<'_>, used: HashSet<(u64, u64)>) -> Result<Vec<u8>> {
    let mut definitions = Vec::new();
    chunk.each_constant(|key, value| {
        definitions.push(((value.class, key), value));
        within(definitions.len(), MAX_DEFINITIONS, "definitions of constants in a chunk")
    })?;
    definitions.sort_unstable_by_key(|&(name, _)| name);

    let mut is_used = vec![false; definitions.len()];
    let mut mark = |name: (u64, u64), pending: &mut Vec<usize>| {
        let first = definitions.partition_point(|&(other, _)| other < name);
        for index in (first..definitions.len()).take_while(|&index| definitions[index].0 == name) {
            if std::mem::replace(&mut is_used[index], true) {
                return;
            }
            pending.push(index);
        }
    };
    let mut pending = Vec::new();
    used.into_iter().for_each(|name| mark(name, &mut pending));
    while let Some(index) = pending.pop() {
        chunk.each_part(definitions[index].1, |part| {
            if let Part::Reference { class, key } = part {
                mark((class, key), &mut pending);
            }
        })?;
    }

    let mut kept_bits = vec![0xff; chunk.header.size];
    for (&(_, value), _) in definitions.iter().zip(is_used).filter(|(_, is_used)| !is_used) {
        // The list of states tells which recorder wrote the file, and so what its samples mean.
        if chunk.name_of(value.class) == samples::THREAD_STATE {
            continue;
        }
        chunk.each_part(value, |part| match part {
            Part::Bytes(range) => kept_bits[range].fill(0),
            // The high bit says whether a number goes on.
            Part::Units(range) => kept_bits[range].fill(0x80),
            Part::Reference { .. } => {}
        })?;
    }
    Ok(kept_bits)
}

/// Marks a chunk as finished, and turns each run of unwanted bytes, which is an event but for its
/// size, into zeros under a type that no recorder has. Readers step over those.
fn blank_events(chunk: &mut [u8], unwanted: &[bool]) {
    chunk[STATE_OFFSET] = 0;
    let mut offset = 0;
    for run in unwanted.chunk_by(PartialEq::eq) {
        if let (true, [low, high, rest @ ..]) = (run[0], &mut chunk[offset..offset + run.len()]) {
            (*low, *high) = (0xff, 0x7f);
            rest.fill(0);
        }
        offset += run.len();
    }
}
