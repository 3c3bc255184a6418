//! Profile types under Pyroscope's IDs: `name:sample_type:sample_unit:period_type:period_unit`.

use pilotlight_profile::{ProfileType, Selector};
use pilotlight_proto::querier::{self, ProfileTypesRequest, ProfileTypesResponse};

use super::{Result, request};
use crate::protocol::HttpError;
use crate::query::Querier;

/// Grafana knows these by their whole IDs: that CPU time makes cores, and that a level has no rate.
const KNOWN: [(&str, &str); 9] = [
    ("cpu", "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
    ("alloc_space", "memory:alloc_space:bytes:space:bytes"),
    ("alloc_objects", "memory:alloc_objects:count:space:bytes"),
    ("inuse_space", "memory:inuse_space:bytes:space:bytes"),
    ("inuse_objects", "memory:inuse_objects:count:space:bytes"),
    ("lock", "mutex:delay:nanoseconds:contentions:count"),
    ("block", "block:delay:nanoseconds:contentions:count"),
    ("goroutines", "goroutine:goroutine:count:goroutine:count"),
    // Dashboards have this spelling too.
    ("goroutines", "goroutines:goroutine:count:goroutine:count"),
];
/// Stands for a colon in a name, such as perf's `cycles:u`. No name holds a `%`.
const COLON: &str = "%3A";

pub(super) fn id(profile_type: &ProfileType) -> String {
    let has_own_unit = *profile_type == ProfileType::named(&profile_type.name);
    match KNOWN.iter().find(|(name, _)| has_own_unit && *name == profile_type.name) {
        Some(&(_, id)) => id.into(),
        None => {
            let [name, unit] =
                [&profile_type.name, &profile_type.unit].map(|part| part.replace(':', COLON));
            format!("{name}:{name}:{unit}:{name}:{unit}")
        }
    }
}

/// An ID that is not known stands for the type that its second and third parts give.
pub(super) fn parse(id: &str) -> Result<ProfileType> {
    if let Some((name, _)) = KNOWN.iter().find(|(_, known)| *known == id) {
        return Ok(ProfileType::named(name));
    }
    let parts: Vec<_> = id.splitn(6, ':').map(|part| part.replace(COLON, ":")).collect();
    match &*parts {
        [_, name, unit, _, _, ..]
            if [name, unit].iter().all(|part| Selector::is_type_name(part)) =>
        {
            Ok(ProfileType { name: name.clone(), unit: unit.clone() })
        }
        _ => Err(HttpError::bad_request(format!(
            "the profile type is not an ID like {} (choose one from the list)",
            KNOWN[0].1
        ))),
    }
}

/// Grafana takes the unit from the ID, so it would show values in another one wrongly.
pub(super) fn check_unit(asked: &ProfileType, found: &ProfileType) -> Result<()> {
    if asked.unit == found.unit {
        return Ok(());
    }
    Err(HttpError::bad_request(format!(
        "series in {} match, and the profile type is in {} (choose {}, or select others by label)",
        found.unit,
        asked.unit,
        id(found)
    )))
}

pub(super) async fn list(
    querier: Querier,
    asked: ProfileTypesRequest,
) -> Result<ProfileTypesResponse> {
    let mut found = querier.profile_types(request::range_or_all(asked.start, asked.end)?).await?;
    // Grafana starts with the first that has `cpu` in its ID.
    found.sort_by_key(|kind| *kind != ProfileType::cpu());
    Ok(ProfileTypesResponse { profile_types: found.iter().map(describe).collect() })
}

pub(super) fn describe(profile_type: &ProfileType) -> querier::ProfileType {
    let id = id(profile_type);
    let [name, sample_type, sample_unit, period_type, period_unit] =
        std::array::from_fn(|part| id.split(':').nth(part).unwrap_or_default().to_owned());
    querier::ProfileType { id, name, sample_type, sample_unit, period_type, period_unit }
}
