//! The limits on totals by labels.

use pilotlight_profile::labels::is_label_name;
use pilotlight_profile::text::printable;

use super::{QueryError, Result};

const MAX_LABELS: usize = 16;
const DEFAULT_ROWS: u32 = 100;
const MAX_ROWS: u32 = 10_000;

/// Gives the number of rows, for which 0 is the default.
pub(crate) fn check_grouping(by: &[&str], limit: u32) -> Result<usize> {
    let refusal = if let Some(name) = by.iter().find(|name| !is_label_name(name)) {
        let name = printable(&name[..name.floor_char_boundary(200)]);
        format!("`{name}` is not a label's name (give one such as pod or thread)")
    } else if by.len() > MAX_LABELS {
        format!("give from 1 to {MAX_LABELS} labels to total by")
    } else if limit > MAX_ROWS {
        format!("{limit} rows are over the limit of {MAX_ROWS} (ask for fewer)")
    } else {
        return Ok(if limit == 0 { DEFAULT_ROWS } else { limit } as usize);
    };
    Err(QueryError::Unfit(refusal))
}
