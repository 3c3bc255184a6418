//! The texts that only MCP has: the overview, regressions with the next call, and OOM kills.

use std::io::{self, Write};

use pilotlight_profile::text::percent;
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::{KillAccount, Rollout};
use pilotlight_report::diff::{self, Verdict};
use pilotlight_report::targets::workload_name;
use pilotlight_report::terminal::{Column, Screen, Shorten, Table};
use pilotlight_report::{costs, quantity};
use serde_json::json;

use crate::query::Overview;
use crate::text::some_of;

/// Wide enough that a name is seldom shortened, as the next call needs it whole.
pub(super) const SCREEN: Screen = Screen { width: Some(400), colour: false, is_assistant: true };
const MAX_REGRESSIONS: usize = 5;
const MAX_CHANGES: usize = 3;

pub(super) fn overview(overview: &Overview, out: &mut dyn Write) -> io::Result<()> {
    let Overview { workloads, all, trends, functions } = overview;
    let reading = &workloads.reading;
    let cores = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{:.3}", rate / 1e9));
    let month = |value| costs::cell(reading, &workloads.profile_type, value).unwrap_or("-".into());
    let range = reading.range.map(|TimeRange { from, to }| format!(", from {from:.0} to {to:.0}"));
    writeln!(out, "{} cores in all{}\n", cores(all.rate), range.unwrap_or_default())?;

    let figures = ["CORES", "CHANGE", "MONTH"].map(Column::right);
    let mut table = Table::new(figures.into_iter().chain([Column::left("NAMESPACE/WORKLOAD")]));
    for (line, trend) in workloads.lines.iter().zip(trends) {
        let change = trend.change().map_or("-".into(), |change| format!("{:+.0}%", 100.0 * change));
        table.row([cores(line.rate), change, month(line.total), workload_name(&line.labels)]);
    }
    if let Some(rest) = &workloads.rest {
        table.row([cores(rest.rate), "-".into(), month(rest.total), "(rest)".into()]);
    }
    table.write(SCREEN, out)?;

    writeln!(out, "\nThe costliest functions, by own code:")?;
    let figures = ["CORES", "MONTH", "COLLECTION", "SYSTEM CALLS", "LIBRARIES"].map(Column::right);
    let names =
        [Column::left("MOSTLY IN"), Column::left("FUNCTION").shorten(Shorten::Function, 80)];
    let mut table = Table::new(figures.into_iter().chain(names));
    for function in functions {
        let spent = function.spending;
        let parts = [spent.collection, spent.system_calls, spent.libraries];
        let shares = parts.map(|part| percent(Some(part as f64 / spent.total().max(1) as f64)));
        let names = [workload_name(&function.labels), function.label.clone()];
        let figures = [cores(function.rate), month(function.self_value)];
        table.row(figures.into_iter().chain(shares).chain(names));
    }
    table.write(SCREEN, out)?;
    let what = "CHANGE is since the period before. MONTH is an estimate for CPU time";
    costs::write_basis(what, &Vec::from_iter(&reading.price), SCREEN, out)
}

pub(super) fn regressions(rollouts: &[Rollout], out: &mut dyn Write) -> io::Result<()> {
    let judged =
        || rollouts.iter().filter_map(|rollout| Some((rollout, rollout.judgement.as_ref()?)));
    let with = |verdict| judged().filter(move |(_, judged)| Verdict::of(judged) == Some(verdict));
    let slower = with(Verdict::Regression).count();
    let of_cpu = judged().filter(|(_, judged)| judged.r#type == "cpu").count();
    writeln!(out, "Rollouts: {of_cpu}. Regressions: {slower}.")?;
    let unjudged = with(Verdict::TooLittleData).filter(|(_, judged)| judged.r#type == "cpu");
    let name = |(it, _): (&Rollout, _)| format!("{}/{} to {}", it.namespace, it.workload, it.image);
    let unjudged = some_of(unjudged.map(name));
    if !unjudged.is_empty() {
        let advice = "For a first look, call compare with each image in a query";
        SCREEN.write_prose(
            out,
            &format!("These have too little data to tell: {unjudged}. {advice}."),
        )?;
    }
    if slower == 0 {
        return writeln!(out, "For a change that came with no new image, call compare.");
    }
    for (rollout, judged) in with(Verdict::Regression).take(MAX_REGRESSIONS) {
        let Rollout { time, namespace, workload, rolled_back_at, link, .. } = rollout;
        let [previous, image] = diff::image_names(rollout);
        let back = if rolled_back_at.is_empty() { "" } else { "; rolled back at " };
        writeln!(out)?;
        SCREEN.write_prose(out, &format!(
            "{namespace}/{workload} rolled out {image} after {previous} at {time}{back}{rolled_back_at}"
        ))?;
        let mut judged = judged.clone();
        judged.changes.truncate(MAX_CHANGES);
        diff::text::write(&judged, SCREEN, out)?;
        let Some(first) = judged.changes.first() else { continue };
        // The link to the comparison has the new side's selection.
        let pairs =
            || url::form_urlencoded::parse(link.rsplit('?').next().unwrap_or(link).as_bytes());
        let of_link = |name: &str| pairs().find(|(key, _)| key == name).map(|(_, value)| value);
        let arguments = json!({
            "name": first.function,
            "query": of_link("query"),
            "from": of_link("from"),
            "to": of_link("to"),
        });
        writeln!(out, "For its lines, call function with {arguments}")?;
    }
    if slower > MAX_REGRESSIONS {
        writeln!(out, "\nOnly the latest {MAX_REGRESSIONS} are given (choose a namespace).")?;
    }
    Ok(())
}

pub(super) fn kills(
    accounts: &[KillAccount],
    range: TimeRange,
    out: &mut dyn Write,
) -> io::Result<()> {
    if accounts.is_empty() {
        return writeln!(out, "No OOM kill was recorded since {:.0}.", range.from);
    }
    for account in accounts {
        let KillAccount { time, namespace, pod, container, headline, confidence, selector, .. } =
            account;
        let names = [namespace, pod, container].into_iter().filter(|name| !name.is_empty());
        let place = Vec::from_iter(names.map(String::as_str)).join("/");
        let limit = account
            .limit_bytes
            .map(|bytes| format!(", at its limit of {}", quantity(bytes.into(), "bytes")));
        let mut lines = vec![
            format!("{place} was killed at {time}{}.", limit.unwrap_or_default()),
            format!("{headline} Confidence: {confidence}."),
        ];
        lines.extend(account.warnings.iter().map(|warning| format!("note: {warning}")));
        lines.push(format!("Its memory until then is in {selector}"));
        lines.iter().try_for_each(|line| SCREEN.write_prose(out, line))?;
        writeln!(out)?;
    }
    Ok(())
}
