//! Gives a pushed profile Pilotlight's labels, types and times.

use jiff::Timestamp;
use pilotlight_profile::labels::label_name;
use pilotlight_profile::read::name_for_store;
use pilotlight_profile::{Block, Labels, Slice};

/// Their labels, and ours that each fills unless it is given too.
const ALIASES: [(&str, &str); 5] = [
    ("service_name", "workload"),
    ("k8s_namespace_name", "namespace"),
    ("k8s_pod_name", "pod"),
    ("k8s_container_name", "container"),
    ("k8s_node_name", "node"),
];

/// What a request says of a profile.
#[derive(Debug, Default)]
pub(super) struct Upload {
    pub(super) labels: Labels,
    /// Go's mutex profile has the types of its block profile.
    pub(super) is_mutex: bool,
    /// Whether counters run since the program's start, with no reading to subtract.
    pub(super) is_cumulative: bool,
    /// Whether the profile's own time is its end, where pprof's is usually the start.
    pub(super) is_end_stamped: bool,
    /// In place of the profile's own.
    pub(super) from: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
}

impl Upload {
    /// Returns the types that it left out. A slice of no known length is left as an instant.
    pub(super) fn apply(&self, block: &mut Block, now: Timestamp) -> Vec<String> {
        name_for_store(block, &self.series_labels());
        // These say how many samples the other types have.
        let is_count = |slice: &Slice| matches!(name(slice), "samples" | "sample" | "contentions");
        if !block.slices.iter().all(is_count) {
            block.slices.retain(|slice| !is_count(slice));
        }
        let is_counter =
            |slice: &Slice| name(slice).starts_with("alloc_") || name(slice) == "block";
        let counters = block.slices.extract_if(.., |slice| self.is_cumulative && is_counter(slice));
        let left_out = counters.map(|slice| slice.series.profile_type.name).collect();
        for slice in &mut block.slices {
            if self.is_mutex && name(slice) == "block" {
                slice.series.profile_type.name = "lock".into();
            }
            if self.is_end_stamped {
                let length = slice.end.duration_since(slice.start);
                (slice.start, slice.end) = (slice.start - length, slice.start);
            }
            let own = |time: Timestamp| Some(time).filter(|&time| time != Timestamp::UNIX_EPOCH);
            let end = self.until.or(own(slice.end)).unwrap_or(now);
            let start = self.from.or(own(slice.start)).filter(|&start| start < end);
            slice.start = start.unwrap_or(end);
            slice.end = end;
        }
        left_out
    }

    fn series_labels(&self) -> Labels {
        let public = |(name, value): &(&String, &String)| {
            !name.is_empty() && !name.starts_with("__") && !value.is_empty()
        };
        let spelled = |(name, value): (&String, &String)| (label_name(name).into(), value.clone());
        let mut labels: Labels = self.labels.iter().filter(public).map(spelled).collect();
        for (theirs, ours) in ALIASES {
            if let Some(value) = labels.get(theirs).cloned() {
                labels.entry(ours.into()).or_insert(value);
            }
        }
        labels.insert("source".into(), "push".into());
        labels
    }
}

/// Whether the profile itself says when it was taken.
pub(super) fn states_its_time(block: &Block) -> bool {
    block.slices.iter().all(|slice| slice.end != Timestamp::UNIX_EPOCH)
}

fn name(slice: &Slice) -> &str {
    &slice.series.profile_type.name
}
