//! The files and reports that a profile can be written as.

mod folded;
mod html;
mod json;
mod pdf;
mod pgo;
mod pprof;
mod svg;
#[cfg(test)]
mod tests;
mod top;
mod totals;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::str::FromStr;

use pilotlight_profile::{Block, Profile};
use strum::{IntoStaticStr, VariantArray};

pub use self::json::StacksFile;
pub use self::pprof::pprof_message;
pub(crate) use self::top::quantity;
pub use self::top::write_top;
pub use self::totals::LabelTotals;
use crate::terminal::Screen;
use crate::timeline::TimelineView;

/// What a profile can be written as.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    /// A table of functions.
    #[default]
    Top,
    /// A line for each stack.
    Folded,
    /// Folded stacks as bcc writes them, with `-` between user and kernel frames.
    Perf,
    Json,
    /// Gzipped protobuf, for `go tool pprof`.
    Pprof,
    /// A flame graph.
    Svg,
    /// The web page's flame graph, in one file.
    Html,
    /// A call graph.
    Pdf,
    /// pprof with only Go's frames, for `go build -pgo`.
    Pgo,
}

/// What goes around a flame graph. The collector's `REPORT_PAGE` has the script and the style.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page<'a> {
    /// In place of one that says what was measured, and when.
    pub title: Option<&'a str>,
    /// What the reader of an HTML report should know about the profile.
    pub notes: &'a [String],
    /// Gives an HTML report a heat map and a lane for each thread.
    pub timeline: Option<&'a TimelineView>,
    /// The code that draws an HTML report.
    pub script: &'a str,
    pub style: &'a str,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a format (choose {names})", names = <Format as strum::VariantNames>::VARIANTS.join(", "))]
pub struct UnknownFormat(String);

impl Format {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it shows the labels of samples.
    pub fn has_sample_labels(self) -> bool {
        self == Self::Pprof
    }

    /// The extension to give a file.
    pub fn extension(self) -> &'static str {
        if self == Self::Top { "txt" } else { self.name() }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Top | Self::Folded | Self::Perf => "text/plain; charset=utf-8",
            Self::Json => "application/json",
            Self::Pprof | Self::Pgo => "application/octet-stream",
            Self::Pdf => "application/pdf",
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
        }
    }

    /// The format that a file's extension stands for.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        if name.ends_with(".pb.gz") || name.ends_with(".pprof.gz") {
            return Some(Self::Pprof);
        }
        match name.rsplit_once('.')?.1 {
            "txt" => Some(Self::Top),
            "collapsed" => Some(Self::Folded),
            "htm" => Some(Self::Html),
            "prof" | "pb" => Some(Self::Pprof),
            extension => extension.parse().ok(),
        }
    }
}

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(text: &str) -> Result<Self, UnknownFormat> {
        let is_named = |format: &Self| format.name().eq_ignore_ascii_case(text.trim());
        Self::VARIANTS.iter().copied().find(is_named).ok_or_else(|| UnknownFormat(text.to_owned()))
    }
}

/// Writes a profile. The writer need not be buffered.
pub fn write(
    profile: &Profile,
    format: Format,
    page: &Page<'_>,
    mut writer: impl Write,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, &mut writer as &mut dyn Write);
    match format {
        Format::Top => write_top(profile, Screen::PLAIN, None, &mut out),
        Format::Folded => folded::write(profile, &mut out),
        Format::Json => json::write(profile, &mut out),
        Format::Pprof => pprof::write(profile, &mut out),
        Format::Svg => svg::write(profile, page.title, &mut out),
        Format::Pdf => pdf::write(profile, page.title, &mut out),
        Format::Perf => folded::write_delimited(profile, &mut out),
        Format::Html => html::write(profile, None, page, &mut out),
        Format::Pgo => pgo::write(profile, &mut out),
    }?;
    out.flush()
}

/// Writes a flame graph of `profile` that is coloured by how each share differs from the base's: as
/// HTML, or for any other format as SVG.
pub fn write_difference(
    base: &Profile,
    profile: &Profile,
    format: Format,
    page: &Page<'_>,
    mut writer: impl Write,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, &mut writer as &mut dyn Write);
    let both = format!("Shares of {}; against a base of {}", top::title(profile), top::title(base));
    let page = &Page { title: Some(page.title.unwrap_or(&both)), ..*page };
    match format {
        Format::Html => html::write(profile, Some(base), page, &mut out),
        _ => svg::write_difference(base, profile, page.title, &mut out),
    }?;
    out.flush()
}

/// Writes gzipped pprof with a sample type for each slice. Viewers show `main_slice` first.
pub fn write_pprof(block: &Block, main_slice: usize, mut writer: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, &mut writer as &mut dyn Write);
    pprof::write_slices(block, main_slice, &mut out)?;
    out.flush()
}
