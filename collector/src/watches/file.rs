//! Reads a file of watches.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use pilotlight_profile::Selector;
use pilotlight_profile::labels::is_label_name;
use pilotlight_profile::text::printable;
use pilotlight_profile::time::parse_duration;
use pilotlight_report::spelling::nearest;
use serde_json::Value;

use crate::query::FunctionPart;

/// The labels that a watch's series have of their own.
pub(super) const WATCH: &str = "watch";
pub(super) const GROUP: &str = "group";

const MAX_WATCHES: usize = 100;
const MAX_LABELS: usize = 4;
const MAX_NAME_BYTES: usize = 100;
const MAX_DEPTH: usize = 8;
const USUAL_WINDOW: Duration = Duration::from_secs(60);
const WINDOWS: RangeInclusive<Duration> = Duration::from_secs(20)..=Duration::from_secs(900);
const KEYS: [&str; 7] = ["name", "selector", "function", "self", "by", "window", "alert_over"];

/// A named selection, or a function in it, whose cores are wanted.
#[derive(Debug)]
pub(super) struct Watch {
    pub(super) name: String,
    pub(super) selector: Selector,
    pub(super) part: Option<FunctionPart>,
    pub(super) by: Vec<String>,
    /// The time that each figure is the mean of.
    pub(super) window: Duration,
    /// In cores.
    pub(super) alert_over: Option<f64>,
}

impl Watch {
    /// Whether both give the same series.
    pub(super) fn measures_as(&self, other: &Self) -> bool {
        self.name == other.name
            && self.selector.text() == other.selector.text()
            && (&self.part, &self.by, self.window) == (&other.part, &other.by, other.window)
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Watch>, String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        return Err("it is not Unicode text (save it as UTF-8)".into());
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
        strict_booleans: true,
        with_snippet: false,
    };
    let root: Value = serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        // The parser blames the value before a line that is indented with a tab.
        match text.lines().position(|line| line.trim_start_matches(' ').starts_with('\t')) {
            Some(index) => format!("line {} has a tab (indent YAML with spaces)", index + 1),
            None => format!("it is not YAML: {error}"),
        }
    })?;
    if root.is_null() {
        return Err("it is empty (for no watches, write `watches: []`)".into());
    }
    let entries = match fields(&root, &["watches"])?.get("watches") {
        Some(Value::Array(entries)) => entries,
        Some(Value::Null) => return Ok(Vec::new()),
        _ => {
            return Err(
                "it has no list of watches (write `watches:`, and `- name: …` for each)".into()
            );
        }
    };
    if entries.len() > MAX_WATCHES {
        return Err(format!("it is over the limit of {MAX_WATCHES} watches (join some with `by`)"));
    }
    let mut watches: Vec<Watch> = Vec::new();
    for (entry, number) in entries.iter().zip(1..) {
        let watch = watch(entry).map_err(|cause| match entry["name"].as_str() {
            Some(name) => format!("watch {number}, `{name:.MAX_NAME_BYTES$}`: {cause}"),
            None => format!("watch {number}: {cause}"),
        })?;
        if watches.iter().any(|other| other.name == watch.name) {
            return Err(format!("two watches are named `{}` (rename one)", watch.name));
        }
        watches.push(watch);
    }
    Ok(watches)
}

/// A mapping's values by key, whatever the letter case of those.
fn fields<'a>(
    map: &'a Value,
    keys: &[&'static str],
) -> Result<BTreeMap<&'static str, &'a Value>, String> {
    let known = || keys.join(", ");
    let map = map.as_object().ok_or_else(|| format!("keys are expected (write {})", known()))?;
    let mut fields = BTreeMap::new();
    for (typed, value) in map {
        let Some(&key) = keys.iter().find(|key| key.eq_ignore_ascii_case(typed.trim())) else {
            return Err(match nearest(typed, keys.iter().copied()) {
                Some(meant) => format!("`{typed:.100}` is not a key (did you mean {meant}?)"),
                None => format!("`{typed:.100}` is not a key (choose among {})", known()),
            });
        };
        if fields.insert(key, value).is_some() {
            return Err(format!("{key} is given twice (remove one)"));
        }
    }
    Ok(fields)
}

fn watch(entry: &Value) -> Result<Watch, String> {
    let fields = fields(entry, &KEYS)?;
    let text = |key: &str| fields.get(key).map(|value| text_of(key, value)).transpose();
    let name = text("name")?.ok_or("it has no name (give it one, for the label `watch`)")?;
    if name.len() > MAX_NAME_BYTES || printable(&name) != name {
        return Err(format!("a name is one line of up to {MAX_NAME_BYTES} bytes (shorten it)"));
    }
    let selector = text("selector")?.ok_or("it has no selector (write `selector: cpu` for all)")?;
    let selector = selector.parse::<Selector>().map_err(|error| error.to_string())?;
    if selector.type_name() != "cpu" {
        return Err(format!(
            "a watch gives cores, and {} has none (select cpu)",
            selector.type_name()
        ));
    }
    let is_self = match text("self")?.map(|word| word.to_lowercase()).as_deref() {
        None | Some("false" | "no") => false,
        Some("true" | "yes") => true,
        Some(_) => return Err("self is true or false".into()),
    };
    let part = text("function")?.map(|function| FunctionPart { function, is_self });
    if is_self && part.is_none() {
        return Err("self is about a function (name one, or leave self out)".into());
    }
    let window = text("window")?.map_or(Ok(USUAL_WINDOW), |text| {
        let window = parse_duration(&text).ok().filter(|window| WINDOWS.contains(window));
        window.ok_or("a window is from 20s to 15m (Prometheus's avg_over_time gives longer ones)")
    })?;
    let cores = |text: String| {
        let cores = text.parse::<f64>().ok().filter(|cores| (0.0..f64::INFINITY).contains(cores));
        cores.ok_or("alert_over is a number of cores (write it like 0.5)")
    };
    let alert_over = text("alert_over")?.map(cores).transpose()?;
    let by = fields.get("by").map_or(Ok(Vec::new()), |value| labels(value))?;
    Ok(Watch { name, selector, part, by, window, alert_over })
}

/// An empty value is refused, as a function that a template left out would widen the watch to all.
fn text_of(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::String(_) | Value::Null => Err(format!("{key} is empty (give it a value)")),
        _ => Err(format!(
            "{key} takes one value (if it begins with {{ or [, put it in single quotes)"
        )),
    }
}

/// Reads a list, or names with commas between them.
fn labels(value: &Value) -> Result<Vec<String>, String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut names = Vec::new();
    for item in items {
        names.extend(text_of("by", item)?.split(',').map(|name| name.trim().to_owned()));
    }
    names.sort_unstable();
    names.dedup();
    for name in &names {
        if !is_label_name(name) {
            return Err(format!("`{name:.100}` is not a label's name (give one such as workload)"));
        }
        if [WATCH, GROUP, "job", "instance"].contains(&&**name) || name.starts_with("__") {
            return Err(format!(
                "the series need the label {name} for themselves (put it in the selector)"
            ));
        }
    }
    if names.len() > MAX_LABELS {
        return Err(format!("by is over the limit of {MAX_LABELS} labels (leave some out)"));
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "watches:\n  - name: json\n    selector: cpu{namespace=\"shop\"}\n    \
                        function: Marshal\n    self: true\n    by: [workload, pod]\n    alert_over: 2\n";

    #[test]
    fn file_reads_the_same_however_it_was_saved() {
        let clean = parse(FILE.as_bytes()).unwrap().remove(0);
        assert_eq!(clean.part, Some(FunctionPart { function: "Marshal".into(), is_self: true }));
        assert_eq!((clean.by.join(","), clean.alert_over), ("pod,workload".into(), Some(2.0)));
        let typed = FILE.replace("name:", "Name:").replace("[workload, pod]", "pod, workload");
        let windows = format!("\u{feff}\n{typed}").replace('\n', "\r\n");
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [windows.as_bytes(), &wide] {
            assert!(parse(bytes).unwrap()[0].measures_as(&clean));
        }
    }

    #[test]
    fn mistake_is_named() {
        for (right, wrong, expected) in [
            (
                "function",
                "fuction",
                "watch 1, `json`: `fuction` is not a key (did you mean function?)",
            ),
            ("Marshal", "", "function is empty"),
            ("cpu{", "heap{", "heap has none"),
            ("cpu{", "{", "put it in single quotes"),
            ("\"shop\"", "shop", "cannot read the selector"),
            ("pod]", "watch]", "need the label watch"),
            ("alert_over: 2", "alert_over: 500m", "a number of cores"),
            ("alert_over: 2", "window: 1h", "from 20s to 15m"),
            ("    self", "\tself", "line 5 has a tab"),
            ("over: 2", "over: 2\n  - {name: json, selector: cpu}", "two watches are named"),
            (FILE, "", "it is empty"),
        ] {
            let said = parse(FILE.replace(right, wrong).as_bytes()).unwrap_err();
            assert!(said.contains(expected), "{wrong}: {said}");
        }
    }
}
