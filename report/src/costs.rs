//! Costs as text.

use std::collections::BTreeSet;
use std::io::{self, Write};

use pilotlight_profile::price::{Price, money};
use pilotlight_profile::{ProfileType, Reading};
use pilotlight_proto::v1::{Cost, Costs};

use crate::quantity;
use crate::targets::WORKLOAD_LABELS;
use crate::terminal::{Column, Screen, Shorten, Table, style};

/// What a value costs in a month, if it has a price.
pub fn cell(reading: &Reading, profile_type: &ProfileType, value: u128) -> Option<String> {
    Some(money(reading.monthly_cost(profile_type, value)?, reading.price.as_ref()?))
}

/// Writes a last line that says at which prices something is an estimate, if there are any.
pub fn write_basis(
    what: &str,
    prices: &[&Price],
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    if prices.is_empty() {
        return Ok(());
    }
    let bases = Vec::from_iter(prices.iter().map(|price| &*price.basis));
    screen.write_styled(out, style::FAINT, &format!("{what}, at {}", bases.join(" and ")))
}

/// Writes a row for each set of values of the labels `by`, or with none for each workload.
pub fn write_table(
    costs: &Costs,
    by: &[String],
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (Some(core), Some(gib), Some(total)) = (&costs.core_price, &costs.gib_price, &costs.total)
    else {
        return Ok(());
    };
    if costs.rows.is_empty() {
        return Ok(());
    }
    let sum = money(total.monthly_cost, core);
    let recorded = costs.recorded_seconds.map(|seconds| {
        format!(" in the {} that were recorded", quantity((seconds * 1e9) as u128, "nanoseconds"))
    });
    let headline = format!("{sum} a month, at the average use{}", recorded.unwrap_or_default());
    screen.write_styled(out, style::STRONG, &headline)?;
    screen.write_prose(out, &format!("from {} to {}", costs.from, costs.to))?;

    let present = BTreeSet::from_iter(costs.rows.iter().flat_map(|row| row.labels.keys()));
    let of_workloads = WORKLOAD_LABELS.map(String::from);
    let names = match by {
        [] => Vec::from_iter(of_workloads.iter().filter(|name| present.contains(name))),
        by => Vec::from_iter(by),
    };
    let mut columns = vec![
        Column::right("MONTH").style(style::FIGURE),
        Column::right("CPU").optional(3),
        Column::right("MEMORY").optional(4),
        Column::right("CORES").optional(1),
        Column::right("BYTES").optional(2),
    ];
    let label = |name: &&String| Column::left(name.to_uppercase()).shorten(Shorten::Middle, 14);
    columns.extend(names.iter().map(label));
    let mut table = Table::new(columns);
    let none = if by.is_empty() { "-" } else { "(none)" };
    let rows = costs.rows.iter().map(|row| (row, none));
    for (row, absent) in rows.chain(costs.rest.iter().map(|rest| (rest, "(rest)"))) {
        let values = names.iter().map(|&name| row.labels.get(name).map_or(absent, |value| value));
        table.row(figures(row, core).into_iter().chain(values.map(String::from)));
    }
    writeln!(out)?;
    table.write(screen, out)?;
    write_basis(
        "An estimate of what is used, and not of what is reserved",
        &[core, gib],
        screen,
        out,
    )
}

fn figures(row: &Cost, price: &Price) -> [String; 5] {
    let amount = |cost: Option<f64>| cost.map(|cost| money(cost, price));
    let cells = [
        amount(Some(row.monthly_cost)),
        amount(row.cpu_monthly_cost),
        amount(row.memory_monthly_cost),
        row.cores.map(|cores| format!("{cores:.3}")),
        row.bytes.map(|bytes| quantity(bytes as u128, "bytes")),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
}
