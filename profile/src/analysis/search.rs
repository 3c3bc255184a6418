//! Which names a search finds.

use regex::RegexBuilder;

/// Of a compiled expression. A larger one is searched for as text.
const MAX_REGEX_BYTES: usize = 1 << 20;

/// Whether each name matches, in either letter case, and whether `text` was a regular expression.
/// It is plain text if it is not a valid one, or is a whole name: whoever pastes `[unknown]` does
/// not mean a character class.
pub(super) fn matches(names: &[&str], text: &str) -> (Vec<bool>, bool) {
    let compile =
        || RegexBuilder::new(text).case_insensitive(true).size_limit(MAX_REGEX_BYTES).build();
    if !names.contains(&text)
        && let Ok(regex) = compile()
    {
        return (names.iter().map(|name| regex.is_match(name)).collect(), true);
    }
    let lower = text.to_lowercase();
    (names.iter().map(|name| name.to_lowercase().contains(&lower)).collect(), false)
}
