//! Throttling, pressure and neighbours on a terminal.

use std::io::{self, Write};

use pilotlight_client::connection::Connection;
use pilotlight_profile::text::percent;
use pilotlight_proto::v1::query_service_client::QueryServiceClient;
use pilotlight_proto::v1::{CpuContention, GetThrottlingRequest, Throttling, TimeShare};
use pilotlight_report::terminal::{Column, Screen, Shorten, Table, style};

use crate::output;

const UNKNOWN: &str = "-";
const NAMED_FUNCTIONS: usize = 3;

/// Says beside a profile what has kept its containers from the CPU, if anything has.
pub(super) async fn note(
    client: &mut QueryServiceClient<Connection>,
    request: Option<GetThrottlingRequest>,
) {
    let Some(request) = request else { return };
    let found = match client.get_throttling(request).await {
        Ok(answer) => answer.into_inner(),
        Err(status) => {
            return output::note(&format!("cannot read CPU throttling: {}", status.message()));
        }
    };
    found.findings.iter().for_each(|finding| output::note(finding));
    let named = found.functions.iter().take(NAMED_FUNCTIONS);
    let named = Vec::from_iter(named.map(|it| format!("{} ({:.0}%)", it.name, 100.0 * it.share)));
    if !named.is_empty() {
        output::note(&format!(
            "the quota went to {} (cpu with throttled=\"true\" has the stacks, and --throttling the figures)",
            named.join(", ")
        ));
    }
}

pub(super) fn write_table(
    found: &Throttling,
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    if found.workloads.is_empty() {
        return screen.write_prose(out, "no CPU limit or pressure is known of what is selected");
    }
    for finding in &found.findings {
        screen.write_styled(out, style::WARNING, finding)?;
    }
    if found.findings.is_empty() {
        screen.write_prose(out, "nothing was kept from the CPU for long")?;
    }
    let shared = ["THROTTLED", "OF PERIODS", "PRESSURE"].map(Column::right).into_iter();
    let mut table;
    if found.containers.is_empty() {
        table = Table::new(shared.chain([Column::left("WORKLOAD").shorten(Shorten::Middle, 24)]));
        for workload in &found.workloads {
            let names = ["namespace", "workload", "container", "unit"];
            let names = names.iter().filter_map(|&name| workload.labels.get(name).cloned());
            table.row(
                [figures(workload.contention), vec![Vec::from_iter(names).join("/")]].concat(),
            );
        }
    } else {
        table = Table::new(shared.chain([
            Column::right("LIMIT"),
            Column::right("ENOUGH (ESTIMATE)"),
            Column::left("CONTAINER").shorten(Shorten::Middle, 32).or_below(),
        ]));
        for container in &found.containers {
            let cores =
                |cores: Option<f64>| cores.map_or(UNKNOWN.into(), |cores| format!("{cores} cores"));
            let rest = vec![
                cores(container.limit_cores),
                cores(container.enough_cores),
                container.name.clone(),
            ];
            table.row([figures(container.contention), rest].concat());
        }
    }
    writeln!(out)?;
    table.write(screen, out)?;
    write_shares(
        Column::left("USED THE QUOTA").shorten(Shorten::Function, 24),
        &found.functions,
        screen,
        out,
    )?;
    write_shares(
        Column::left("HELD THE CPU").shorten(Shorten::Middle, 24),
        &found.neighbours,
        screen,
        out,
    )
}

fn figures(contention: Option<CpuContention>) -> Vec<String> {
    let CpuContention { throttled_seconds, throttled_share, pressure } =
        contention.unwrap_or_default();
    let time = throttled_seconds.map_or(UNKNOWN.into(), |seconds| format!("{seconds:.2}s"));
    vec![time, percent(throttled_share), percent(pressure)]
}

fn write_shares(
    names: Column,
    shares: &[TimeShare],
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    if shares.is_empty() {
        return Ok(());
    }
    let mut table =
        Table::new([Column::right("TIME"), Column::right("SHARE").style(style::FIGURE), names]);
    for TimeShare { name, seconds, share } in shares {
        let name = if name.is_empty() { "(nothing for long)" } else { name };
        table.row([format!("{seconds:.2}s"), percent(Some(*share)), name.into()]);
    }
    writeln!(out)?;
    table.write(screen, out)
}
