//! Finds the name that a mistyped one was meant to be.

/// Longer texts are not compared, since the cost is the product of two lengths.
const MAX_BYTES: usize = 256;

/// The known name that is most like `typed`, if one is near enough: within a slip for every three
/// characters, whatever the letter case, or else holding all of it, as a pod holds its workload.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lower = typed.to_lowercase();
    let length = lower.chars().count();
    let most_slips = (length / 3).min(3);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let slips = (name.chars().count().abs_diff(length) <= most_slips)
            .then(|| strsim::osa_distance(&lower, &name))
            .filter(|&slips| slips <= most_slips);
        slips.or_else(|| (length >= 3 && name.contains(&lower)).then(|| most_slips + name.len()))
    };
    let known = known.into_iter().filter(|name| !name.is_empty() && name.len() <= MAX_BYTES);
    known.filter_map(|name| Some((distance(name)?, name))).min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slip_is_recognised_and_another_word_is_not() {
        let known = ["shop", "shipping", "db", "checkout-7d9f8-x2x4z", ""];
        let meant = |typed| nearest(typed, known);
        assert_eq!(["shpo", "SHOP", "shops"].map(meant), [Some("shop"); 3]);
        assert_eq!(meant("checkout"), Some("checkout-7d9f8-x2x4z"));
        assert_eq!(["billing", "dx", "x"].map(meant), [None; 3]);
    }
}
