//! Makes a text narrower, and keeps the part of it that tells most.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: char = '…';
const SEPARATORS: [&str; 4] = ["::", "/", ".", "\\"];

/// Which part of a text gives way. `…` always stands in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shorten {
    /// For a sentence, or a line of source.
    End,
    /// For a path or an image, whose last part tells most.
    Start,
    /// For a pod, whose name begins with its workload and ends with what sets it apart.
    Middle,
    /// For a function: type arguments and parameters go first, and then the outer packages.
    Function,
}

impl Shorten {
    /// The text in at most `width` columns.
    pub fn apply(self, text: &str, width: usize) -> String {
        if text.width() <= width {
            return text.to_owned();
        }
        let Some(room) = width.checked_sub(1) else { return String::new() };
        match self {
            Self::End => format!("{}{GAP}", head(text, room)),
            Self::Start => format!("{GAP}{}", tail(text, room)),
            Self::Middle => {
                let head = head(text, room.div_ceil(2));
                format!("{head}{GAP}{}", tail(text, room - head.width()))
            }
            Self::Function => function(text, width),
        }
    }
}

/// Each step is taken only if the one before it was not enough:
///
/// ```text
/// <alloc::vec::Vec<u8> as core::ops::Drop>::drop
/// <alloc::vec::Vec<…> as core::ops::Drop>::drop
/// <…Vec<…> as …Drop>::drop
/// …drop
/// ```
fn function(label: &str, width: usize) -> String {
    // Functions of one name are told apart by ` (place)`, which must stay.
    let place_at = label.rfind(" (").filter(|_| label.ends_with(')'));
    let (name, place) = label.split_at(place_at.unwrap_or(label.len()));
    let fits = |name: &str| name.width() + place.width() <= width;
    let mut name = without_arguments(name);
    if !fits(&name) && name.starts_with('<') {
        name = without_inner_paths(&name);
    }
    if !fits(&name) {
        let starts = component_starts(&name);
        let room = width.saturating_sub(place.width() + 1);
        let earliest = name.len() - tail(&name, room).len();
        if let Some(&start) = starts.iter().find(|&&start| start >= earliest).or(starts.last()) {
            name = format!("{GAP}{}", &name[start..]);
        }
    }
    Shorten::Middle.apply(&(name + place), width)
}

/// Empties the brackets that follow a name. Go's `.(*T)` and Rust's `<T as U>` follow none.
fn without_arguments(name: &str) -> String {
    let mut short = String::new();
    let mut rest = name;
    while let Some(open) = rest.find(['<', '(', '[']) {
        short += &rest[..open];
        let follows_name = short.ends_with(|c: char| c.is_alphanumeric() || "_>)".contains(c))
            || short.ends_with("::") && rest[open..].starts_with('<');
        short += &rest[open..=open];
        rest = &rest[open + 1..];
        if follows_name {
            // Brackets that are never closed, as in `operator<`, are no list.
            let Some(close) = closing_bracket(rest) else { break };
            if close > 1 {
                short.push(GAP);
                rest = &rest[close..];
            }
        }
    }
    short + rest
}

/// Where the bracket that was opened just before this text is closed.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'<' | b'(' | b'[' => depth += 1,
            b'>' if text[..at].ends_with('-') => {}
            b'>' | b')' | b']' if depth == 0 => return Some(at),
            b'>' | b')' | b']' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Leaves only the last part of each path in the `<T as U>` that a Rust name begins with.
fn without_inner_paths(name: &str) -> String {
    let Some(close) = closing_bracket(&name[1..]) else { return name.to_owned() };
    let (inside, method) = name.split_at(close + 1);
    let words = inside.split_inclusive(['<', ' ', '&']);
    let last_part = |word: &str| match word.rsplit_once("::") {
        Some((_, last)) => format!("{GAP}{last}"),
        None => word.to_owned(),
    };
    words.map(last_part).collect::<String>() + method
}

/// Where each package, type or method begins, but the first and those in brackets.
fn component_starts(name: &str) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut depth = 0_usize;
    for (at, c) in name.char_indices() {
        let follows_separator = SEPARATORS.iter().any(|mark| name[..at].ends_with(mark));
        // A suffix such as `.func1`, `.isra.0` or `::{{closure}}` says nothing alone.
        let is_suffix = c.is_ascii_digit()
            || ["func", "isra", "cold", "part", "constprop", "llvm", "{", "<", "."]
                .iter()
                .any(|suffix| name[at..].starts_with(suffix));
        if depth == 0 && follows_separator && !is_suffix {
            starts.push(at);
        }
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    starts
}

fn head(text: &str, width: usize) -> &str {
    let mut used = 0;
    let past = text.char_indices().find(|&(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[..past.map_or(text.len(), |(at, _)| at)]
}

fn tail(text: &str, width: usize) -> &str {
    let mut used = 0;
    let past = text.char_indices().rev().find(|&(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[past.map_or(0, |(at, c)| at + c.len_utf8())..]
}
