//! Finds what a label's name or value was meant to be, where nothing has it as it was typed.

use pilotlight_profile::Matchers;
use pilotlight_profile::labels::SERVICE;
use pilotlight_profile::sample_labels::IDS;
use pilotlight_report::spelling::nearest;

use super::{Completion, FoundLabels, Querier, Result, Selection};

/// A label with more values than this gets no suggestion for one.
const MAX_VALUES: usize = 10_000;

impl Querier {
    /// A question such as `did you mean pod="web"?`, if a label in the selector is near a known one.
    pub(super) async fn did_you_mean(&self, selection: &Selection) -> Result<Option<String>> {
        let selector = &selection.selector;
        let names = self.known_labels(selection, None).await?;
        let is_known = |name: &str| name == SERVICE || names.iter().any(|known| known == name);
        for typed in selector.labels().filter(|name| !is_known(name) && !IDS.contains(name)) {
            if let Some(meant) = nearest(typed, names.iter().map(String::as_str)) {
                return Ok(Some(format!("did you mean the label {meant}, for {typed}?")));
            }
        }
        for (name, typed) in selector.required().filter(|(name, _)| is_known(name)) {
            let values = self.known_labels(selection, Some(name)).await?;
            if values.len() == MAX_VALUES || values.iter().any(|value| value == typed) {
                continue;
            }
            if let Some(meant) = nearest(typed, values.iter().map(String::as_str)) {
                return Ok(Some(format!(
                    "did you mean {name}={}?",
                    serde_json::Value::from(meant)
                )));
            }
        }
        Ok(None)
    }

    /// The name of a label that `typed` is near to, and is not.
    pub(crate) async fn label_meant(
        &self,
        selection: &Selection,
        typed: &str,
    ) -> Result<Option<String>> {
        let names = self.known_labels(selection, None).await?;
        let meant = nearest(typed, names.iter().map(String::as_str));
        Ok(meant.filter(|&meant| meant != typed).map(String::from))
    }

    /// Of all that has the selection's type and range: the values of one label, or else the names of all.
    async fn known_labels(&self, selection: &Selection, name: Option<&str>) -> Result<Vec<String>> {
        let all = Matchers::default().select(selection.selector.type_name(), |name| Some(name));
        let limit = if name.is_some() { MAX_VALUES } else { 0 };
        let mut found = FoundLabels::default();
        self.complete(&all, selection.range, Completion { unit: None, name, limit }, &mut found)
            .await?;
        Ok(match name {
            Some(_) => found.into_map().into_values().flatten().collect(),
            None => found.into_map().into_keys().collect(),
        })
    }
}
