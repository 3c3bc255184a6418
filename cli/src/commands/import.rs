//! `pilotlight import`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use pilotlight_client::cluster::Role;
use pilotlight_client::connection::{Collector, Connection};
use pilotlight_client::import::Import;
use pilotlight_profile::Labels;
use pilotlight_profile::text::printable;
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use tonic::Code;

use crate::flags::client::UserFlags;
use crate::flags::cluster::program;
use crate::input::{InputFlags, name_of};
use crate::{output, runtime};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// pprof, JFR, .cpuprofile, speedscope, or folded, perf, bcc or bpftrace stacks, gzipped or not; - is stdin
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A label to find the profiles by, like workload=web; may be repeated
    #[arg(long, env = "PILOTLIGHT_LABEL", value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// When they ended: a duration ago, RFC 3339, Unix seconds, or `file` for each file's own time
    /// [default: now]
    #[arg(long, env = "PILOTLIGHT_AT", value_name = "TIME", value_parser = at)]
    at: Option<At>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    client: UserFlags,
}

#[derive(Clone, Copy, Debug)]
enum At {
    File,
    Time(Timestamp),
}

fn at(text: &str) -> Result<At> {
    if text.trim().eq_ignore_ascii_case("file") {
        return Ok(At::File);
    }
    Ok(At::Time(TimeRange::parse(text, text, Timestamp::now())?.to))
}

fn label(text: &str) -> Result<(String, String)> {
    match text.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, value))
            if pilotlight_profile::labels::is_label_name(name) && !value.is_empty() =>
        {
            Ok((name.into(), value.into()))
        }
        _ => bail!("write it like workload=web, with only ASCII letters, digits and _ in the name"),
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    runtime::on_this_thread(async {
        let collector = args.client.collector(Role::Push).await?;
        let mut client = IngestServiceClient::new(collector.connect().await?);
        let mut failed = 0;
        for path in &args.files {
            match import(&args, path, &collector, &mut client).await? {
                Ok(report) => output::to_stdout(|out| out.write_all(report.as_bytes()))
                    .or_else(output::ignore_closed_pipe)?,
                Err(error) if args.files.len() == 1 => return Err(error),
                Err(error) => {
                    tracing::error!("{}", printable(&error.to_string()));
                    failed += 1;
                }
            }
        }
        if failed > 0 {
            bail!("{failed} of {} files were not imported; the others were", args.files.len());
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Stores one file. The inner error is this file's alone, and the outer one would meet every file.
async fn import(
    args: &Args,
    path: &Path,
    collector: &Collector,
    client: &mut IngestServiceClient<Connection>,
) -> Result<Result<String>> {
    let name = name_of(path);
    let import = match prepare(args, path) {
        Ok(import) => import,
        Err(error) => return Ok(Err(error)),
    };
    let ack = match client.push(import.batch.clone()).await {
        Ok(ack) => ack.into_inner(),
        Err(status) if status.code() == Code::InvalidArgument => {
            let hint =
                if args.at.is_some() { "; with no --at, it is stored as of now" } else { "" };
            return Ok(Err(anyhow!("the collector refused {name}: {}{hint}", status.message())));
        }
        Err(status) => bail!(collector.explain(&status)),
    };
    let (name, types) = (printable(&name), import.types.join(", "));
    let query = format!("{} query '{}'", program(), import.selector.replace('\'', r"'\''"));
    let query = printable(&query);
    // A slice is found by its middle.
    let (from, to) = (import.start.as_second() - 60, import.end.as_second() + 60);
    let range = match (args.at, ack.outcome()) {
        (None, Outcome::Duplicate) => " --from 30d".into(),
        (None, _) => String::new(),
        (Some(_), _) => format!(" --from {from} --to {to}"),
    };
    Ok(Ok(match ack.outcome() {
        Outcome::Duplicate => format!(
            "{name}: imported before, and not counted again (another --label or --at stores it \
             anew)\n  {query}{range}\n"
        ),
        _ => format!("{name}: stored {types} at {:.0}\n  {query}{range}\n", import.end),
    }))
}

fn prepare(args: &Args, path: &Path) -> Result<Import> {
    let (contents, name) = (args.input.read(path)?, name_of(path));
    let own = contents.block.slices[contents.main_slice].end;
    let end = match args.at {
        None => None,
        Some(At::Time(time)) => Some(time),
        Some(At::File) if own != Timestamp::UNIX_EPOCH => Some(own),
        Some(At::File) => bail!("{name} does not say when it was taken (pass a time as --at)"),
    };
    let labels: Labels = args.label.iter().cloned().collect();
    Import::new(contents, labels, end).map_err(|error| anyhow!("cannot import {name}: {error}"))
}
