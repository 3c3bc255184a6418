//! `pilotlight diff`.

mod markdown;
mod operand;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use pilotlight_report::diff::{self, Judgement, Side, Standard, Verdict};
use pilotlight_report::{Page, write_difference};

use self::operand::{Loader, Operand};
use crate::flags::client::UserFlags;
use crate::input::InputFlags;
use crate::output::{self, Destination};
use crate::runtime;

const REGRESSION: u8 = 3;
const TOO_LITTLE_DATA: u8 = 4;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes: 0 passed, 1 an error, 2 a mistake in the flags; and with \
                        --fail-over, 3 a regression, 4 too little data.")]
pub(crate) struct Args {
    /// A profile file, a directory with one for each run, a query like 'cpu{image="web:1"}', or a
    /// capture's ID
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    base: String,
    /// What to compare with it, written like BASE
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    new: String,
    /// Fail if a function's share grows by more than this many points, like 5%
    #[arg(long, env = "PILOTLIGHT_FAIL_OVER", value_name = "POINTS", value_parser = points)]
    fail_over: Option<f64>,
    /// The start of a query: a duration ago, now, RFC 3339 or Unix seconds
    #[arg(long, env = "PILOTLIGHT_FROM", value_name = "TIME", default_value = "15m")]
    from: String,
    /// Its end, written like --from
    #[arg(long, env = "PILOTLIGHT_TO", value_name = "TIME", default_value = "now")]
    to: String,
    /// Another start for BASE [default: --from]
    #[arg(long, env = "PILOTLIGHT_BASE_FROM", value_name = "TIME")]
    base_from: Option<String>,
    /// Another end for BASE [default: --from if --base-from is given, else --to]
    #[arg(long, env = "PILOTLIGHT_BASE_TO", value_name = "TIME")]
    base_to: Option<String>,
    #[command(flatten)]
    input: InputFlags,
    /// svg and html are differential flame graphs [default: by the extension of -o, else table]
    #[arg(long, env = "PILOTLIGHT_DIFF_FORMAT", ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, env = "PILOTLIGHT_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    client: UserFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(alias = "txt")]
    Table,
    #[value(alias = "md")]
    Markdown,
    Json,
    Svg,
    #[value(alias = "htm")]
    Html,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let destination = Destination::check(args.output.clone())?;
    let format = args.format.map_or_else(|| format_of(destination.path.as_deref()), Ok)?;
    let (operands, [base, new]) = runtime::on_this_thread(load(&args))?;
    // Files are taken to be of the same work, and a cluster's pods of whatever traffic came.
    let traffic_varies = !operands.iter().any(|operand| matches!(operand, Operand::Files(_)));
    let judged = diff::judge(&base, &new, &Standard::asked(args.fail_over, traffic_varies));

    let written = destination.write_with(|out| match format {
        Format::Table => diff::text::write(&judged, destination.screen(), out),
        Format::Markdown => markdown::write(&judged, out),
        Format::Json => output::write_json_line(&judged, out),
        Format::Svg | Format::Html => draw([&base, &new], &judged, format, out),
    });
    written.or_else(output::ignore_closed_pipe)?;
    if destination.path.is_some() || matches!(format, Format::Svg | Format::Html) {
        output::note(&diff::describe(&judged));
    }
    Ok(match args.fail_over.and(Verdict::of(&judged)) {
        Some(Verdict::Regression) => REGRESSION.into(),
        Some(Verdict::TooLittleData) => TOO_LITTLE_DATA.into(),
        _ => ExitCode::SUCCESS,
    })
}

async fn load(args: &Args) -> Result<([Operand; 2], [Side; 2])> {
    let Args { from, to, base_from, base_to, .. } = args;
    let base_to = base_to.as_ref().unwrap_or(if base_from.is_some() { from } else { to });
    let base = Operand::parse(&args.base, base_from.as_ref().unwrap_or(from), base_to)?;
    let new = Operand::parse(&args.new, from, to)?;
    ensure!(
        base != new || !matches!(new, Operand::Query(_)),
        "BASE and NEW are the same query over the same time (pass --base-from)"
    );
    let mut loader = Loader { input: &args.input, client: &args.client, remote: None };
    let sides = [loader.load(&base).await?, loader.load(&new).await?];
    let [one, other] = sides.each_ref().map(|side| side.profile_type().name.as_str());
    ensure!(
        one == other || [one, other].contains(&"samples"),
        "BASE is {one} and NEW is {other} (compare one type; --sample-type chooses it in a file)"
    );
    Ok(([base, new], sides))
}

fn draw(
    sides: [&Side; 2],
    judged: &Judgement,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [base, new] = sides.map(Side::to_profile);
    let title = diff::describe(judged);
    let page =
        Page { title: Some(&title), notes: &judged.notes, ..*pilotlight_collector::REPORT_PAGE };
    let format = match format {
        Format::Html => pilotlight_report::Format::Html,
        _ => pilotlight_report::Format::Svg,
    };
    write_difference(&base, &new, format, &page, out)
}

fn format_of(path: Option<&Path>) -> Result<Format> {
    let Some(extension) = path.and_then(Path::extension) else { return Ok(Format::Table) };
    let format = Format::from_str(&extension.to_string_lossy(), true).ok();
    format.with_context(|| format!("the extension {extension:?} names no format (pass --format)"))
}

/// Reads `5%` or `5`.
fn points(text: &str) -> Result<f64, String> {
    let points = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let points = points.filter(|points| (0.0..100.0).contains(points));
    points.ok_or_else(|| "write points of share from 0 up to 100, like 5%".into())
}
