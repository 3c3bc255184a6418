//! Label names and values, for the query editor's completion and for dashboards' variables.

use std::collections::{BTreeMap, BTreeSet};

use pilotlight_profile::time::TimeRange;
use pilotlight_proto::querier::{LabelNamesRequest, LabelValuesRequest, NamesResponse};

use super::Result;
use super::request::{self, SERVICE_NAME, stored_name};
use crate::protocol::HttpError;
use crate::query::{Completion, FoundLabels, Querier, QueryError};

/// The first in alphabetical order are given.
const MAX_VALUES: usize = 100_000;

pub(super) async fn names(querier: Querier, asked: LabelNamesRequest) -> Result<NamesResponse> {
    let range = request::range_or_all(asked.start, asked.end)?;
    let found = gather(&querier, &asked.matchers, range, None).await?;
    let service = (!found.is_empty()).then(|| SERVICE_NAME.to_owned());
    let names = BTreeSet::from_iter(found.into_keys().chain(service));
    Ok(NamesResponse { names: names.into_iter().collect() })
}

pub(super) async fn values(querier: Querier, asked: LabelValuesRequest) -> Result<NamesResponse> {
    if asked.name.is_empty() {
        return Err(HttpError::bad_request("give the name of a label".into()));
    }
    let (range, name) = (request::range_or_all(asked.start, asked.end)?, stored_name(&asked.name));
    let mut found = gather(&querier, &asked.matchers, range, Some(name)).await?;
    Ok(NamesResponse { names: found.remove(name).unwrap_or_default() })
}

/// The labels of what matches any selector, of any type. Only the stored label `name` has values.
async fn gather(
    querier: &Querier,
    selectors: &[String],
    range: TimeRange,
    name: Option<&str>,
) -> Result<BTreeMap<String, Vec<String>>> {
    let any = request::any_of(selectors)?;
    let (mut found, limit) = (FoundLabels::default(), if name.is_some() { MAX_VALUES } else { 0 });
    for profile_type in querier.profile_types(range).await? {
        let asked = Completion { unit: Some(&profile_type.unit), name, limit };
        for selector in any.iter().filter_map(|matchers| request::selector(&profile_type, matchers))
        {
            let has_any = querier.complete(&selector, range, asked, &mut found).await?;
            if has_any && name.is_none_or(request::is_type_label) {
                let of_type = request::type_labels(&profile_type);
                found.add_series(&of_type, asked).map_err(QueryError::from)?;
            }
        }
    }
    Ok(found.into_map())
}
