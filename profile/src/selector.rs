//! Prometheus-style selectors: `cpu{namespace="shop", pod=~"web-.*"}`.

use std::ops::BitAnd;
use std::str::FromStr;

use promql_parser::label::{METRIC_NAME, MatchOp, Matcher};
use promql_parser::parser::{self, Expr, VectorSelector};

use crate::labels::label;
use crate::sample_labels::{IDS, ROOT_SPAN_ID, SPAN_ID};
use crate::text::printable;
use crate::{SampleLabels, Series};

const MAX_BYTES: usize = 8192;
const MAX_MATCHERS: usize = 64;
const ONLY_A_SELECTOR: &str = "only a type and label matchers are allowed";

/// A profile type, and conditions on labels. A label that a series lacks is empty.
#[derive(Clone, Debug)]
pub struct Selector {
    type_name: String,
    text: String,
    matchers: Matchers,
}

/// The braces of a selector alone, for protocols that give the type apart. Here `__name__` is a
/// label like any other.
#[derive(Clone, Debug, Default)]
pub struct Matchers(Vec<Matcher>);

/// A set of one selector's conditions, with a bit for each. A selector has at most twice
/// [`MAX_MATCHERS`], since [`Matchers::and`] may join two lists.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conditions(u128);

impl Conditions {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// Those that are in both.
impl BitAnd for Conditions {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read the selector `{selector}`: {cause} \
     (write it like '{example_type}{{namespace=\"shop\", pod=~\"web-.*\"}}', with its quotes)"
)]
pub struct SelectorError {
    selector: String,
    cause: String,
    example_type: &'static str,
}

impl SelectorError {
    fn new(text: &str, cause: &str, example_type: &'static str) -> Self {
        let selector = printable(&text[..text.floor_char_boundary(200)]).into_owned();
        Self { selector, cause: printable(cause).into_owned(), example_type }
    }
}

impl Selector {
    /// Whether a selector could name a type of this name.
    pub fn is_type_name(name: &str) -> bool {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c))
    }

    /// As it was typed, or empty if it was put together.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its [text](Self::text) with more matchers, which are written like `pod="web"`.
    pub fn text_with(&self, matchers: &str) -> String {
        let Some(open) = self.text.strip_suffix('}').map(str::trim_end) else {
            return format!("{}{{{matchers}}}", self.type_name);
        };
        let comma = if open.ends_with(['{', ',']) { "" } else { ", " };
        format!("{open}{comma}{matchers}}}")
    }

    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// Its conditions on labels.
    pub fn matchers(&self) -> &Matchers {
        &self.matchers
    }

    /// Whether there is a condition on this label.
    pub fn names(&self, label: &str) -> bool {
        self.labels().any(|name| name == label)
    }

    pub fn matches(&self, series: &Series) -> bool {
        let value = |name| label(&series.labels, name);
        series.profile_type.name == self.type_name
            && self.matchers.0.iter().all(|matcher| matcher.is_match(value(&matcher.name)))
    }

    /// The conditions on the labels that are `chosen`.
    pub fn conditions_on(&self, chosen: impl Fn(&str) -> bool) -> Conditions {
        self.conditions(|matcher| chosen(&matcher.name))
    }

    /// The conditions that a series' samples must still meet, or `None` if the series cannot match.
    /// A condition is left to the samples if it is in `of_samples` and the series lacks its label.
    pub fn leaves_to_samples(&self, series: &Series, of_samples: Conditions) -> Option<Conditions> {
        let left = of_samples & self.conditions_on(|name| label(&series.labels, name).is_empty());
        let failed =
            self.conditions(|matcher| !matcher.is_match(label(&series.labels, &matcher.name)));
        (series.profile_type.name == self.type_name && failed & left == failed).then_some(left)
    }

    /// The conditions that a sample with these labels does not meet.
    pub fn failed_by(&self, labels: &SampleLabels) -> Conditions {
        self.conditions(|matcher| match &*matcher.name {
            // A request's span stands for those inside it too, as it does in a trace's view.
            SPAN_ID => ![SPAN_ID, ROOT_SPAN_ID].iter().any(|name| is_id(matcher, labels.get(name))),
            name if IDS.contains(&name) => !is_id(matcher, labels.get(name)),
            name => !matcher.is_match(labels.get(name)),
        })
    }

    fn conditions(&self, chosen: impl Fn(&Matcher) -> bool) -> Conditions {
        let bit = |(index, matcher)| u128::from(chosen(matcher)) << index;
        Conditions(self.matchers.0.iter().enumerate().map(bit).sum())
    }

    /// The labels on which there is a condition.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.matchers.0.iter().map(|matcher| &*matcher.name)
    }

    /// Whether the conditions on one label let it have this value.
    pub fn allows(&self, label: &str, value: &str) -> bool {
        self.matchers.allows(label, value)
    }

    /// The labels that must have one value, which is not empty, with that value.
    pub fn required(&self) -> impl Iterator<Item = (&str, &str)> {
        let equal =
            self.matchers.0.iter().filter(|m| m.op == MatchOp::Equal && !m.value.is_empty());
        equal.map(|matcher| (&*matcher.name, &*matcher.value))
    }

    fn parse(text: &str) -> Result<Self, String> {
        check_length(text)?;
        // The type is split off here because PromQL has keywords, and foreign types may be any word.
        let (type_name, braces) = text.split_at(text.find('{').unwrap_or(text.len()));
        let type_name = type_name.trim();
        if !type_name.is_empty() && !Self::is_type_name(type_name) {
            return Err(ONLY_A_SELECTOR.into());
        }
        let mut matchers = if braces.is_empty() { Vec::new() } else { parse_braces(braces)? };
        let is_type = |m: &mut Matcher| m.name == METRIC_NAME && m.op == MatchOp::Equal;
        let named: Vec<_> = matchers.extract_if(.., is_type).map(|m| m.value).collect();
        if matchers.iter().any(|matcher| matcher.name == METRIC_NAME) {
            return Err("a query reads one type, so __name__ takes only =".into());
        }
        let type_name = match (type_name, &*named) {
            ("", []) => "cpu",
            ("", [name]) => name,
            (name, []) => name,
            _ => return Err("it names the type twice".into()),
        };
        Ok(Self {
            text: text.into(),
            type_name: type_name.to_owned(),
            matchers: Matchers(matchers),
        })
    }
}

/// An ID may be typed as any number in hex or in decimal, or as the last 64 bits that Datadog shows.
fn is_id(matcher: &Matcher, hex: &str) -> bool {
    let is_typed = |id: u128| {
        let decimal = matcher.value.parse::<u128>().ok();
        u128::from_str_radix(&matcher.value, 16) == Ok(id)
            || decimal.is_some_and(|typed| typed == id || typed == u128::from(id as u64))
    };
    matcher.is_match(hex)
        || matcher.op == MatchOp::Equal && u128::from_str_radix(hex, 16).is_ok_and(is_typed)
}

fn check_length(text: &str) -> Result<(), String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    Ok(())
}

fn parse_braces(braces: &str) -> Result<Vec<Matcher>, String> {
    check_flat(braces)?;
    // PromQL wants one matcher that an empty label fails, and a name before the braces is one.
    let parsed = parser::parse(braces)
        .or_else(|cause| parser::parse(&format!("profile{braces}")).map_err(|_| cause));
    match parsed? {
        Expr::VectorSelector(VectorSelector { matchers, offset: None, at: None, .. })
            if matchers.or_matchers.is_empty() =>
        {
            Ok(matchers.matchers)
        }
        _ => Err(ONLY_A_SELECTOR.into()),
    }
}

/// Keeps expressions from the parser, which recurses on them, and bounds its regexes.
fn check_flat(braces: &str) -> Result<(), String> {
    let (mut quote, mut strings) = (None, 0);
    let mut chars = braces.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some('"' | '\''), '\\') => _ = chars.next(),
            (Some(open), _) if c == open => quote = None,
            (None, '"' | '\'' | '`') => (quote, strings) = (Some(c), strings + 1),
            (None, '#') => return Err(ONLY_A_SELECTOR.into()),
            (None, '}') if !chars.as_str().is_empty() => return Err(ONLY_A_SELECTOR.into()),
            _ => {}
        }
    }
    if strings > MAX_MATCHERS {
        return Err(format!("it is over the limit of {MAX_MATCHERS} matchers"));
    }
    Ok(())
}

impl FromStr for Selector {
    type Err = SelectorError;

    /// With no type, it selects `cpu`.
    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let text = text.trim();
        Self::parse(text).map_err(|cause| SelectorError::new(text, &cause, "cpu"))
    }
}

impl Matchers {
    /// Whether the conditions on one label let it have this value.
    pub fn allows(&self, label: &str, value: &str) -> bool {
        self.0.iter().all(|matcher| matcher.name != label || matcher.is_match(value))
    }

    /// The conditions of both.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Selects a type. Each condition moves to the label that `rename` gives, or else is dropped.
    pub fn select(&self, type_name: &str, rename: impl Fn(&str) -> Option<&str>) -> Selector {
        let moved =
            |old: &Matcher| Some(Matcher { name: rename(&old.name)?.into(), ..old.clone() });
        let matchers = Self(self.0.iter().filter_map(moved).collect());
        Selector { type_name: type_name.into(), text: String::new(), matchers }
    }
}

impl FromStr for Matchers {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let parsed = match text.trim() {
            "" => Ok(Vec::new()),
            text if text.starts_with('{') => check_length(text).and_then(|()| parse_braces(text)),
            _ => Err("only label matchers in braces are allowed".into()),
        };
        parsed.map(Self).map_err(|cause| SelectorError::new(text.trim(), &cause, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ProfileType;

    /// The four operators work as in Prometheus, and the type may be left out.
    #[test]
    fn selectors_match_as_in_prometheus() {
        let labels = [("pod".into(), "web-1".into()), ("note".into(), "a\"}#\\é".into())].into();
        let series = Series { profile_type: ProfileType::cpu(), labels };
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&series);
        for text in [
            "",
            "{}",
            " cpu { pod = 'web-1', }\r\n",
            r#"{pod=~"web-.*", absent=""}"#,
            r#"cpu{pod!="x", pod!~"web"}"#,
            r#"{__name__="cpu"}"#,
            r#"cpu{note="a\"}#\\é"}"#,
            r#"cpu{pod!="__name__"}"#,
        ] {
            assert!(matches(text), "{text}");
        }
        for text in ["wall", "offset", r#"cpu{pod=~"web"}"#, r#"cpu{absent!=""}"#] {
            assert!(!matches(text), "{text}");
        }
    }

    /// What is not a plain selector is refused, however deeply it nests.
    #[test]
    fn expressions_are_refused() {
        let nested = format!("cpu{{}}+{}1", "-(".repeat(4000));
        for text in [
            "cpu{pod=web}",
            "cpu{",
            "sum(cpu)",
            "cpu{}[5m]",
            r#"cpu{pod=~"("}"#,
            r#"cpu{a="1" or b="2"}"#,
            r#"cpu{__name__="wall"}"#,
            &nested,
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
