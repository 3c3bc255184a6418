//! Turns the labels of a record into [`SampleLabels`].

use std::borrow::Cow;
use std::sync::Arc;

use pilotlight_agent_ebpf::labels::PairHeader;
use pilotlight_agent_ebpf::record::Header;
use pilotlight_profile::SampleLabels;
use pilotlight_profile::sample_labels::{ENDPOINT, PROCESS, SPAN_ID, THREAD, TRACE_ID, pool_name};

/// The names of the attributes of a process's thread contexts, by index.
pub(crate) type AttributeNames = Arc<[String]>;

/// A record's labels as the kernel sent them: its set, and then its IDs.
#[derive(Clone, Debug, Default)]
pub(crate) struct RawLabels {
    pub(crate) words: Box<[u64]>,
    pub(crate) attribute_names: Option<AttributeNames>,
}

type Pair<'a> = (&'a str, Cow<'a, str>);

impl RawLabels {
    /// The program's own labels, with `process` and `thread`, which take the place of any of theirs.
    pub(super) fn set(&self, header: &Header) -> SampleLabels {
        let [process, thread] = [&header.name, &header.thread_name].map(task_name);
        // The number in `python3` is not that of a thread.
        let thread = if thread == process { Cow::Borrowed(&*thread) } else { pool_name(&thread) };
        let mut pairs = self.pairs(&self.words[..header.set_words.into()]);
        pairs.extend([(PROCESS, Cow::Borrowed(&*process)), (THREAD, thread)]);
        conventional(&pairs)
    }

    pub(super) fn ids(&self, header: &Header) -> SampleLabels {
        conventional(&self.pairs(&self.words[header.set_words.into()..]))
    }

    fn pairs<'a>(&'a self, words: &'a [u64]) -> Vec<Pair<'a>> {
        let mut bytes: &[u8] = bytemuck::cast_slice(words);
        let mut pairs = Vec::new();
        while let Some((header, name, value)) = split_pair(&mut bytes) {
            let name = match header.kind() {
                PairHeader::SPAN => {
                    let (trace, span) = value.split_at(value.len().min(16));
                    pairs.extend([(TRACE_ID, hex(trace).into()), (SPAN_ID, hex(span).into())]);
                    continue;
                }
                PairHeader::NAMED => str::from_utf8(name).ok(),
                PairHeader::ENDPOINT => Some(ENDPOINT),
                index => self.attribute_name(index),
            };
            pairs.extend(name.map(|name| (name, value_text(value, header.is_cut()))));
        }
        pairs
    }

    fn attribute_name(&self, index: u16) -> Option<&str> {
        self.attribute_names.as_ref()?.get(usize::from(index)).map(String::as_str)
    }
}

/// The name of a process or a thread, which the kernel ends with a zero.
pub(crate) fn task_name(comm: &[u8; 16]) -> Cow<'_, str> {
    let name = comm.split(|&byte| byte == 0).next().filter(|name| !name.is_empty());
    String::from_utf8_lossy(name.unwrap_or(b"[unknown]"))
}

fn conventional(pairs: &[Pair<'_>]) -> SampleLabels {
    SampleLabels::conventional(pairs.iter().map(|(name, value)| (*name, &**value)))
}

/// Takes the first label from `bytes`, and gives its name and its value.
fn split_pair<'a>(bytes: &mut &'a [u8]) -> Option<(PairHeader, &'a [u8], &'a [u8])> {
    let mut padded =
        |length: usize| Some(&bytes.split_off(..length.next_multiple_of(8))?[..length]);
    let header = PairHeader(bytemuck::pod_read_unaligned(padded(8)?));
    Some((header, padded(header.name_bytes())?, padded(header.value_bytes())?))
}

fn value_text(bytes: &[u8], is_cut: bool) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    match is_cut {
        // The cut may have gone through a character.
        true => format!("{}…", text.trim_end_matches(char::REPLACEMENT_CHARACTER)).into(),
        false => text,
    }
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
