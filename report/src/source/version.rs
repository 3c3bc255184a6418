//! The builds that a function's samples come from. Lines mean something only within one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pilotlight_profile::Labels;
use pilotlight_profile::labels::label;
use pilotlight_profile::origin::{self, DIRTY, REPOSITORY, REVISION};
use pilotlight_profile::text::printable;
use schemars::JsonSchema;
use serde::Serialize;

const IMAGE: &str = "image";
const IMAGE_DIGEST: &str = "image_digest";
/// As git shortens a hash in a large repository.
const SHORT_HASH_CHARS: usize = 12;
/// The most versions that an error offers.
const MAX_OFFERED: usize = 8;

/// The series that have one revision or, if they have none, one image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Version {
    /// What chooses it: its revision, or else its image's digest or name, or else `unknown`.
    pub id: String,
    pub repository: Option<String>,
    /// A commit's hash. It ends in `-dirty` if the build had uncommitted changes.
    pub revision: Option<String>,
    /// Its part of the function's total, from 0 to 1.
    pub share: f64,
    /// The values that its series have. An empty one stands for no such label.
    #[serde(skip)]
    labels: Labels,
}

#[derive(Debug, thiserror::Error)]
#[error("the function has no samples of the revision {asked:?} (it has some of {known})")]
pub struct NoSuchRevision {
    asked: String,
    known: String,
}

impl Version {
    /// The labels of a series that decide its version.
    pub const LABELS: [&str; 4] = [REPOSITORY, REVISION, IMAGE_DIGEST, IMAGE];

    /// Takes the labels of series, each with the function's value there. The costliest is first.
    pub fn all(series: impl IntoIterator<Item = (Labels, u128)>) -> Vec<Self> {
        let mut sums = BTreeMap::<Labels, u128>::new();
        for (labels, value) in series.into_iter().filter(|&(_, value)| value > 0) {
            let has_revision = origin::revision(label(&labels, REVISION)).is_some();
            let count = match label(&labels, IMAGE_DIGEST) {
                _ if has_revision => 2,
                "" => 4,
                _ => 3,
            };
            let pair = |&name: &&str| (name.to_owned(), label(&labels, name).to_owned());
            let sum = sums.entry(Self::LABELS[..count].iter().map(pair).collect()).or_default();
            *sum = sum.saturating_add(value);
        }
        let whole: f64 = sums.values().map(|&sum| sum as f64).sum();
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&(_, sum)| Reverse(sum));
        sums.into_iter().map(|(labels, sum)| Self::new(labels, sum as f64 / whole)).collect()
    }

    /// Whoever sends a profile writes its labels, so their forms are checked here too.
    fn new(labels: Labels, share: f64) -> Self {
        let revision = origin::revision(label(&labels, REVISION));
        let image = [IMAGE_DIGEST, IMAGE].into_iter().find_map(|name| {
            Some(label(&labels, name).to_owned()).filter(|value| !value.is_empty())
        });
        let id = revision.clone().or(image).unwrap_or_else(|| "unknown".into());
        Self {
            id,
            repository: origin::repository(label(&labels, REPOSITORY)),
            revision,
            share,
            labels,
        }
    }

    /// The index of the one whose ID begins with what was asked for, or of the first if nothing was.
    pub fn choose(versions: &[Self], asked: &str) -> Result<usize, NoSuchRevision> {
        let asked = asked.trim();
        let whole = versions.iter().position(|version| version.id == asked);
        let lower_case = asked.to_ascii_lowercase();
        let by_start = || versions.iter().position(|version| version.id.starts_with(&lower_case));
        whole.or_else(by_start).ok_or_else(|| {
            let known = Vec::from_iter(versions.iter().take(MAX_OFFERED).map(Self::short));
            NoSuchRevision { asked: asked.into(), known: printable(&known.join(", ")).into() }
        })
    }

    /// Enough of its ID to choose it by.
    pub fn short(&self) -> &str {
        let length = match self.id.strip_prefix("sha256:") {
            Some(digest) => self.id.len() - digest.len() + SHORT_HASH_CHARS,
            None if self.commit().is_some() => SHORT_HASH_CHARS,
            None => self.id.len(),
        };
        &self.id[..self.id.floor_char_boundary(length)]
    }

    /// The commit that holds exactly the files that it was built from.
    pub fn commit(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| !revision.ends_with(DIRTY))
    }

    /// Why it has no [`commit`](Self::commit).
    pub fn why_no_commit(&self) -> &'static str {
        match self.revision {
            Some(_) => "the program was built with uncommitted changes",
            None => "the profile does not say which revision the program was built from",
        }
    }

    /// A selector for this version's part of what `selector` selects.
    pub fn narrow(&self, selector: &str) -> String {
        let matchers = self
            .labels
            .iter()
            .map(|(name, value)| format!("{name}={}", serde_json::Value::from(value.as_str())));
        let matchers = Vec::from_iter(matchers).join(", ");
        let (type_name, others) = selector.trim().split_once('{').unwrap_or((selector, "}"));
        let comma = if others.trim() == "}" { "" } else { ", " };
        format!("{}{{{matchers}{comma}{others}", type_name.trim())
    }
}
