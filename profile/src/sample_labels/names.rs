//! The names that sample labels have here, and what tracers and other profilers call them.

use std::borrow::Cow;

use super::SampleLabels;
use crate::labels::label_name;

/// The name of the process.
pub const PROCESS: &str = "process";
/// The name of the thread, as [`pool_name`] gives it.
pub const THREAD: &str = "thread";
/// What the request that was being served asked for, such as `GET /pay`.
pub const ENDPOINT: &str = "endpoint";
/// The span that was open, in 16 lower-case hex digits.
pub const SPAN_ID: &str = "span_id";
/// The outermost span of this process that was open.
pub const ROOT_SPAN_ID: &str = "root_span_id";
/// In 32 lower-case hex digits.
pub const TRACE_ID: &str = "trace_id";

/// Nearly every sample has its own value of these, so they are stored apart, and not for long.
pub const IDS: [&str; 3] = [ROOT_SPAN_ID, SPAN_ID, TRACE_ID];

/// Datadog's, Grafana's and OpenTelemetry's. The first that a sample has is its [`ENDPOINT`] too.
const ENDPOINT_NAMES: [&str; 4] =
    ["trace_endpoint", "datadog_trace_endpoint", "http_route", "span_name"];

const MAX_NAME_BYTES: usize = 128;

impl SampleLabels {
    /// Labels as any program gave them, under the names that selectors use. Empty ones are left out.
    /// What this gives comes back from it unchanged.
    pub fn conventional<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let given = pairs.into_iter().filter(|(name, value)| !name.is_empty() && !value.is_empty());
        let owned = Vec::from_iter(given.filter_map(|(name, value)| conventional(name, value)));
        let mut pairs = Vec::from_iter(owned.iter().map(|(name, value)| (&**name, &**value)));
        let value_of =
            |wanted: &&str| pairs.iter().find(|(name, _)| name == wanted).map(|pair| pair.1);
        if let Some(endpoint) = ENDPOINT_NAMES.iter().find_map(value_of) {
            // A later pair of the same name takes its place.
            pairs.insert(0, (ENDPOINT, endpoint));
        }
        Self::of_pairs(pairs)
    }

    pub fn without_ids(&self) -> Self {
        self.filtered(|name| !IDS.contains(&name))
    }
}

/// `None` for an ID of zero, which stands for no span.
fn conventional<'a>(name: &'a str, value: &'a str) -> Option<(Cow<'a, str>, Cow<'a, str>)> {
    let id = |name: &'static str, hex: String| {
        hex.bytes().any(|digit| digit != b'0').then(|| (name.into(), hex.into()))
    };
    match name {
        // Datadog's tracers write these two in decimal, and pprof's numbers are signed.
        "span id" | "local root span id" => {
            let number = value.parse().ok().or(value.parse().ok().map(i64::cast_unsigned));
            let hex = number.map_or_else(|| value.to_owned(), |id: u64| format!("{id:016x}"));
            id(if name == "span id" { SPAN_ID } else { ROOT_SPAN_ID }, hex)
        }
        _ => match &*label_name(&name[..name.floor_char_boundary(MAX_NAME_BYTES - 1)]) {
            SPAN_ID | "profile_id" => id(SPAN_ID, value.to_ascii_lowercase()),
            ROOT_SPAN_ID | "datadog_local_root_span_id" => {
                id(ROOT_SPAN_ID, value.to_ascii_lowercase())
            }
            TRACE_ID => id(TRACE_ID, value.to_ascii_lowercase()),
            THREAD => Some((THREAD.into(), value.into())),
            "thread_name" => Some((THREAD.into(), pool_name(value))),
            spelled if spelled == name => Some((name.into(), value.into())),
            spelled => Some((spelled.to_owned().into(), value.into())),
        },
    }
}

/// A thread's name with an `N` for its number in its pool: `pool-2-thread-17` is `pool-2-thread-N`.
///
/// That number ends the name, or comes before a bracket as in `Thread-3 (serve)` and `[ET_NET 0]`.
/// Other numbers tell pools and ports apart, and stay.
pub fn pool_name(thread: &str) -> Cow<'_, str> {
    let end = thread.find(" (").unwrap_or(thread.trim_end_matches([']', ')']).len());
    let (name, rest) = thread.split_at(end);
    match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        stem if stem.len() == name.len() => thread.into(),
        stem => format!("{stem}N{rest}").into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_number_in_a_pool_is_folded() {
        for (thread, pool) in [
            ("pool-2-thread-17", "pool-2-thread-N"),
            ("http-nio-8080-exec-3", "http-nio-8080-exec-N"),
            ("http-nio-8080-e", "http-nio-8080-e"),
            ("GC Thread#12", "GC Thread#N"),
            ("C2 CompilerThre", "C2 CompilerThre"),
            ("Thread-3 (serve)", "Thread-N (serve)"),
            ("[ET_NET 0]", "[ET_NET N]"),
            ("", ""),
        ] {
            assert_eq!(pool_name(thread), pool);
        }
    }

    #[test]
    fn each_tracers_names_become_ours() {
        let cases: [(&[_], &[_]); 5] = [
            (
                &[("span id", "255"), ("local root span id", "-1"), ("trace endpoint", "GET /")],
                &[
                    ("endpoint", "GET /"),
                    ("root_span_id", "ffffffffffffffff"),
                    ("span_id", "00000000000000ff"),
                    ("trace_endpoint", "GET /"),
                ],
            ),
            (
                &[("profile_id", "00000000000000AB"), ("span_name", "pay"), ("endpoint", "own")],
                &[("endpoint", "own"), ("span_id", "00000000000000ab"), ("span_name", "pay")],
            ),
            (
                &[("thread name", "worker-7"), ("9.a-b", "x")],
                &[("_9_a_b", "x"), ("thread", "worker-N")],
            ),
            (&[("datadog.local_root_span_id", "0000000000000000"), ("empty", "")], &[]),
            (&[("thread", "python3")], &[("thread", "python3")]),
        ];
        for (given, expected) in cases {
            let labels = SampleLabels::conventional(given.iter().copied());
            assert_eq!(Vec::from_iter(labels.iter()), expected);
            assert_eq!(SampleLabels::conventional(labels.iter()), labels);
        }
    }
}
