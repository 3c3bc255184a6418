//! Rewrites the agent's tables of where the runtimes' fields are.

mod php;
mod python;
mod ruby;

use anyhow::Result;
use xshell::Shell;

use crate::install;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Language {
    Php,
    Python,
    Ruby,
}

pub(crate) fn write(sh: &Shell, language: Language) -> Result<()> {
    install::packages(sh, &[install::BUILD, install::DOWNLOADS])?;
    match language {
        Language::Php => php::write(sh),
        Language::Python => python::write(sh),
        Language::Ruby => ruby::write(sh),
    }
}

/// Writes the table of a runtime that has a row for each major and minor version.
fn write_table(sh: &Shell, runtime: &str, source: &str, rows: &str) -> Result<()> {
    let text = format!(
        "//! Made from {source} by `cargo xtask layouts {runtime}`.\n\nuse super::Layout;\n\n\
         /// By major and minor version.\n#[rustfmt::skip]\n\
         pub(super) const LAYOUTS: &[([u8; 2], Layout)] = &[\n{rows}];\n"
    );
    Ok(sh.write_file(format!("agent/src/runtimes/{runtime}/layouts.rs"), text)?)
}
