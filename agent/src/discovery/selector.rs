//! Label selectors, written as for `kubectl -l`.

use std::collections::BTreeMap;
use std::str::FromStr;

use kube::core::{Expression, Selector, SelectorExt};

/// The default, and the empty text, match everything.
#[derive(Clone, Debug, Default)]
pub struct LabelSelector(Selector);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a condition on a label (write app=web, app!=web, app in (web,db), app notin \
     (web,db), app or !app, with commas between conditions)"
)]
pub struct SelectorError(String);

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut in_set = false;
        let conditions = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let conditions = conditions.map(str::trim).filter(|it| !it.is_empty());
        let parsed = conditions.map(|it| condition(it).ok_or_else(|| SelectorError(it.into())));
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

fn condition(text: &str) -> Option<Expression> {
    if let Some((head, set)) = text.split_once('(') {
        let (name, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        match operator.to_lowercase().as_str() {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        }
    } else if let Some((name, other)) = text.split_once("!=") {
        Some(Expression::NotEqual(key(name)?, value(other)?))
    } else if let Some((name, wanted)) = text.split_once("==").or(text.split_once('=')) {
        Some(Expression::Equal(key(name)?, value(wanted)?))
    } else if let Some(name) = text.strip_prefix('!') {
        key(name).map(Expression::DoesNotExist)
    } else {
        key(text).map(Expression::Exists)
    }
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
        let labels = [("app", "web"), ("example.com/tier", "front")];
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
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    /// A mistake is refused, rather than read as a selector that matches nothing or everything.
    #[test]
    fn mistakes_are_refused() {
        for text in
            ["app=~web", "app: web", "app=\"web\"", "app in (a", "app is (a)", "=a", "!", "a b"]
        {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
