//! Findings as text.

use std::io::{self, Write};

use pilotlight_profile::price::money;
use pilotlight_proto::v1::Advice;

use crate::costs;
use crate::targets::workload_name;
use crate::terminal::{Screen, style};

/// Writes the first `limit` findings, each with its evidence, its cost and its remedy.
pub fn write(advice: &Advice, limit: usize, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let Advice { findings, workloads, from, to, price, .. } = advice;
    if *workloads == 0 {
        return Ok(());
    }
    let plural = |count: usize| if count == 1 { "" } else { "s" };
    let count = match findings.len() {
        0 => "No findings".to_owned(),
        count => format!("{count} finding{}", plural(count)),
    };
    let among = format!("{workloads} workload{}", plural(*workloads as usize));
    screen.write_styled(out, style::STRONG, &format!("{count} in {among}, from {from} to {to}"))?;
    for finding in findings.iter().take(limit) {
        writeln!(out)?;
        let title = format!("{}: {}", workload_name(&finding.labels), finding.title);
        screen.write_styled(out, style::WARNING, &title)?;
        screen.write_labelled(out, style::FAINT, "  seen:   ", &finding.evidence)?;
        if let Some(cores) = finding.cores {
            let month = finding.monthly_cost.zip(price.as_ref());
            let month = month.map(|(cost, price)| format!(", or {} a month", money(cost, price)));
            let cost = format!("{cores:.3} cores{}", month.unwrap_or_default());
            screen.write_labelled(out, style::FAINT, "  cost:   ", &cost)?;
        }
        screen.write_labelled(out, style::FAINT, "  remedy: ", &finding.remedy)?;
    }
    if findings.len() > limit {
        screen.write_prose(out, &format!("and {} more", findings.len() - limit))?;
    }
    if findings.iter().any(|finding| finding.monthly_cost.is_some()) {
        writeln!(out)?;
        costs::write_basis("A month is an estimate", &Vec::from_iter(price), screen, out)?;
    }
    Ok(())
}
