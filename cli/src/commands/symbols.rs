//! `pilotlight symbols`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use pilotlight_client::cluster::Role;
use pilotlight_client::symbols::{self, Outcome, Uploader};
use pilotlight_profile::text::percent;
use pilotlight_proto::v1::symbol_service_client::SymbolServiceClient;
use pilotlight_proto::v1::{DebugFile, ListMissingSymbolsRequest, MissingSymbols};
use pilotlight_report::terminal::{Column, Screen, Shorten, Table, style};

use crate::flags::client::UserFlags;
use crate::flags::selection::{Selection, SelectionFlags};
use crate::output::{self, ListFormat, TERMINAL_ROWS};
use crate::runtime;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Give the collector debug files, which name the frames of stripped programs, past and future
    Upload(UploadArgs),
    /// List the files whose frames have no names, the costliest first
    Missing(MissingArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct UploadArgs {
    /// Debug files, unstripped programs and libraries, or directories to search for them
    #[arg(required = true, value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// Send them even if the collector has files of their builds, as after a wrong upload
    #[arg(long, env = "PILOTLIGHT_SYMBOLS_REPLACE", value_parser = clap::builder::BoolishValueParser::new())]
    replace: bool,
    #[command(flatten)]
    client: UserFlags,
}

#[derive(Debug, clap::Args)]
pub(crate) struct MissingArgs {
    #[command(flatten)]
    selection: SelectionFlags,
    /// The number of files [default: 20 in a terminal's table, else all]
    #[arg(long, env = "PILOTLIGHT_SYMBOLS_LIMIT", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// How to print the list
    #[arg(long, env = "PILOTLIGHT_SYMBOLS_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Upload(args) => runtime::on_this_thread(upload(args))?,
        Args::Missing(args) => list_missing(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn upload(args: UploadArgs) -> Result<()> {
    let files = symbols::find(&args.paths)?;
    ensure!(
        !files.is_empty(),
        "there is no program, library or debug file there (name the directory that the build wrote)"
    );
    let mut uploader =
        Uploader::connect(args.client.collector(Role::Symbols).await?, args.replace).await?;
    let screen = output::stderr_screen();
    let mut refused = 0;
    for file in &files {
        let path = file.path.display();
        let outcome =
            uploader.offer(file).await.with_context(|| format!("cannot upload {path}"))?;
        refused += usize::from(matches!(outcome, Outcome::Refused(_)));
        let (style, label, text) = match outcome {
            Outcome::Stored(stored) => (style::GOOD, "stored  ", describe(&stored)),
            Outcome::Known(stored) => (style::FAINT, "known   ", describe(&stored)),
            Outcome::Refused(cause) => (style::BAD, "refused ", cause),
        };
        _ = screen.write_labelled(&mut io::stderr(), style, label, &format!("{path}: {text}"));
    }
    ensure!(refused == 0, "files refused: {refused} of {} (each is named above)", files.len());
    Ok(())
}

fn describe(DebugFile { build_id, has_lines }: &DebugFile) -> String {
    format!("{build_id}, with {}", if *has_lines { "lines" } else { "names but no lines" })
}

fn list_missing(args: MissingArgs) -> Result<()> {
    let Selection { query, from, to, .. } = args.selection.check(&args.client)?;
    let request = ListMissingSymbolsRequest { query, from, to };
    let mut missing = runtime::on_this_thread(async {
        let collector = args.client.collector(Role::Read).await?;
        let mut client = SymbolServiceClient::new(collector.connect().await?)
            .max_decoding_message_size(pilotlight_proto::MAX_REQUEST_BYTES);
        let answer = client.list_missing_symbols(request).await;
        Ok(answer.map_err(|status| anyhow!(collector.explain(&status)))?.into_inner())
    })?;
    missing.warnings.iter().for_each(|warning| output::note(warning));
    if missing.files.is_empty() && missing.total > 0.0 {
        output::note("no program or library lacks names there");
    }
    let screen = output::stdout_screen();
    let is_read_here = matches!(args.format, ListFormat::Table) && screen.width.is_some();
    let limit = args.limit.or(is_read_here.then_some(TERMINAL_ROWS)).unwrap_or(u32::MAX);
    let left_out = missing.files.split_off(missing.files.len().min(limit as usize)).len();
    output::to_stdout(|out| match args.format {
        ListFormat::Json => output::write_json_line(&missing, out),
        ListFormat::Table if missing.files.is_empty() => Ok(()),
        ListFormat::Table => write_table(&missing, screen, out),
    })?;
    if left_out > 0 {
        output::note(&format!("cheaper files that are left out: {left_out} (raise --limit)"));
    }
    Ok(())
}

/// A build ID is there to be copied, so it is never shortened.
fn write_table(missing: &MissingSymbols, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new([
        Column::right("SELF").style(style::FIGURE),
        Column::right("TOTAL"),
        Column::left("FILE").shorten(Shorten::Middle, 20),
        Column::left("BUILD ID"),
        Column::left("WORKLOADS").style(style::FAINT).wrap(24).or_below(),
    ]);
    for file in &missing.files {
        let share = |value: f64| percent(Some(value / missing.total));
        let build_id = match (&*file.build_id, file.has_debug_file) {
            ("", _) => "none (link it with -Wl,--build-id)".to_owned(),
            (build_id, true) => format!("{build_id}*"),
            (build_id, false) => build_id.to_owned(),
        };
        let workloads = Some(file.workloads.join(", ")).filter(|names| !names.is_empty());
        table.row([
            share(file.self_value),
            share(file.total_value),
            file.name.clone(),
            build_id,
            workloads.unwrap_or_else(|| "-".into()),
        ]);
    }
    table.write(screen, out)?;
    if missing.files.iter().any(|file| file.has_debug_file) {
        let text = "a debug file is stored, but it does not name these frames";
        screen.write_labelled(out, style::WARNING, "* ", text)?;
    }
    Ok(())
}
