//! Finds the one function that a user names, or says which they may have meant.

use std::cmp::Reverse;

use super::Analysis;

/// The most labels that an error offers.
const MAX_OFFERED: usize = 8;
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
        [] => "take a name from the table of functions".to_owned(),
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
    let named = Vec::from_iter(sampled.iter().copied().filter(|&f| is_named[f as usize]));
    let offer =
        |chosen: &[u32]| chosen.iter().take(MAX_OFFERED).map(|&f| label(f).into()).collect();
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
