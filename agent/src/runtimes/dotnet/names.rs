//! Spells types and methods as their source does. The numbers that a compiler puts in the names of
//! what it generates are left out, as they change from one build to the next.

/// Ends the name of a state machine, which is that of the method that it runs.
const STATE_MACHINE: char = '\u{1}';

/// Adds a type to the name of its namespace or enclosing type. `parameters` gives the names of so many
/// generic ones.
pub(super) fn add_type(
    name: &mut String,
    own: &str,
    parameters: impl FnOnce(u8) -> Option<Vec<String>>,
) {
    let (own, count) = own.rsplit_once('`').unwrap_or((own, ""));
    let part = match generated(own) {
        // It holds lambdas, or the variables that they capture.
        Some(("", kind)) if kind.starts_with('c') => return,
        Some((method, kind)) if kind.starts_with('d') => {
            format!("{}{STATE_MACHINE}", own_name(method))
        }
        // Such as `<>f__AnonymousType0`, or `<File>F0123__Local` for a type of one file.
        Some((_, kind)) if kind.contains("__") => name_in(kind),
        // F# puts the line after the name of a closure or of a `task`.
        None if let Some((function, _)) = own.split_once('@') => {
            format!("{function}{STATE_MACHINE}")
        }
        _ => match count.parse().ok().and_then(parameters) {
            Some(parameters) => format!("{own}<{}>", parameters.join(",")),
            None => own.to_owned(),
        },
    };
    name.extend([if name.is_empty() { "" } else { "." }, &part]);
}

/// A method of a type that [`add_type`] has named.
pub(super) fn method(owner: &str, own: &str) -> String {
    match (owner.strip_suffix(STATE_MACHINE), own_name(own)) {
        (Some(method), own) if own == "MoveNext" => method.to_owned(),
        (_, own) => format!("{}.{own}", owner.replace(STATE_MACHINE, "")),
    }
}

/// A method that was made at run time, such as `lambda_method12` or `Regex3_Scan`. It has no type, so
/// its name has no dot.
pub(super) fn dynamic(name: &str) -> String {
    without_digits(name).replace('.', "_")
}

fn own_name(name: &str) -> String {
    // C# nests a lambda or a local function in its outermost method, so this goes two deep at most.
    let outer = |method: &str| match generated(method) {
        Some((inner, _)) => plain(inner).to_owned(),
        None => plain(method).to_owned(),
    };
    match generated(name) {
        Some((method, kind)) if kind.starts_with("b__") => format!("{}.lambda", outer(method)),
        Some((method, kind)) if kind.starts_with("g__") => {
            format!("{}.{}", outer(method), kind[3..].split('|').next().unwrap_or_default())
        }
        Some(("", kind)) => name_in(kind),
        _ => outer(name),
    }
}

/// Without the interface that a method implements explicitly. In a type's name, its dots are dashes.
fn plain(method: &str) -> &str {
    match method.rfind(['.', '-']) {
        Some(dot @ 1..) => &method[dot + 1..],
        _ => method,
    }
}

/// Splits `<METHOD>KIND`, which is how C# names what it generates for a method.
fn generated(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix('<')?.rsplit_once('>')
}

/// The name in a kind such as `f__AnonymousType0`.
fn name_in(kind: &str) -> String {
    without_digits(kind.split_once("__").map_or(kind, |(_, name)| name))
}

fn without_digits(name: &str) -> String {
    name.replace(|it: char| it.is_ascii_digit(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_in_the_source() {
        for (types, own, expected) in [
            ("Map`2/Entry", ".ctor", "Map<K,V>.Entry..ctor"),
            ("List`1", "System.Collections.Generic.IEnumerable<T>.Count", "List<K>.Count"),
            ("Cart/<PayAsync>d__12", "MoveNext", "Cart.PayAsync"),
            ("Cart/<Items>d__3`1", "System.IDisposable.Dispose", "Cart.Items.Dispose"),
            ("Cart/<Shop-IPayer-Pay>d__3", "MoveNext", "Cart.Pay"),
            ("Cart/<>c", "<Total>b__4_1", "Cart.Total.lambda"),
            ("Cart/<>c__DisplayClass4_0`1", "<.ctor>b__0", "Cart..ctor.lambda"),
            ("Cart", "<Total>g__Round2|4_0", "Cart.Total.Round2"),
            ("Cart/<>c/<<Total>b__4_1>d", "MoveNext", "Cart.Total.lambda"),
            ("Program", "<Main>$", "Program.Main"),
            ("Program/<<Main>$>d__0", "MoveNext", "Program.Main"),
            ("Program/<>c/<<<Main>$>b__0_0>d", "MoveNext", "Program.Main.lambda"),
            ("<>f__AnonymousType7`2", "Equals", "AnonymousType.Equals"),
            ("Cart/total@12-1", "Invoke", "Cart.total.Invoke"),
            ("Cart/pay@40", "MoveNext", "Cart.pay"),
            ("<>", "<", "<>.<"),
        ] {
            let mut owner = "Shop".to_owned();
            let parameters = |count| Some(["K", "V"].map(String::from)[..count as usize].to_vec());
            types.split('/').for_each(|own| add_type(&mut owner, own, parameters));
            assert_eq!(method(&owner, own), format!("Shop.{expected}"));
        }
    }
}
