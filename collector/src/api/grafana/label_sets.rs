//! The distinct values of some labels together, from which Profiles Drilldown lists services.

use std::collections::BTreeSet;

use pilotlight_profile::labels::SERVICE;
use pilotlight_profile::{Labels, Series};
use pilotlight_proto::querier::{self, LabelPair, SeriesRequest, SeriesResponse};

use super::Result;
use super::request::{self, stored_name};
use crate::memory;
use crate::query::{Querier, QueryError};

const MAX_LABEL_SETS: usize = 100_000;
/// What a label takes beside its text, in the set and then in the answer.
const PAIR_BYTES: usize = 256;

pub(super) async fn list(querier: Querier, asked: SeriesRequest) -> Result<SeriesResponse> {
    let range = request::range_or_all(asked.start, asked.end)?;
    let any = request::any_of(&asked.matchers)?;
    let names = request::label_names(asked.label_names)?;
    let of_series = names.iter().filter(|name| !request::is_type_label(name));
    let only = match Vec::from_iter(of_series)[..] {
        [] if !names.is_empty() => Some(SERVICE),
        [name] => Some(stored_name(name)),
        _ => None,
    };

    let mut sets = BTreeSet::new();
    for profile_type in querier.profile_types(range).await? {
        let of_type = request::type_labels(&profile_type);
        for selector in any.iter().filter_map(|one| request::selector(&profile_type, one)) {
            let note = |series: Series| {
                if series.profile_type != profile_type || sets.len() > MAX_LABEL_SETS {
                    return Ok(());
                }
                let mut labels = request::with_service_name(series.labels);
                labels.extend(of_type.clone());
                labels.retain(|name, _| names.is_empty() || names.contains(name));
                let bytes =
                    labels.iter().map(|(name, value)| PAIR_BYTES + name.len() + value.len());
                let bytes = bytes.sum();
                if sets.insert(labels) { memory::keep(bytes) } else { Ok(()) }
            };
            match only {
                Some(label) => querier.for_each_series_with(label, &selector, range, note).await?,
                None => querier.for_each_known_series(&selector, range, note).await?,
            }
        }
    }
    if sets.len() > MAX_LABEL_SETS {
        let cause = format!("the answer is over the limit of {MAX_LABEL_SETS} sets of labels");
        return Err(QueryError::TooLarge(cause).into());
    }
    Ok(SeriesResponse { labels_set: sets.into_iter().map(message).collect() })
}

fn message(labels: Labels) -> querier::Labels {
    let pairs = labels.into_iter().map(|(name, value)| LabelPair { name, value });
    querier::Labels { labels: pairs.collect() }
}
