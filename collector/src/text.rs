//! Wording that several kinds of message share.

const MAX_NAMED: usize = 5;

/// Lists the first few names, and how many more there are.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().fuse();
    let named = names.by_ref().take(MAX_NAMED).map(|name| name.as_ref().to_owned());
    let named = Vec::from_iter(named).join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// Writes a selector. Each matcher is a label, an operator and a value.
pub(crate) fn selector<'a>(
    type_name: &str,
    matchers: impl IntoIterator<Item = [&'a str; 3]>,
) -> String {
    // Every escape that JSON writes is also one of Prometheus's.
    let write = |[name, operator, value]: [&str; 3]| {
        format!("{name}{operator}{}", serde_json::Value::from(value))
    };
    format!("{type_name}{{{}}}", Vec::from_iter(matchers.into_iter().map(write)).join(", "))
}
