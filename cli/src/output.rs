//! Where results go: stdout, or the file that `-o` names.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result, anyhow, bail};
use clap_complete::{ArgValueCandidates, CompletionCandidate};
use pilotlight_profile::text::write_json;
use pilotlight_profile::{FrameRow, Profile};
use pilotlight_report::ownership::own_code;
use pilotlight_report::terminal::{Screen, style};
use pilotlight_report::{Format, Page, goroutines, write_top};
use strum::VariantNames;
use terminal_size::{Height, Width};

/// For a terminal that does not say its size, such as a serial console.
const UNKNOWN_WIDTH: usize = 80;
/// The rows of a ranking that a terminal gets with no `--limit`.
pub(crate) const TERMINAL_ROWS: u32 = 20;

/// For commands that give a profile.
#[derive(Debug, clap::Args)]
pub(crate) struct OutputFlags {
    /// top, folded, perf, json, pprof, svg, html, pdf or pgo [default: by the extension of -o, else top]
    #[arg(long, env = "PILOTLIGHT_FORMAT", add = ArgValueCandidates::new(format_names))]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, env = "PILOTLIGHT_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

fn format_names() -> Vec<CompletionCandidate> {
    Format::VARIANTS.iter().map(CompletionCandidate::new).collect()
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
    /// What `--limit` says.
    limit: Option<u32>,
    /// Whether stacks keep only the application's functions.
    pub(crate) is_own_code: bool,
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
        Ok(Output { format, to, limit: None, is_own_code: false })
    }
}

impl Output {
    /// Takes a `--limit` on the rows of `top`.
    pub(crate) fn limited_to(self, limit: Option<u32>) -> Result<Self> {
        if limit.is_some() && self.format != Format::Top {
            let name = self.format.name();
            bail!("--limit chooses rows of top, and {name} holds every stack (leave one out)");
        }
        Ok(Self { limit, ..self })
    }

    pub(crate) fn of_own_code(self, is_own_code: bool) -> Result<Self> {
        if is_own_code && self.format == Format::Pgo {
            bail!("pgo needs the frames that --own takes out (leave out --own)");
        }
        Ok(Self { is_own_code, ..self })
    }

    /// How many rows a ranking is to have. `None` is all.
    pub(crate) fn rows(&self) -> Option<u32> {
        self.limit.or(self.is_table_on_terminal().then_some(TERMINAL_ROWS))
    }

    pub(crate) fn is_table_on_terminal(&self) -> bool {
        self.format == Format::Top && self.to.screen().width.is_some()
    }

    /// Writes the profile. Only an HTML report holds the notes.
    pub(crate) fn write(&self, profile: &Profile, notes: &[String]) -> Result<()> {
        goroutines::missing_note(profile, notes).into_iter().for_each(note);
        let has_place = |row: &FrameRow| row.module != 0 || row.file != 0;
        if self.is_own_code && profile.total() > 0 && !profile.stacks().frames.iter().any(has_place)
        {
            note(
                "this profile has only names, so most libraries and the kernel pass for own code (use pprof)",
            );
        }
        let own = self.is_own_code.then(|| own_code(profile));
        let profile = own.as_ref().unwrap_or(profile);
        if self.format == Format::Top {
            let rows = self.rows().map(|rows| rows as usize);
            return self.to.write_with(|out| write_top(profile, self.to.screen(), rows, out));
        }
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

    /// What it can show. A file takes everything, with no colour.
    pub(crate) fn screen(&self) -> Screen {
        if self.path.is_some() { Screen::PLAIN } else { stdout_screen() }
    }

    pub(crate) fn write_with(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let Some(path) = &self.path else { return to_stdout(write) };
        File::create(path)
            .map(BufWriter::new)
            .and_then(|mut file| write(&mut file).and_then(|()| file.flush()))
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

pub(crate) fn stdout_screen() -> Screen {
    let stdout = io::stdout();
    let size = terminal_size::terminal_size_of(&stdout);
    screen(stdout.is_terminal(), size, AutoStream::choice(&stdout))
}

pub(crate) fn stderr_screen() -> Screen {
    let stderr = io::stderr();
    let size = terminal_size::terminal_size_of(&stderr);
    screen(stderr.is_terminal(), size, AutoStream::choice(&stderr))
}

/// anstream's choice follows `NO_COLOR`, `CLICOLOR_FORCE` and `TERM`.
fn screen(is_terminal: bool, size: Option<(Width, Height)>, colour: ColorChoice) -> Screen {
    let width = size.map_or(UNKNOWN_WIDTH, |(Width(columns), _)| columns.into());
    Screen {
        width: is_terminal.then_some(width),
        colour: colour != ColorChoice::Never,
        is_assistant: false,
    }
}

/// For a command whose work or exit code does not depend on whether anyone reads its report.
pub(crate) fn ignore_closed_pipe(error: anyhow::Error) -> Result<()> {
    error.downcast::<ClosedPipe>().map(drop)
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

/// Tells the user something beside the result, on stderr.
pub(crate) fn note(message: &str) {
    _ = stderr_screen().write_labelled(&mut io::stderr(), style::WARNING, "note: ", message);
}

/// Tells the user how the work goes, on stderr.
pub(crate) fn say(message: &str) {
    _ = stderr_screen().write_labelled(&mut io::stderr(), style::PLAIN, "", message);
}
