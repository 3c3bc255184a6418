//! Which names a search finds.

use regex::RegexBuilder;

use crate::function::Functions;

/// Of a compiled expression. A larger one is searched for as text.
const MAX_REGEX_BYTES: usize = 1 << 20;

/// Whether each function's name matches, in either letter case, and whether `text` was a regular
/// expression. It is plain text if it is not a valid one, or is a whole name or label: whoever
/// pastes `[unknown]` does not mean a character class.
pub(super) fn matches(functions: &Functions<'_>, text: &str) -> (Vec<bool>, bool) {
    let names = || functions.all().iter().map(|function| &*function.name);
    let mut found = functions.named(&[text.to_owned()]);
    let compile =
        || RegexBuilder::new(text).case_insensitive(true).size_limit(MAX_REGEX_BYTES).build();
    if !found.contains(&true)
        && let Ok(regex) = compile()
    {
        return (names().map(|name| regex.is_match(name)).collect(), true);
    }
    let lower = text.to_lowercase();
    found
        .iter_mut()
        .zip(names())
        .for_each(|(found, name)| *found |= name.to_lowercase().contains(&lower));
    (found, false)
}
