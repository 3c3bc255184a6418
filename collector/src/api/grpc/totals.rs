//! A selection's total, divided by the values of some labels.

use pilotlight_profile::labels::is_label_name;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::{LabelTotal, TotalByLabelsRequest, TotalByLabelsResponse};

use crate::query::{Querier, QueryError, Selection, Timeline, Timelines};

const MAX_LABELS: usize = 16;
const DEFAULT_ROWS: u32 = 100;
const MAX_ROWS: u32 = 10_000;

pub(super) async fn by_labels(
    querier: &Querier,
    asked: TotalByLabelsRequest,
) -> Result<TotalByLabelsResponse, QueryError> {
    let selection = Selection::parse(&asked.query, &asked.from, &asked.to)?;
    let by = Vec::from_iter(asked.by.iter().map(String::as_str));
    check(&by, asked.limit).map_err(QueryError::Unfit)?;
    let limit = if asked.limit == 0 { DEFAULT_ROWS } else { asked.limit };
    let whole_range = selection.range.to.duration_since(selection.range.from).unsigned_abs();
    let found = querier.timelines(&selection, whole_range, &by, limit as usize).await?;

    let row = |line: &Timeline| {
        let total = part_of_whole(line, &found);
        let rate = line.rate.filter(|_| !found.profile_type.is_level());
        (total > 0).then(|| LabelTotal {
            labels: line.labels.clone(),
            total: total.to_string(),
            rate,
        })
    };
    let mut lines = Vec::from_iter(&found.lines);
    lines.sort_by_key(|line| std::cmp::Reverse(part_of_whole(line, &found)));
    let rows = Vec::from_iter(lines.into_iter().filter_map(row));
    let rest = found.rest.as_ref().and_then(row);

    let mut warnings = found.warnings;
    match (rows.is_empty(), &rest) {
        (true, None) if !found.reading.is_partial => {
            warnings.push(querier.why_empty(&selection).await?.message);
        }
        (false, None) => {
            let is_absent = |name: &&&str| {
                !selection.selector.names(name)
                    && rows.iter().all(|row| !row.labels.contains_key(**name))
            };
            for name in Vec::from_iter(by.iter().filter(is_absent)) {
                let remedy = match querier.label_meant(&selection, name).await? {
                    Some(meant) => format!("did you mean {meant}?"),
                    None => "check its name".into(),
                };
                warnings.push(format!("nothing that is selected has the label {name} ({remedy})"));
            }
        }
        _ => {}
    }
    Ok(TotalByLabelsResponse {
        r#type: found.profile_type.name,
        unit: found.profile_type.unit,
        rows,
        rest,
        warnings,
        reading: Some(found.reading.to_message()),
    })
}

fn check(by: &[&str], limit: u32) -> Result<(), String> {
    if let Some(name) = by.iter().find(|name| !is_label_name(name)) {
        let name = printable(&name[..name.floor_char_boundary(200)]);
        return Err(format!("`{name}` is not a label's name (give one such as pod or thread)"));
    }
    if !(1..=MAX_LABELS).contains(&by.len()) {
        return Err(format!("give from 1 to {MAX_LABELS} labels to total by"));
    }
    if limit > MAX_ROWS {
        return Err(format!("{limit} rows are over the limit of {MAX_ROWS} (ask for fewer)"));
    }
    Ok(())
}

/// A line's level is an average over its own life. Only averages over the same time add up.
fn part_of_whole(line: &Timeline, found: &Timelines) -> u128 {
    match (line.recorded_seconds, found.reading.recorded_seconds) {
        (Some(own), Some(whole)) if found.profile_type.is_level() && own < whole => {
            (line.total as f64 * own / whole).round() as u128
        }
        _ => line.total,
    }
}
