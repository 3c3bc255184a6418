//! Fetches a finished capture's profiles, and writes them as files.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use pilotlight_collector::report;
use pilotlight_profile::{Block, Format, Page, Profile};
use pilotlight_proto::v1::{Capture, CaptureTarget};
use pilotlight_proto::v1::{GetCaptureOriginalRequest, GetCaptureProfileRequest};
use tempfile::NamedTempFile;

use super::names::{self, Subject, Template};
use super::remote::{Gone, PATIENCE, Remote};
use crate::output::note;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub(crate) struct FileFlags {
    /// Any of html, svg, perf, folded, pprof, json and top, with commas between them
    #[arg(
        long,
        env = "PILOTLIGHT_CAPTURE_FORMAT",
        value_name = "FORMATS",
        value_delimiter = ',',
        default_value = "html"
    )]
    format: Vec<Format>,
    /// Where to write the files; it is created if need be
    #[arg(long, env = "PILOTLIGHT_CAPTURE_OUT_DIR", value_name = "DIR", default_value = ".")]
    out_dir: PathBuf,
    /// The files' names, less the extension, from {namespace}, {pod}, {container}, {node}, {event},
    /// {timestamp} and {id} [default: {pod}_{event}_{timestamp}]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_NAME", value_name = "TEMPLATE")]
    name: Option<Template>,
    /// Also save what a JVM's profiler wrote, such as its .jfr file
    #[arg(long, env = "PILOTLIGHT_CAPTURE_ORIGINALS", value_parser = clap::builder::BoolishValueParser::new())]
    originals: bool,
}

/// A file that was written, or that could not be.
#[derive(Debug)]
pub(crate) struct Saved<'a> {
    /// `None` for a merged file.
    pub(crate) target: Option<&'a CaptureTarget>,
    pub(crate) name: String,
    pub(crate) path: Result<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
enum Content {
    Report(Format),
    Original(u32),
}

impl FileFlags {
    /// Finds out that the directory is of no use before the capture is taken, not after.
    pub(crate) fn prepare(&self) -> Result<()> {
        let made = fs::create_dir_all(&self.out_dir).and_then(|()| self.temporary());
        let directory = self.out_dir.display();
        made.map(drop).map_err(|error| {
            anyhow!("cannot write in {directory}: {} (change --out-dir)", error.kind())
        })
    }

    /// Fails as a whole only if the collector has gone.
    pub(crate) async fn save<'a>(
        &self,
        remote: &Remote,
        capture: &'a Capture,
    ) -> Result<Vec<Saved<'a>>> {
        let (subjects, contents): (Vec<_>, Vec<_>) = self.plan(capture).into_iter().unzip();
        let (names, changed) = names::assign(self.name.as_ref(), capture, &subjects);
        if changed {
            note("some files would have had the same name, so what tells them apart is added");
        }
        let (mut saved, mut fetched) = (Vec::new(), None);
        for ((subject, content), name) in subjects.iter().zip(contents).zip(names) {
            let path = match content {
                Content::Report(format) => {
                    let profile = fetch_profile(remote, capture, subject, &mut fetched).await;
                    profile.and_then(|Fetched { profile, notes, .. }| {
                        let title = report::title(capture, subject.target, &subject.event);
                        let page = Page { title: Some(&title), notes, ..report::PAGE };
                        self.write(&name, |it| {
                            pilotlight_profile::write(profile, format, &page, it)
                        })
                    })
                }
                Content::Original(original) => {
                    let target = subject.target.map_or(0, |target| target.index);
                    let id = capture.id.clone();
                    let request = GetCaptureOriginalRequest { id, target, original };
                    let bytes = fetch_original(remote, request).await;
                    bytes.and_then(|bytes| self.write(&name, |file| file.write_all(&bytes)))
                }
            };
            match path {
                Err(error) if error.is::<Gone>() => return Err(error),
                path => saved.push(Saved { target: subject.target, name, path }),
            }
        }
        Ok(saved)
    }

    /// Each target's files, and then the merged ones.
    fn plan<'a>(&self, capture: &'a Capture) -> Vec<(Subject<'a>, Content)> {
        let mut formats = self.format.clone();
        formats.sort_by_key(|format| format.name());
        formats.dedup();
        let events = capture.request.as_ref().map_or(&[][..], |request| &request.events);
        let mut files = Vec::new();
        for target in capture.targets.iter().map(Some).chain([None]) {
            let covered = target.map_or(&*capture.targets, std::slice::from_ref);
            let sampled = |event: &&String| covered.iter().any(|it| report::has_profile(it, event));
            let events: Vec<_> = events.iter().filter(sampled).map(String::as_str).collect();
            for &event in &events {
                files.extend(formats.iter().map(|&format| {
                    let subject =
                        Subject { target, event: event.into(), extension: format.extension() };
                    (subject, Content::Report(format))
                }));
            }
            let originals =
                target.filter(|_| self.originals).into_iter().flat_map(|it| &it.originals);
            files.extend(originals.zip(0..).map(|(original, index)| {
                let subject =
                    Subject { target, event: events.join("-"), extension: &original.extension };
                (subject, Content::Original(index))
            }));
        }
        files
    }

    /// A file appears whole or not at all, and a link in its place is replaced, not followed.
    fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut NamedTempFile) -> io::Result<()>,
    ) -> Result<PathBuf> {
        let here = self.out_dir == Path::new(".");
        let path = if here { name.into() } else { self.out_dir.join(name) };
        let existed = path.symlink_metadata().is_ok();
        let mut file = self.temporary()?;
        fill(&mut file)?;
        file.persist(&path).map_err(|failure| failure.error)?;
        if existed {
            note(&format!("replaced the earlier {}", path.display()));
        }
        Ok(path)
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        // Less the umask, as for any other file.
        let usual = Permissions::from_mode(0o666);
        tempfile::Builder::new().prefix(".pilotlight").permissions(usual).tempfile_in(&self.out_dir)
    }
}

#[derive(Debug)]
struct Fetched {
    request: GetCaptureProfileRequest,
    profile: Profile,
    notes: Vec<String>,
}

/// Asks the collector only if `last` is another profile, since each is written in several formats.
async fn fetch_profile<'a>(
    remote: &Remote,
    capture: &Capture,
    subject: &Subject<'_>,
    last: &'a mut Option<Fetched>,
) -> Result<&'a Fetched> {
    let (id, event) = (capture.id.clone(), subject.event.clone());
    let request = GetCaptureProfileRequest { id, target: subject.target.map(|it| it.index), event };
    if let Some(fetched) = last.take().filter(|last| last.request == request) {
        return Ok(last.insert(fetched));
    }
    let answer = remote
        .insist(PATIENCE, async |mut client| client.get_capture_profile(request.clone()).await);
    let answer = answer.await?.into_inner();
    let block = Block::decode(&answer.block).context("cannot read the collector's answer")?;
    let slice = block.slices.first().context("the collector's answer holds no profile")?;
    let profile = Profile::from_blocks(slice.series.profile_type.clone(), [&block]);
    let mut notes = answer.warnings;
    notes.extend(subject.target.iter().flat_map(|target| &target.notes).cloned());
    Ok(last.insert(Fetched { request, profile, notes }))
}

async fn fetch_original(remote: &Remote, request: GetCaptureOriginalRequest) -> Result<Vec<u8>> {
    let file = remote.insist(PATIENCE, async |mut client| {
        let mut pieces = client.get_capture_original(request.clone()).await?.into_inner();
        let mut bytes = Vec::new();
        while let Some(piece) = pieces.message().await? {
            bytes.extend_from_slice(&piece.data);
        }
        Ok(bytes)
    });
    file.await
}
