//! A selection's total, divided by the values of some labels.

use pilotlight_proto::v1::{LabelTotal, TotalByLabelsRequest, TotalByLabelsResponse};

use crate::query::{Querier, QueryError, Selection, Timeline, check_grouping};

pub(super) async fn by_labels(
    querier: &Querier,
    asked: TotalByLabelsRequest,
) -> Result<TotalByLabelsResponse, QueryError> {
    let selection = Selection::parse(&asked.query, &asked.from, &asked.to)?;
    let by = Vec::from_iter(asked.by.iter().map(String::as_str));
    if by.is_empty() {
        return Err(QueryError::Unfit("give a label to total by".into()));
    }
    let limit = check_grouping(&by, asked.limit)?;
    let whole_range = selection.range.to.duration_since(selection.range.from).unsigned_abs();
    let found = querier.timelines(&selection, whole_range, &by, limit).await?;

    let row = |line: &Timeline| {
        let total = found.part_of_whole(line);
        let rate = line.rate.filter(|_| !found.profile_type.is_level());
        (total > 0).then(|| LabelTotal {
            labels: line.labels.clone(),
            total: total.to_string(),
            rate,
        })
    };
    let mut lines = Vec::from_iter(&found.lines);
    lines.sort_by_key(|line| std::cmp::Reverse(found.part_of_whole(line)));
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
