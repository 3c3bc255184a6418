//! A YAML file as a tree in which everything knows its line, and keys have no letter case.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 16;

#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) line: u64,
    pub(super) message: String,
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) line: u64,
    pub(super) value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    Empty,
    Text(String),
    List(Vec<Node>),
    /// Each key with its line.
    Map(Vec<(String, u64, Node)>),
}

pub(super) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} KiB", MAX_BYTES >> 10)));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn parse(text: &str) -> Result<Node, Mistake> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(1, |place| place.line());
        // The parser blames the value before a line that is indented with a tab.
        let mut lines = (1..).zip(text.lines()).skip_while(|&(number, _)| number < line).take(2);
        match lines.find(|(_, text)| text.trim_start_matches(' ').starts_with('\t')) {
            Some((line, _)) => {
                Mistake { line, message: "YAML is indented with spaces, not tabs".into() }
            }
            None => Mistake { line, message: format!("this is not YAML: {error}") },
        }
    })
}

impl Node {
    pub(super) fn mistake(&self, message: impl ToString) -> Mistake {
        Mistake { line: self.line, message: message.to_string() }
    }

    /// Reads a single value.
    pub(super) fn parse<T, E: ToString>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Mistake> {
        match &self.value {
            Value::Text(text) => parse(text.trim()).map_err(|error| self.mistake(error)),
            Value::Empty => {
                Err(self.mistake("the value is missing (give one, or leave the key out)"))
            }
            _ => Err(self.mistake("a single value belongs here, not a list or keys")),
        }
    }

    /// The value of each of the `known` keys. It may have no others.
    pub(super) fn fields<const N: usize>(
        &self,
        known: [&str; N],
    ) -> Result<[Option<&Self>; N], Mistake> {
        let mut found = [None; N];
        let names = known.join(", ");
        let entries = match &self.value {
            Value::Map(entries) => &**entries,
            Value::Empty => &[],
            _ => return Err(self.mistake(format!("keys belong here, each with a colon ({names})"))),
        };
        for (key, line, value) in entries {
            let plain = key.trim().replace(['-', '_'], "");
            let message = match known.iter().position(|name| name.eq_ignore_ascii_case(&plain)) {
                Some(index) if found[index].replace(value).is_none() => continue,
                Some(index) => format!("{} is given twice", known[index]),
                None => format!("{key:?} is not a key here (use {names})"),
            };
            return Err(Mistake { line: *line, message });
        }
        Ok(found)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(from)?;
        Ok(Self { line: referenced.line().max(1), value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Builder)
    }
}

struct Builder;

/// Every scalar is text, whatever YAML takes it for.
macro_rules! as_text {
    ($($visit:ident: $scalar:ty),*) => {
        $(fn $visit<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(Value::Text(scalar.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or keys")
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Empty)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, mut node)) = map.next_entry::<Spanned<String>, Node>()? {
            let line = key.referenced.line();
            if matches!(node.value, Value::Empty) {
                node.line = line;
            }
            entries.push((key.value, line, node));
        }
        Ok(Value::Map(entries))
    }
}
