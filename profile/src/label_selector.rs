//! Kubernetes label selectors, written as for `kubectl -l`.

use std::cmp::Ordering;
use std::str::FromStr;

use crate::Labels;

/// Conditions on a pod's labels. The default, and the empty text, match everything.
#[derive(Clone, Debug, Default)]
pub struct LabelSelector(Vec<(String, Test)>);

/// What a condition asks of one label.
#[derive(Clone, Debug)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Present,
    Absent,
    Compares(Ordering, i64),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a condition on a label (write app=web, app!=web, app in (web,db), app notin \
     (web,db), app, !app, shard>3 or shard<3, with commas between conditions)"
)]
pub struct LabelSelectorError(String);

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(name, test)| test.passes(labels.get(name)))
    }

    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Test {
    fn passes(&self, value: Option<&String>) -> bool {
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Present => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Compares(order, bound) => (value.and_then(|value| value.parse::<i64>().ok()))
                .is_some_and(|number| number.cmp(bound) == *order),
        }
    }
}

impl FromStr for LabelSelector {
    type Err = LabelSelectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut in_set = false;
        let conditions = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let conditions = conditions.map(str::trim).filter(|text| !text.is_empty());
        let parsed =
            conditions.map(|text| condition(text).ok_or_else(|| LabelSelectorError(text.into())));
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

fn condition(text: &str) -> Option<(String, Test)> {
    let (name, test) = if let Some((head, set)) = text.split_once('(') {
        let (name, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        match operator.to_lowercase().as_str() {
            "in" => (name, Test::In(values)),
            "notin" => (name, Test::NotIn(values)),
            _ => return None,
        }
    } else if let Some((name, other)) = text.split_once("!=") {
        (name, Test::NotIn(vec![value(other)?]))
    } else if let Some((name, wanted)) = text.split_once("==").or(text.split_once('=')) {
        (name, Test::In(vec![value(wanted)?]))
    } else if let Some((name, bound)) = text.split_once('>') {
        (name, Test::Compares(Ordering::Greater, bound.trim().parse().ok()?))
    } else if let Some((name, bound)) = text.split_once('<') {
        (name, Test::Compares(Ordering::Less, bound.trim().parse().ok()?))
    } else if let Some(name) = text.strip_prefix('!') {
        (name, Test::Absent)
    } else {
        (text, Test::Present)
    };
    Some((key(name)?, test))
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let valid = |part: &str| !part.is_empty() && part.chars().all(allowed);
    text.splitn(2, '/').all(valid).then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    text.chars().all(allowed).then(|| text.to_owned())
}

fn allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of kubectl's operators works, however it is spaced.
    #[test]
    fn conditions_mean_what_they_do_to_kubectl() {
        let labels = [("app", "web"), ("example.com/tier", "front"), ("shard", "10")];
        let labels = labels.map(|(name, value)| (name.into(), value.into())).into();
        for (text, expected) in [
            ("", true),
            ("app=web", true),
            (" app == web ,\r\n", true),
            ("app=Web", false),
            ("app!=web", false),
            ("absent!=web", true),
            ("app in (db, web),example.com/tier", true),
            ("app NotIn(db,web)", false),
            ("absent notin (a)", true),
            ("app,!absent", true),
            ("app=web,!app", false),
            ("shard > 9,shard<11", true),
            ("shard>10", false),
            ("app<1", false),
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    /// A mistake is refused, rather than read as a selector that matches nothing or everything.
    #[test]
    fn mistakes_are_refused() {
        for text in [
            "app=~web",
            "app: web",
            "app=\"web\"",
            "app in (a",
            "app is (a)",
            "=a",
            "!",
            "a b",
            "a>b",
            "a>=1",
        ] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
