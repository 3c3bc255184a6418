//! `pilotlight convert`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_profile::read::Kind;
use pilotlight_report::{Format, write_pprof};

use crate::input::InputFlags;
use crate::output::{self, OutputFlags};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// pprof, JFR, .cpuprofile, speedscope, or folded, perf, bcc or bpftrace stacks, gzipped or not; - is stdin
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    input: InputFlags,
    /// The number of rows of top [default: 20 on a terminal, else all]
    #[arg(long, env = "PILOTLIGHT_LIMIT", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    output: OutputFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.check()?.limited_to(args.limit)?;
    let contents = args.input.read(&args.file)?;
    let names = contents.type_names();
    if output.format == Format::Pprof && (contents.kind == Kind::Pprof || names.len() > 1) {
        output.to.write_with(|out| write_pprof(&contents.block, contents.main_slice, out))?;
        return Ok(ExitCode::SUCCESS);
    }
    if names.iter().filter(|&name| name != "samples").count() > 1 {
        let (shown, names) = (&names[contents.main_slice], names.join(", "));
        output::note(&format!("this is {shown}; --sample-type chooses among {names}"));
    }
    output.write(&contents.into_profile(), &[])?;
    Ok(ExitCode::SUCCESS)
}
