//! `pilotlight store`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use pilotlight_collector::Verification;
use pilotlight_profile::text::printable;

use crate::output::{self, ListFormat};
use crate::runtime;
use crate::store_flags::StoreFlags;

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
}

pub(crate) fn run(Args::Verify { format, store }: Args) -> Result<ExitCode> {
    let (data_dir, backends) = store.resolve()?;
    let verify = async { Ok(pilotlight_collector::verify(&data_dir, &backends).await?) };
    let report = runtime::on_all_cpus(verify)?;
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&report, out),
        ListFormat::Table => write_table(&report, out),
    })?;
    if let count @ 1.. = report.problems.len() {
        bail!(
            "problems in the store: {count} (restore those objects from a backup; \
             until then, queries name them and serve the rest)"
        );
    }
    output::note("the store is whole");
    Ok(ExitCode::SUCCESS)
}

fn write_table(report: &Verification, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = vec![["TIER", "SIZE", "SAMPLES", "BYTES A SAMPLE"].map(String::from).to_vec()];
    for tier in &report.tiers {
        let (samples, each) = match tier.samples {
            0 => ("-".to_owned(), "-".to_owned()),
            samples => (samples.to_string(), format!("{:.2}", tier.bytes as f64 / samples as f64)),
        };
        rows.push(vec![tier.name.to_owned(), ByteSize(tier.bytes).to_string(), samples, each]);
    }
    output::write_table(&rows, 1..4, out)?;
    report.problems.iter().try_for_each(|problem| writeln!(out, "{}", printable(problem)))
}
