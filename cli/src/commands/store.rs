//! `pilotlight store`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use pilotlight_collector::{Orphans, Verification};
use pilotlight_report::terminal::{Column, Screen, Table, style};

use crate::flags::store::StoreFlags;
use crate::output::{self, ListFormat};
use crate::runtime;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Read everything in a store, check it, and print its size. It changes nothing, and may run
    /// beside collectors
    Verify {
        /// How to print the result
        #[arg(long, env = "PILOTLIGHT_STORE_FORMAT", default_value = "table", ignore_case = true)]
        format: ListFormat,
        #[command(flatten)]
        store: StoreFlags,
    },
    /// Delete the objects that the catalog does not list, and that collectors keep because no
    /// crash explains them. A newer copy of the catalog cannot find them afterwards
    DeleteOrphans {
        #[command(flatten)]
        store: StoreFlags,
    },
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Verify { format, store } => verify(format, store),
        Args::DeleteOrphans { store } => delete_orphans(store),
    }
}

fn delete_orphans(store: StoreFlags) -> Result<ExitCode> {
    let (data_dir, backends) = store.resolve()?;
    let delete = async { Ok(pilotlight_collector::delete_orphans(&data_dir, &backends).await?) };
    let (deleted, left) = runtime::on_all_cpus(delete)?;
    output::note(&format!("deleted {}", describe(deleted)));
    if left.objects > 0 {
        output::note(&format!(
            "left {}, which a running collector may be about to list \
             (run this again once a collector has run for an hour)",
            describe(left)
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(orphans: Orphans) -> String {
    let noun = if orphans.objects == 1 { "orphan" } else { "orphans" };
    format!("{} {noun} of {}", orphans.objects, ByteSize(orphans.bytes))
}

fn verify(format: ListFormat, store: StoreFlags) -> Result<ExitCode> {
    let (data_dir, backends) = store.resolve()?;
    let verify = async { Ok(pilotlight_collector::verify(&data_dir, &backends).await?) };
    let report = runtime::on_all_cpus(verify)?;
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&report, out),
        ListFormat::Table => write_table(&report, output::stdout_screen(), out),
    })
    .or_else(output::ignore_closed_pipe)?;
    if report.orphans.objects > 0 {
        output::note(&format!(
            "the store has {}: objects that the catalog does not list (if it is an older copy, \
             put back the newest, or run `pilotlight store delete-orphans`)",
            describe(report.orphans)
        ));
    }
    if let count @ 1.. = report.problems.len() {
        bail!(
            "problems in the store: {count} (restore those objects from a backup; \
             until then, queries name them and serve the rest)"
        );
    }
    output::note(match report.orphans.objects {
        0 => "the store is whole",
        _ => "all that the catalog lists is whole",
    });
    Ok(ExitCode::SUCCESS)
}

fn write_table(report: &Verification, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let figures = ["SIZE", "SAMPLES", "BYTES A SAMPLE"].map(Column::right);
    let mut table = Table::new([Column::left("TIER")].into_iter().chain(figures));
    for tier in &report.tiers {
        let (samples, each) = match tier.samples {
            0 => ("-".to_owned(), "-".to_owned()),
            samples => (samples.to_string(), format!("{:.2}", tier.bytes as f64 / samples as f64)),
        };
        table.row([tier.name.to_owned(), ByteSize(tier.bytes).to_string(), samples, each]);
    }
    table.write(screen, out)?;
    report.problems.iter().try_for_each(|problem| screen.write_styled(out, style::BAD, problem))
}
