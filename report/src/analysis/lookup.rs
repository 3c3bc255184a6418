//! Finds the one function that a user names, or says which they may have meant.

use std::cmp::Reverse;

use super::Analysis;

/// The most labels that an error offers.
const MAX_OFFERED: usize = 8;
/// No more are offered once they take this much, as those of C++ templates soon do.
const OFFERED_BYTES: usize = 300;
/// An edit distance takes time by the product of two lengths, so longer names are not compared.
const MAX_COMPARED_BYTES: usize = 256;

/// Why a name stands for no single function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FunctionError {
    /// `labels` are the costliest of the `count` functions that have the name.
    #[error("{count} functions are named {name:?} (choose one: {})", quoted(labels))]
    Several { name: String, count: usize, labels: Vec<String> },
    /// `near` are the labels that are most like the name.
    #[error("no function named {name:?} has samples here ({})", remedy(near))]
    Unknown { name: String, near: Vec<String> },
}

fn quoted(labels: &[String]) -> String {
    Vec::from_iter(labels.iter().map(|label| format!("{label:?}"))).join(", ")
}

fn remedy(near: &[String]) -> String {
    match near {
        [] => "take a name from the table; a stripped program has none".to_owned(),
        near => format!("did you mean {}?", quoted(near)),
    }
}

/// The number of the function that has this name or label.
pub(super) fn one_function(analysis: &Analysis<'_>, name: &str) -> Result<u32, FunctionError> {
    let Analysis { tree, functions, .. } = analysis;
    let mut weights = vec![0u128; functions.all().len()];
    for node in tree.used() {
        let weight = &mut weights[functions.of(tree.frame(node)) as usize];
        *weight = weight.saturating_add(tree.total(node).new);
    }
    let mut sampled =
        Vec::from_iter((0..weights.len() as u32).filter(|&f| weights[f as usize] > 0));
    let label = |function: u32| functions.get(function).label();
    sampled
        .sort_unstable_by_key(|&function| (Reverse(weights[function as usize]), label(function)));
    if let Some(&function) = sampled.iter().find(|&&function| label(function) == name) {
        return Ok(function);
    }
    let is_named = functions.named(&[name.to_owned()]);
    let mut named = Vec::from_iter(sampled.iter().copied().filter(|&f| is_named[f as usize]));
    if named.is_empty() {
        named.extend(sampled.iter().copied().filter(|&f| is_short_for(name.trim(), label(f))));
    }
    let offer = |chosen: &[u32]| {
        let mut bytes = 0;
        let has_room = |label: &&str| {
            bytes += label.len();
            bytes - label.len() < OFFERED_BYTES
        };
        let labels = chosen.iter().take(MAX_OFFERED).map(|&f| label(f));
        labels.take_while(has_room).map(String::from).collect()
    };
    match named[..] {
        [function] => Ok(function),
        [] => {
            let wanted = name.trim().to_lowercase();
            let with_distance = |&f: &u32| Some((distance(&wanted, &functions.get(f).name)?, f));
            let mut near = Vec::from_iter(sampled.iter().filter_map(with_distance));
            near.sort_by_key(|&(distance, _)| distance);
            let near = Vec::from_iter(near.into_iter().map(|(_, function)| function));
            Err(FunctionError::Unknown { name: name.to_owned(), near: offer(&near) })
        }
        _ => Err(FunctionError::Several {
            name: name.to_owned(),
            count: named.len(),
            labels: offer(&named),
        }),
    }
}

/// Whether it is the label as a table shortens it, or the end of its name without any parameters.
fn is_short_for(typed: &str, label: &str) -> bool {
    let mut pieces = typed.split('…');
    if let (Some(first), Some(last)) = (pieces.next(), pieces.next_back()) {
        let middle = label.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let after = |rest: &'_ str, piece| Some(rest.find(piece)? + str::len(piece));
        let mut rest = middle;
        pieces.for_each(|piece| rest = rest.and_then(|rest| rest.get(after(rest, piece)?..)));
        return rest.is_some();
    }
    let is_whole_word = |(start, _): (usize, &str)| {
        let (before, after) = (&label[..start], &label[start + typed.len()..]);
        let count = |brackets: [char; 2]| before.matches(brackets).count();
        (before.is_empty() || before.ends_with(['.', ':', '/', ' ']))
            && count(['(', '<']) == count([')', '>'])
            && (after.is_empty() || after.starts_with(['(', '<']) && !after.contains(")::"))
    };
    !typed.is_empty() && label.match_indices(typed).any(is_whole_word)
}

/// How unlike a name is to what was typed in lower case, if it is like it at all. People leave out
/// packages, classes and parameters, and make slips.
fn distance(typed: &str, name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    let without_parameters = name.rsplit_once('(').filter(|_| name.ends_with(')'));
    let qualified = without_parameters.map_or(&*name, |(qualified, _)| qualified);
    let bare = qualified.rsplit(['.', ':', '/']).next().unwrap_or(qualified);
    let allowed = (typed.len() / 4).clamp(1, 3);
    let is_comparable = |text: &&str| {
        text.len() <= MAX_COMPARED_BYTES && text.len().abs_diff(typed.len()) <= allowed
    };
    let spellings = [&*name, qualified, bare].into_iter().filter(is_comparable);
    let slips = spellings.map(|text| strsim::osa_distance(typed, text)).min();
    let holds_it = || (typed.len() >= 3 && name.contains(typed)).then_some(allowed + 1);
    slips.filter(|&slips| slips <= allowed).or_else(holds_it)
}

#[cfg(test)]
mod tests {
    use super::is_short_for;

    /// People leave out packages and parameters, and copy what a narrow table shows.
    #[test]
    fn short_names_stand_for_whole_ones() {
        let sort = "void std::sort<shop::Item*>(shop::Item*, shop::Item*)";
        for (typed, label, is_short) in [
            ("price", "shop::price(int)", true),
            ("shop::price", "shop::price(int) const", true),
            ("price", "example.com/shop.(*Cart).price", true),
            ("std::sort", sort, true),
            ("…sort<…>(…)", sort, true),
            ("Item", sort, false),
            ("price", "shop::unit_price(int)", false),
            ("price", "main.price.func1", false),
            ("price", "price(int)::{lambda()#1}::operator()() const", false),
            ("…sort<…>(…) const", sort, false),
        ] {
            assert_eq!(is_short_for(typed, label), is_short, "{typed} for {label}");
        }
    }
}
