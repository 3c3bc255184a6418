//! Totals by the values of labels, as a table or as JSON.

use std::io::{self, Write};
use std::num::ParseIntError;

use pilotlight_profile::text::write_json;
use pilotlight_profile::{Labels, ProfileType, Reading};
use pilotlight_proto::v1::{LabelTotal, TotalByLabelsResponse};
use serde::Serialize;

use super::top::{Headline, rate_text};
use crate::terminal::{Column, Screen, Shorten, Table, style};
use crate::{costs, quantity};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    monthly_cost: Option<f64>,
}

/// The totals in JSON. Its first fields are those of a profile's JSON.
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
        let reading = answer.reading.map(|message| Reading::from_message(message, String::new()));
        let reading = reading.unwrap_or_default();
        let profile_type = ProfileType { name: answer.r#type, unit: answer.unit };
        let row = |part: LabelTotal| {
            let own: u128 = part.total.parse()?;
            let share = own as f64 / total.max(1) as f64;
            let monthly_cost = reading.monthly_cost(&profile_type, own);
            Ok(Row { labels: part.labels, total: own, share, rate: part.rate, monthly_cost })
        };
        let rows = answer.rows.into_iter().map(row).collect::<Result<_, ParseIntError>>()?;
        let rest = answer.rest.map(row).transpose()?;
        Ok(Self { profile_type, reading, by, total, rows, rest })
    }

    pub fn write_table(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        Headline::new(&self.profile_type, self.total, 0, &self.reading).write(screen, out)?;
        if self.total == 0 {
            return Ok(());
        }
        let has_rates = self.rows.iter().any(|row| row.rate.is_some());
        let mut columns = vec![Column::right("VALUE").style(style::FIGURE), Column::right("SHARE")];
        columns.extend(has_rates.then(|| Column::right("RATE")));
        let figures = columns.len();
        let cost = |value| costs::cell(&self.reading, &self.profile_type, value);
        let has_costs = screen.width.is_some() && cost(self.total).is_some();
        columns.extend(has_costs.then(|| Column::right("MONTH")));
        let label = |name: &String| Column::left(name.to_uppercase()).shorten(Shorten::Middle, 16);
        columns.extend(self.by.iter().map(label));
        let mut table = Table::new(columns);
        let rows = self.rows.iter().map(|row| (row, NONE));
        for (row, absent) in rows.chain(self.rest.iter().map(|rest| (rest, REST))) {
            let rate = row.rate.map_or("-".into(), |rate| rate_text(&self.profile_type, rate));
            let share = format!("{:.2}%", 100.0 * row.share);
            let mut cells = vec![quantity(row.total, &self.profile_type.unit), share, rate];
            cells.truncate(figures);
            cells.extend(cost(row.total).filter(|_| has_costs));
            let values =
                self.by.iter().map(|name| row.labels.get(name).map_or(absent, |value| value));
            cells.extend(values.map(String::from));
            table.row(cells);
        }
        writeln!(out)?;
        table.write(screen, out)?;
        let prices = Vec::from_iter(self.reading.price.iter().filter(|_| has_costs));
        costs::write_basis("MONTH is an estimate", &prices, screen, out)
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
