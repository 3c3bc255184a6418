//! Label names and values, for the query editor's completion and for dashboards' variables.

use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Labels, Series};
use pilotlight_proto::querier::{LabelNamesRequest, LabelValuesRequest, NamesResponse};

use super::Result;
use super::request::{self, stored_name, with_service_name};
use crate::protocol::HttpError;
use crate::query::{FirstValues, Querier};

/// The first in alphabetical order are given.
const MAX_NAMES: usize = 100_000;

pub(super) async fn names(querier: Querier, asked: LabelNamesRequest) -> Result<NamesResponse> {
    let range = request::range_or_all(asked.start, asked.end)?;
    gather(&querier, &asked.matchers, range, None, |labels| labels.into_keys().collect()).await
}

pub(super) async fn values(querier: Querier, asked: LabelValuesRequest) -> Result<NamesResponse> {
    if asked.name.is_empty() {
        return Err(HttpError::bad_request("give the name of a label".into()));
    }
    let range = request::range_or_all(asked.start, asked.end)?;
    let value = |mut labels: Labels| Vec::from_iter(labels.remove(&asked.name));
    gather(&querier, &asked.matchers, range, Some(stored_name(&asked.name)), value).await
}

/// What `pick` takes from the labels of each series that matches any selector, of any type.
/// `only` is the stored label that it looks at, if there is just one.
async fn gather(
    querier: &Querier,
    selectors: &[String],
    range: TimeRange,
    only: Option<&str>,
    pick: impl Fn(Labels) -> Vec<String>,
) -> Result<NamesResponse> {
    let any = request::any_of(selectors)?;
    let mut names = FirstValues::new(MAX_NAMES);
    for profile_type in querier.profile_types(range).await? {
        for matchers in &any {
            let Some(selector) = request::selector(&profile_type, matchers) else { continue };
            let mut of_type = Some(request::type_labels(&profile_type));
            let note = |series: Series| {
                if series.profile_type != profile_type {
                    return Ok(());
                }
                let sets = of_type.take().into_iter().chain([with_service_name(series.labels)]);
                sets.flat_map(&pick).try_for_each(|name| names.insert(name))
            };
            match only {
                Some(label) => querier.for_each_series_with(label, &selector, range, note).await?,
                None => querier.for_each_known_series(&selector, range, note).await?,
            }
        }
    }
    Ok(NamesResponse { names: names.into_vec() })
}
