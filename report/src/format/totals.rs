//! Totals by the values of labels, as a table or as JSON.

use std::io::{self, Write};
use std::num::ParseIntError;

use pilotlight_profile::text::{printable, write_json};
use pilotlight_profile::{Labels, ProfileType, Reading};
use pilotlight_proto::v1::{LabelTotal, TotalByLabelsResponse};
use serde::Serialize;

use super::top::{headline_of, quantity, rate_text};

/// In the table, for samples that lack a label.
const NONE: &str = "(none)";
/// In the table, for all that is past the limit of rows.
const REST: &str = "(rest)";

/// A selection's total, divided by the values of some labels. The parts add up to it.
#[derive(Debug)]
pub struct LabelTotals {
    profile_type: ProfileType,
    reading: Reading,
    by: Vec<String>,
    total: u128,
    rows: Vec<Row>,
    rest: Option<Row>,
}

#[derive(Debug, Serialize)]
struct Row {
    labels: Labels,
    total: u128,
    /// From 0 to 1.
    share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
}

/// It begins as a profile's JSON does.
#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    profile_type: &'a ProfileType,
    total: u128,
    #[serde(flatten)]
    recorded: Option<Recorded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
    by: &'a [String],
    rows: &'a [Row],
    rest: Option<&'a Row>,
}

#[derive(Serialize)]
struct Recorded {
    from: String,
    to: String,
    recorded_seconds: f64,
}

impl LabelTotals {
    /// Reads a collector's answer to a request for the labels `by`.
    pub fn new(answer: TotalByLabelsResponse, by: Vec<String>) -> Result<Self, ParseIntError> {
        let mut total = 0u128;
        for part in answer.rows.iter().chain(&answer.rest) {
            total = total.saturating_add(part.total.parse()?);
        }
        let row = |part: LabelTotal| {
            let own: u128 = part.total.parse()?;
            let share = own as f64 / total.max(1) as f64;
            Ok(Row { labels: part.labels, total: own, share, rate: part.rate })
        };
        let reading = answer.reading.map(|message| Reading::from_message(message, String::new()));
        Ok(Self {
            profile_type: ProfileType { name: answer.r#type, unit: answer.unit },
            reading: reading.unwrap_or_default(),
            by,
            total,
            rows: answer.rows.into_iter().map(row).collect::<Result<_, ParseIntError>>()?,
            rest: answer.rest.map(row).transpose()?,
        })
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", headline_of(&self.profile_type, self.total, 0, &self.reading))?;
        if self.total == 0 {
            return Ok(());
        }
        let has_rates = self.rows.iter().any(|row| row.rate.is_some());
        let figures = ["VALUE", "SHARE", "RATE"];
        let figures = &figures[..2 + usize::from(has_rates)];
        let names = self.by.iter().map(|name| name.to_uppercase());
        let mut table = vec![Vec::from_iter(figures.iter().map(|&name| name.into()).chain(names))];
        let rows = self.rows.iter().map(|row| (row, NONE));
        for (row, absent) in rows.chain(self.rest.iter().map(|rest| (rest, REST))) {
            let rate = row.rate.map_or("-".into(), |rate| rate_text(&self.profile_type, rate));
            let share = format!("{:.2}%", 100.0 * row.share);
            let mut cells = vec![quantity(row.total, &self.profile_type.unit), share, rate];
            cells.truncate(figures.len());
            let values =
                self.by.iter().map(|name| row.labels.get(name).map_or(absent, |value| value));
            cells.extend(values.map(|value| printable(value).into_owned()));
            table.push(cells);
        }
        writeln!(out)?;
        write_columns(&table, figures.len(), out)
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let recorded = self.reading.range.zip(self.reading.recorded_seconds);
        let document = Document {
            profile_type: &self.profile_type,
            total: self.total,
            recorded: recorded.map(|(range, recorded_seconds)| Recorded {
                from: range.from.to_string(),
                to: range.to.to_string(),
                recorded_seconds,
            }),
            rate: self.reading.rate(&self.profile_type, self.total),
            partial: self.reading.is_partial,
            by: &self.by,
            rows: &self.rows,
            rest: self.rest.as_ref(),
        };
        write_json(&mut *out, &document).and_then(|()| writeln!(out))
    }
}

/// The first `figures` columns are aligned to the right.
fn write_columns(table: &[Vec<String>], figures: usize, out: &mut dyn Write) -> io::Result<()> {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..table.first().map_or(0, Vec::len)).filter_map(width));
    for row in table {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column < figures { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
    }
    Ok(())
}
