//! Whether a file's text is that of a function, as far as a profile can tell.
//!
//! A label may be wrong, and a path may be like another file's. So the lines that were sampled must
//! be there and hold code, and the function's name must be where the profile says that it starts.

use crate::analysis::FunctionDetail;
use crate::function::lasting;

/// What compilers add to the name of the function that a closure or a wrapper is in.
const GENERATED_WORDS: [&str; 10] =
    ["func", "gowrap", "deferwrap", "range", "fm", "glob", "init", "lambda", "anonfun", "invoke"];
/// A Python function starts at its first decorator, and its name is within so many lines.
const MAX_DECORATOR_LINES: usize = 100;

pub(super) fn holds(
    function: &FunctionDetail,
    file: &str,
    sampled: &[u32],
    lines: &[&str],
) -> bool {
    let extension = file.rsplit('.').next().unwrap_or_default();
    let comment = if extension == "py" { "#" } else { "//" };
    // A script's top level is entered at its first line, whatever that holds.
    let is_code = |&number: &u32| {
        let text = (number as usize).checked_sub(1).and_then(|index| lines.get(index));
        let text = text.map(|text| text.trim_start());
        text.is_some_and(|text| number == 1 || !text.is_empty() && !text.starts_with(comment))
    };
    if !sampled.iter().all(is_code) {
        return false;
    }
    let Some(word) = written_name(&function.name) else { return true };
    let has = |range: &[&str], word: &str| range.iter().any(|line| line.contains(word));
    let start = function.start_line as usize;
    let start_is_its_own = start > 0 && file == function.file && function.name.ends_with(&word);
    let from_start = lines.get(start.saturating_sub(1)..).unwrap_or_default();
    match extension {
        "go" | "py" if start_is_its_own => {
            let is_decorated = from_start.first().is_some_and(|line| line.trim().starts_with('@'));
            let count = if is_decorated { MAX_DECORATOR_LINES } else { 1 };
            has(&from_start[..count.min(from_start.len())], &word)
        }
        // It starts at its parameters. A class's constructor has the name of the class.
        "js" | "mjs" | "cjs" if start_is_its_own => {
            let near = lines.get(start.saturating_sub(2)..start).unwrap_or_default();
            has(near, &word) || has(near, "constructor")
        }
        _ => has(lines, &word),
    }
}

/// The last word of a name that a person wrote: `total` in `shop::Cart<T>::total(int) const`.
fn written_name(name: &str) -> Option<String> {
    let mut depth = 0u32;
    let outside_brackets = String::from_iter(lasting(name).chars().map(|c| {
        match c {
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => return c,
            _ => {}
        }
        ' '
    }));
    let mut words = outside_brackets.rsplit(|c: char| !c.is_alphanumeric() && c != '_');
    let is_written = |word: &&str| {
        word.starts_with(|c: char| !c.is_ascii_digit())
            && !GENERATED_WORDS.contains(word)
            && *word != "const"
    };
    words.find(is_written).map(String::from)
}
