//! Says why a selection has no samples.

use jiff::Timestamp;
use pilotlight_profile::Selector;
use pilotlight_profile::sample_labels::IDS;
use pilotlight_profile::time::{nanos, timestamp};
use pilotlight_profile::waits::{OFFCPU, WAIT};
use pilotlight_report::{Empty, EmptyCause};

use super::scan::Needs;
use super::{Merged, Querier, Result, Selection};

const MAX_NAMED_TYPES: usize = 20;

impl Querier {
    /// Why a merge is empty. `None` if it has samples, or lacks them through damage.
    pub(crate) async fn explain(
        &self,
        selection: &Selection,
        merged: &Merged,
    ) -> Result<Option<Empty>> {
        let reading = merged.profile.reading();
        if merged.profile.total() > 0 || reading.is_partial {
            return Ok(None);
        }
        self.cause(selection, reading.recorded_seconds.is_some()).await.map(Some)
    }

    /// The same for a selection that is known to have no samples.
    pub(crate) async fn why_empty(&self, selection: &Selection) -> Result<Empty> {
        let recorded =
            self.scan(selection, Needs::default(), async |scan| Ok(scan.recorded_for_all()));
        self.cause(selection, recorded.await?.seconds().is_some()).await
    }

    async fn cause(&self, selection: &Selection, is_recorded: bool) -> Result<Empty> {
        let Selection { selector, range } = selection;
        let all = self.profile_types(*range).await?;
        let mut types = Vec::from_iter(all.iter().map(|profile_type| &*profile_type.name));
        types.dedup();
        let type_name = selector.type_name();
        let deleted_until = self.view().await?.last_deletion().await?;
        let deleted_until = deleted_until.map_or(Timestamp::MIN, |(until, _)| timestamp(until));
        let names_id = selector.labels().any(|name| IDS.contains(&name));
        let had_no_waits = is_recorded && type_name == OFFCPU && !names_id;
        let (cause, why) = if had_no_waits {
            let why = match selector.names(WAIT) {
                true => {
                    "the series that match had no such waits (totals by the label `wait` list those that they had)"
                }
                false => {
                    "the series that match had no waits, or only idle ones (choose a longer range)"
                }
            };
            (EmptyCause::Idle, why.to_owned())
        } else if (is_recorded || names_id) && self.names_sample_labels(selector).await? {
            let why = match names_id {
                true => {
                    "no sample of that span or trace is stored then (one that runs for 10 ms has about \
                    one, and IDs are kept for a day)"
                }
                false => {
                    "the series that match have no samples with those labels (totals by a label list its values; \
                    a thread's number in its pool is N)"
                }
            };
            (EmptyCause::NoLabels, why.to_owned())
        } else if is_recorded {
            let why = "the series that match were idle, or not running (choose a longer range)";
            (EmptyCause::Idle, why.to_owned())
        } else if let Some([first, last]) = self.times_of(selector).await? {
            let first = first.max(deleted_until).min(last);
            // The catalog has only an upper bound for the end, and this range is known to be empty.
            let last =
                if (range.from..=range.to).contains(&last) { range.from.max(first) } else { last };
            let fate = match range.from <= deleted_until {
                true => "have nothing left from",
                false => "were not recorded",
            };
            let why = format!(
                "the series that match {fate} then \
                 (they have data between about {first:.0} and {last:.0})"
            );
            (EmptyCause::OtherTime, why)
        } else if all.is_empty() && !self.visible().is_all() {
            let why = format!(
                "there is no data in that range in {} (you may read no other namespace)",
                self.visible()
            );
            (EmptyCause::NoData, why)
        } else if all.is_empty() {
            let why = "the collector has no data in that range (a new agent's first comes after 10 s; \
                       or choose another range, or check with `pilotlight targets` that an agent is running)";
            (EmptyCause::NoData, why.to_owned())
        } else if !types.contains(&type_name) {
            types.truncate(MAX_NAMED_TYPES);
            let why = format!("no series has the type {type_name} (try {})", types.join(", "));
            (EmptyCause::NoType, why)
        } else {
            let why = format!(
                "no series has those labels with the type {type_name} \
                 (check their names and values, or try another type; `pilotlight targets` lists what is profiled)"
            );
            (EmptyCause::NoLabels, why)
        };
        let meant = match cause {
            EmptyCause::NoLabels => self.did_you_mean(selection).await?,
            _ => None,
        };
        // The question is a better remedy than the general one.
        let why = match (meant, why.split_once(" (")) {
            (Some(question), Some((fact, _))) => format!("{fact}; {question}"),
            _ => why,
        };
        let message = format!("no samples from {:.0} to {:.0}: {why}", range.from, range.to);
        Ok(Empty { cause, message })
    }

    async fn names_sample_labels(&self, selector: &Selector) -> Result<bool> {
        let mut view = self.view().await?;
        let partitions = view.partition_ids(selector).await?;
        let kinds = view.label_kinds(&partitions, selector.labels()).await?;
        Ok(kinds.values().any(|kinds| selector.labels().any(|name| kinds.is_only_on_samples(name))))
    }

    /// When the first of the series that match began, and about when the last one ended.
    async fn times_of(&self, selector: &Selector) -> Result<Option<[Timestamp; 2]>> {
        let lives = self.view().await?.lives(selector).await?;
        let now = nanos(Timestamp::now());
        Ok(lives.map(|(first, last)| [first, last.min(now.max(first))].map(timestamp)))
    }
}
