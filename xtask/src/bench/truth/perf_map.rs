//! Names the addresses of perf's samples from the map that .NET writes of its own code.

use std::collections::BTreeMap;

use crate::bench::stacks::Stack;

/// `dump` is the output of `perf script --dump-raw-trace`, which has addresses as they were sampled.
pub(super) fn stacks(dump: &str, map: &str) -> Vec<Stack<String>> {
    let number = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
    let entry = |line: &str| {
        let mut fields = line.splitn(3, ' ');
        let (start, bytes) = (number(fields.next()?)?, number(fields.next()?)?);
        Some((start, (start + bytes, method(fields.next()?)?)))
    };
    let methods = BTreeMap::from_iter(map.lines().filter_map(entry));
    // A return address may be just past its method.
    let name = |line: &str| {
        let address = number(line.strip_prefix("..... ")?.split_once(':')?.1)?;
        let (_, (end, name)) = methods.range(..=address).next_back()?;
        (address <= *end).then(|| name.clone())
    };
    let samples = dump.split("PERF_RECORD_SAMPLE").skip(1);
    samples.map(|sample| (sample.lines().rev().filter_map(name).collect(), 1.0)).collect()
}

/// `TYPE.METHOD` of an entry such as `instance void [Shop] Shop.Cart`1[System.Int32]::Add(!0)[Tier1]`.
/// A state machine stands for its method. Lambdas and local functions are left out.
fn method(entry: &str) -> Option<String> {
    let entry = without(entry, ['[', ']']);
    let (owner, own) = entry.split('(').find(|part| part.contains("::"))?.split_once("::")?;
    let mut types = owner.rsplit(' ').next()?.rsplit('+');
    let innermost = types.next()?;
    let (owner, own) = match innermost.strip_prefix('<').and_then(|it| it.split_once(">d__")) {
        Some((method, _)) if own == "MoveNext" => (types.next()?, method),
        _ => (innermost, own),
    };
    let owner = owner.rsplit('.').next()?.split('`').next()?;
    let own = own.rsplit(['.', '-']).next()?;
    (!owner.contains('<') && !own.contains(['<', '>'])).then(|| format!("{owner}.{own}"))
}

/// The same of the agent's name.
pub(super) fn agents_method(name: &str) -> Option<String> {
    let name = without(name, ['<', '>']);
    let mut parts = name.rsplit('.').filter(|part| !part.is_empty());
    let (own, owner) = (parts.next()?, parts.next()?);
    Some(format!("{owner}.{own}"))
}

fn without(text: &str, [open, close]: [char; 2]) -> String {
    let mut depth = 0_u32;
    let is_outside = |&it: &char| {
        depth += u32::from(it == open);
        let is_outside = depth == 0;
        depth = depth.saturating_sub((it == close).into());
        is_outside
    };
    text.chars().filter(is_outside).collect()
}
