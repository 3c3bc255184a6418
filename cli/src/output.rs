//! Where results go: stdout, or the file that `-o` names.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use pilotlight_profile::Profile;
use pilotlight_profile::text::{printable, write_json};
use pilotlight_report::{Format, Page, goroutines};

/// For commands that give a profile.
#[derive(Debug, clap::Args)]
pub(crate) struct OutputFlags {
    /// top, folded, perf, json, pprof, svg, html, pdf or pgo [default: by the extension of -o, else top]
    #[arg(long, env = "PILOTLIGHT_FORMAT")]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, env = "PILOTLIGHT_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

/// For commands that give a list or a report.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum ListFormat {
    Table,
    Json,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) format: Format,
    pub(crate) to: Destination,
}

#[derive(Debug)]
pub(crate) struct Destination {
    /// `None` for stdout.
    pub(crate) path: Option<PathBuf>,
}

impl OutputFlags {
    /// Finds what is wrong with the flags before the work is done. No file is touched yet.
    pub(crate) fn check(self) -> Result<Output> {
        let output = self.choose()?;
        if matches!(output.format, Format::Pprof | Format::Pdf | Format::Pgo)
            && output.to.path.is_none()
            && io::stdout().is_terminal()
        {
            let name = output.format.name();
            bail!("{name} is binary and stdout is a terminal (pass -o FILE, or pipe it)");
        }
        Ok(output)
    }

    /// The same for a caller that takes only some formats, all of them text.
    pub(crate) fn choose(self) -> Result<Output> {
        let to = Destination::check(self.output)?;
        let format = match (self.format, &to.path) {
            (Some(format), _) => format,
            (None, Some(path)) if path.extension().is_some() => Format::of_path(path)
                .with_context(|| {
                    format!("the extension of {} names no format (pass --format)", path.display())
                })?,
            (None, _) => Format::default(),
        };
        Ok(Output { format, to })
    }
}

impl Output {
    /// Writes the profile. Only an HTML report holds the notes.
    pub(crate) fn write(&self, profile: &Profile, notes: &[String]) -> Result<()> {
        goroutines::missing_note(profile, notes).into_iter().for_each(note);
        let page = Page { notes, ..*pilotlight_collector::REPORT_PAGE };
        if self.format != Format::Pgo {
            return self
                .to
                .write_with(|out| pilotlight_report::write(profile, self.format, &page, out));
        }
        // This format can refuse a profile, and that must not cost the user the file that was there.
        let mut bytes = Vec::new();
        pilotlight_report::write(profile, self.format, &page, &mut bytes)?;
        self.to.write_with(|out| out.write_all(&bytes))
    }
}

impl Destination {
    pub(crate) fn check(path: Option<PathBuf>) -> Result<Self> {
        let path = path.filter(|path| path.as_os_str() != "-");
        if let Some(path) = &path {
            let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
            if path.is_dir() {
                bail!("{} is a directory (pass a file's name as -o)", path.display());
            } else if let Some(parent) = parent.filter(|parent| !parent.is_dir()) {
                bail!("there is no directory {} (create it, or change -o)", parent.display());
            }
        }
        Ok(Self { path })
    }

    pub(crate) fn write_with(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let Some(path) = &self.path else { return to_stdout(write) };
        File::create(path)
            .and_then(|mut file| write(&mut file))
            .map_err(|error| anyhow!("cannot write {}: {error} (change -o)", path.display()))
    }
}

/// The reader of stdout has closed it, as `head` does. That ends the command without a word.
#[derive(Debug)]
pub(crate) struct ClosedPipe;

impl std::fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout was closed")
    }
}

/// The one way to stdout.
pub(crate) fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow!(ClosedPipe),
        _ => anyhow!("cannot write the result: {error}"),
    })
}

pub(crate) fn write_json_line(
    value: &impl serde::Serialize,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_json(&mut *out, value).and_then(|()| writeln!(out))
}

/// Rows of equal length, in columns. Those in `numbers` are aligned to the right.
pub(crate) fn write_table(
    rows: &[Vec<String>],
    numbers: Range<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let width =
        |column: usize| rows.iter().map(|row| printable(&row[column]).chars().count()).max();
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let cell = printable(cell);
            if numbers.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Tells the user something beside the result, on stderr.
pub(crate) fn note(message: &str) {
    _ = writeln!(io::stderr(), "note: {}", printable(message));
}
