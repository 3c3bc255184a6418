//! Fetches a finished capture's profiles, and writes them as files.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use pilotlight_client::capture::remote::Gone;
use pilotlight_profile::Profile;
use pilotlight_proto::capture::OOM_KILL;
use pilotlight_proto::go::{self, GoEvent};
use pilotlight_proto::v1::{
    Capture, CaptureTarget, GetCaptureOriginalRequest, GetCaptureProfileRequest,
};
use pilotlight_report::{Format, Page, title};
use tempfile::NamedTempFile;

use super::names::{self, Subject, Template};
use super::source::Source;
use crate::output::note;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub(crate) struct FileFlags {
    /// Any of html, svg, pdf, perf, folded, pprof, json and top, with commas between them
    /// [default: html; for Go's own profiles, pprof,pdf]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_FORMAT", value_name = "FORMATS", value_delimiter = ',')]
    format: Vec<Format>,
    /// What to draw of a heap: any of alloc_space, alloc_objects, inuse_space and inuse_objects
    /// [default: alloc_space; before an OOM kill, inuse_space]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_SAMPLE_TYPE", value_name = "TYPES", value_delimiter = ',', value_parser = sample_type)]
    sample_type: Vec<&'static str>,
    /// A word for the end of each file's name, such as before_upgrade
    #[arg(long, env = "PILOTLIGHT_CAPTURE_TAG", value_name = "WORD", value_parser = names::tag)]
    tag: Option<String>,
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

    /// Writes each file of the capture. It fails as a whole only if the collector has gone.
    pub(crate) async fn save<'a>(
        &self,
        source: Source<'_>,
        capture: &'a Capture,
    ) -> Result<Vec<Saved<'a>>> {
        let (subjects, contents): (Vec<_>, Vec<_>) = self.plan(capture).into_iter().unzip();
        let (names, changed) =
            names::assign(self.name.as_ref(), self.tag.as_deref(), capture, &subjects);
        if changed {
            note("some files would have had the same name, so what tells them apart is added");
        }
        let (mut saved, mut fetched) = (Vec::new(), None);
        for ((subject, content), name) in subjects.iter().zip(contents).zip(names) {
            let path = match content {
                Content::Report(format) => {
                    let profile = fetch_profile(source, capture, subject, &mut fetched).await;
                    profile.and_then(|Fetched { profile, notes, .. }| {
                        let title = title::title(capture, subject.target, &subject.event);
                        let page = Page {
                            title: Some(&title),
                            notes,
                            ..*pilotlight_collector::REPORT_PAGE
                        };
                        self.write(&name, |file| {
                            pilotlight_report::write(profile, format, &page, file)
                        })
                    })
                }
                Content::Original(original) => {
                    let target = subject.target.map_or(0, |target| target.index);
                    let id = capture.id.clone();
                    let request = GetCaptureOriginalRequest { id, target, original };
                    let bytes = source.original(request).await;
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
        let is_go = go::is_go(capture);
        let mut formats = match (&*self.format, is_go) {
            ([], false) => vec![Format::Html],
            ([], true) => vec![Format::Pprof, Format::Pdf],
            (given, _) => given.into(),
        };
        formats.sort_by_key(|format| format.name());
        formats.dedup();
        let events = capture.request.as_ref().map_or(&[][..], |request| &request.events);
        // The sum of different Go programs would mean nothing.
        let is_alike = capture.targets.windows(2).all(|two| two[0].container == two[1].container);
        let merged = (!is_go || (is_alike && capture.targets.len() > 1)).then_some(None);
        let mut files = Vec::new();
        for target in capture.targets.iter().map(Some).chain(merged) {
            let covered = target.map_or(&*capture.targets, std::slice::from_ref);
            // The merged file of one profile is a copy, and gives way where it would take its name.
            let collides = self.name.as_ref().is_some_and(|name| !name.names_target());
            let least = if target.is_none() && collides { 2 } else { 1 };
            let sampled = |event: &&String| {
                covered.iter().filter(|target| title::has_profile(target, event)).count() >= least
            };
            let events: Vec<_> = events.iter().filter(sampled).map(String::as_str).collect();
            for &event in &events {
                let subject = |format: Format, sample_type| Subject {
                    target,
                    event: event.into(),
                    sample_type,
                    extension: format.extension(),
                };
                let original =
                    target.filter(|_| is_go).and_then(|target| original_of(target, event));
                let wanted = self.originals || formats.contains(&Format::Pprof);
                let original = original.filter(|_| wanted).map(Content::Original);
                files.extend(original.map(|content| (subject(Format::Pprof, None), content)));
                let drawn =
                    formats.iter().filter(|&&format| format != Format::Pprof || original.is_none());
                for sample_type in self.sample_types(capture, event) {
                    let report = |&format| (subject(format, sample_type), Content::Report(format));
                    files.extend(drawn.clone().map(report));
                }
            }
            let originals = target.filter(|_| self.originals && !is_go);
            let originals = originals.into_iter().flat_map(|target| &target.originals);
            files.extend(originals.zip(0..).map(|(original, index)| {
                let (event, extension) = (events.join("-"), &original.extension);
                let subject = Subject { target, event, sample_type: None, extension };
                (subject, Content::Original(index))
            }));
        }
        files
    }

    fn sample_types(&self, capture: &Capture, event: &str) -> Vec<Option<&'static str>> {
        if event != GoEvent::Heap.name() {
            return vec![None];
        } else if self.sample_type.is_empty() {
            let is_kill =
                capture.request.as_ref().is_some_and(|request| request.requested_by == OOM_KILL);
            return vec![Some(if is_kill { "inuse_space" } else { "alloc_space" })];
        }
        let all = GoEvent::Heap.profile_types().iter().copied();
        all.filter(|name| self.sample_type.contains(name)).map(Some).collect()
    }

    /// Writes a file whole or not at all. A link in its place is replaced, not followed.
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

/// The subject's profile. `last` keeps the one before, since each is written in several formats.
async fn fetch_profile<'a>(
    source: Source<'_>,
    capture: &Capture,
    subject: &Subject<'_>,
    last: &'a mut Option<Fetched>,
) -> Result<&'a Fetched> {
    let (id, event) = (capture.id.clone(), subject.sample_type.unwrap_or(&subject.event).into());
    let request =
        GetCaptureProfileRequest { id, target: subject.target.map(|target| target.index), event };
    if let Some(fetched) = last.take().filter(|last| last.request == request) {
        return Ok(last.insert(fetched));
    }
    let (profile, mut notes) = source.profile(&request).await?;
    notes.extend(subject.target.iter().flat_map(|target| &target.notes).cloned());
    Ok(last.insert(Fetched { request, profile, notes }))
}

/// Which of a Go target's originals is that event's. A collector short of room keeps none.
fn original_of(target: &CaptureTarget, event: &str) -> Option<u32> {
    let profiles = target.results.iter().filter(|result| result.error.is_empty());
    let has_all = profiles.clone().count() == target.originals.len();
    profiles.zip(0..).find(|(result, _)| has_all && result.event == event).map(|(_, place)| place)
}

fn sample_type(text: &str) -> Result<&'static str, String> {
    let types = GoEvent::Heap.profile_types();
    let found = types.iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| format!("choose from {}", types.join(", ")))
}
