//! What CPU time and memory cost, by workload or by any labels. It is all read from totals.

use std::collections::BTreeMap;

use pilotlight_profile::Labels;
use pilotlight_profile::price::{GIB, Prices, monthly_cost};
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::{Cost, Costs};

use crate::query::{Querier, QueryError, Selection, Timeline, Timelines, check_grouping};
use crate::working_sets::{KIND, RECLAIMABLE, RESIDENT};

/// Of CPU time, and of memory. What is past this goes to the rest.
const MAX_GROUPS: usize = 20_000;

/// With no labels in `by`, there is a row for each workload.
pub(crate) async fn by_labels(
    querier: &Querier,
    selection: &Selection,
    by: &[&str],
    limit: u32,
) -> Result<Costs, QueryError> {
    let limit = check_grouping(by, limit)?;
    let range = selection.range;
    let step = range.to.duration_since(range.from).unsigned_abs();
    let totals = async |selection: &Selection| match by {
        [] => querier.workload_timelines(selection, step, MAX_GROUPS).await,
        by => querier.timelines(selection, step, by, MAX_GROUPS).await,
    };
    let type_name = selection.selector.type_name();
    if !["cpu", RESIDENT].contains(&type_name) {
        let message =
            format!("{type_name} has no price (give a query like cpu{{namespace=\"shop\"}})");
        return Err(QueryError::Unfit(message));
    }
    let matchers = selection.selector.matchers();
    let in_use = matchers.clone().and(format!("{{{KIND}!={RECLAIMABLE:?}}}").parse()?);
    let cpu =
        totals(&Selection { selector: matchers.select("cpu", |name| Some(name)), range }).await?;
    let memory =
        totals(&Selection { selector: in_use.select(RESIDENT, |name| Some(name)), range }).await?;

    let mut costs = add_up(&cpu, &memory, &querier.prices, limit);
    let TimeRange { from, to } = cpu.reading.range.unwrap_or(range);
    (costs.from, costs.to) = (format!("{from:.0}"), format!("{to:.0}"));
    costs.warnings = [cpu.warnings, memory.warnings].concat();
    costs.warnings.dedup();
    let is_absent = |name: &&&str| costs.rows.iter().all(|row| !row.labels.contains_key(**name));
    if costs.rows.is_empty() {
        costs.warnings.push(querier.why_empty(selection).await?.message);
    } else if let Some(name) = by.iter().find(is_absent).filter(|_| costs.rest.is_none()) {
        costs.warnings.push(format!(
            "nothing that is selected has the label {name} (a pod's own labels begin with label_)"
        ));
    } else if cpu.reading.recorded_seconds.is_none() && !cpu.lines.is_empty() {
        costs
            .warnings
            .push("CPU time has no cost, as it is not known over how long it was used".into());
    }
    Ok(costs)
}

/// Every row is averaged over the whole selection's recorded time, so that they add up.
fn add_up(cpu: &Timelines, memory: &Timelines, prices: &Prices, limit: usize) -> Costs {
    let used = |cores: Option<f64>, bytes: Option<f64>| Cost { cores, bytes, ..Cost::default() };
    let of_cpu = |line: &Timeline| {
        used(cpu.reading.rate(&cpu.profile_type, line.total).map(|nanos| nanos / 1e9), None)
    };
    let of_memory = |line: &Timeline| used(None, Some(memory.part_of_whole(line) as f64));
    let mut groups = BTreeMap::<&Labels, Cost>::new();
    cpu.lines.iter().for_each(|line| add(groups.entry(&line.labels).or_default(), &of_cpu(line)));
    for line in &memory.lines {
        add(groups.entry(&line.labels).or_default(), &of_memory(line));
    }
    let row =
        |(labels, cost): (&Labels, Cost)| priced(Cost { labels: labels.clone(), ..cost }, prices);
    let mut rows = Vec::from_iter(groups.into_iter().map(row));
    rows.retain(|row| row.cores > Some(0.0) || row.bytes > Some(0.0));
    rows.sort_by(|a, b| b.monthly_cost.total_cmp(&a.monthly_cost));

    let mut others = rows.split_off(limit.min(rows.len()));
    others.extend(cpu.rest.iter().map(of_cpu).chain(memory.rest.iter().map(of_memory)));
    let sum = |parts: &mut dyn Iterator<Item = &Cost>| {
        let mut sum = Cost::default();
        parts.for_each(|part| add(&mut sum, part));
        priced(sum, prices)
    };
    Costs {
        recorded_seconds: cpu.reading.recorded_seconds,
        core_price: Some(prices.core.clone()),
        gib_price: Some(prices.gib.clone()),
        total: Some(sum(&mut rows.iter().chain(&others))),
        rest: (!others.is_empty()).then(|| sum(&mut others.iter())),
        rows,
        ..Costs::default()
    }
}

fn add(sum: &mut Cost, more: &Cost) {
    for (sum, more) in [(&mut sum.cores, more.cores), (&mut sum.bytes, more.bytes)] {
        *sum = sum.iter().copied().chain(more).reduce(|a, b| a + b);
    }
}

fn priced(used: Cost, prices: &Prices) -> Cost {
    let cpu = used.cores.map(|cores| monthly_cost(&prices.core, cores));
    let memory = used.bytes.map(|bytes| monthly_cost(&prices.gib, bytes / GIB));
    Cost {
        cpu_monthly_cost: cpu,
        memory_monthly_cost: memory,
        monthly_cost: cpu.unwrap_or(0.0) + memory.unwrap_or(0.0),
        ..used
    }
}
