//! Fetches a finished capture's profiles, and writes them as files.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use pilotlight_client::capture::remote::Gone;
use pilotlight_profile::Profile;
use pilotlight_profile::timeline::Timeline;
use pilotlight_proto::capture::{Event, OOM_KILL};
use pilotlight_proto::go::{self, GoEvent};
use pilotlight_proto::v1::{
    Capture, CaptureTarget, GetCaptureOriginalRequest, GetCaptureProfileRequest,
    GetCaptureTimelineRequest, Patch,
};
use pilotlight_report::timeline::{Activity, TimelineView, write_trace};
use pilotlight_report::{Format, Page, UnknownFormat, title};
use tempfile::NamedTempFile;

use super::names::{self, Subject, Template};
use super::patch_flags;
use super::source::Source;
use crate::output::note;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub(crate) struct FileFlags {
    /// Any of html, svg, pdf, perf, folded, pprof, json, top and trace (the timeline, for Perfetto), with
    /// commas between them [default: html; for Go's own profiles, pprof,pdf]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_FORMAT", value_name = "FORMATS", value_delimiter = ',', value_parser = file_format)]
    format: Vec<FileFormat>,
    /// Keep the waits of threads that had no work in offcpu profiles
    #[arg(long, env = "PILOTLIGHT_CAPTURE_IDLE", value_parser = clap::builder::BoolishValueParser::new())]
    idle: bool,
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
    /// Its reports are of this part of each timeline.
    #[arg(skip)]
    pub(crate) patch: Option<Patch>,
}

/// A value of `--format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FileFormat {
    Report(Format),
    Trace,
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
    Trace,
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
        let needs_timeline = self.patch.is_some() || self.format == [FileFormat::Trace];
        ensure!(
            !needs_timeline || capture.targets.iter().any(|target| target.timeline_nanos > 0),
            "this capture has no timeline, so only its whole profiles can be saved \
             (leave out --from, --to and the format trace)"
        );
        let ends = self.tag.clone().into_iter().chain(self.patch.as_ref().map(patch_flags::suffix));
        let tag = ends.reduce(|tag, patch| format!("{tag}_{patch}"));
        let (names, changed) =
            names::assign(self.name.as_ref(), tag.as_deref(), capture, &subjects);
        let has_waits = subjects.iter().any(|subject| subject.event == Event::OffCpu.name());
        if has_waits && !self.idle {
            note("offcpu leaves out the waits of threads that had no work (--idle keeps them)");
        }
        if changed {
            note("some files would have had the same name, so what tells them apart is added");
        }
        let (mut saved, mut fetched) = (Vec::new(), None);
        let mut timelines = Timelines { source, capture, last: None };
        for ((subject, content), name) in subjects.iter().zip(contents).zip(names) {
            let path = match content {
                Content::Report(format) => {
                    let report = async {
                        let request = self.request(capture, subject);
                        let fetched = fetch_profile(source, request, subject, &mut fetched).await?;
                        let mut notes = fetched.notes.clone();
                        let mut timeline = None;
                        if format == Format::Html && self.patch.is_none() {
                            match timelines.of(subject).await {
                                Ok(found) => timeline = found.map(TimelineView::new),
                                Err(error) if error.is::<Gone>() => return Err(error),
                                Err(error) => notes.push(format!("it has no heat map: {error:#}")),
                            }
                        }
                        let title = title::title(capture, subject.target, &subject.event)
                            + &self.patch.as_ref().map(title::of_patch).unwrap_or_default();
                        let page = Page {
                            title: Some(&title),
                            notes: &notes,
                            timeline: timeline.as_ref(),
                            ..*pilotlight_collector::REPORT_PAGE
                        };
                        self.write(&name, |file| {
                            pilotlight_report::write(&fetched.profile, format, &page, file)
                        })
                    };
                    report.await
                }
                Content::Trace => timelines.of(subject).await.and_then(|timeline| {
                    let timeline = timeline.context("its target has no timeline")?;
                    self.write(&name, |file| write_trace(timeline, file))
                }),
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

    fn request(&self, capture: &Capture, subject: &Subject<'_>) -> GetCaptureProfileRequest {
        GetCaptureProfileRequest {
            id: capture.id.clone(),
            target: subject.target.map(|target| target.index),
            event: subject.sample_type.unwrap_or(&subject.event).into(),
            idle: self.idle,
            patch: self.patch.clone(),
        }
    }

    /// The events that get reports. A patch has only those that a timeline holds, and at least `cpu`.
    fn events<'a>(&self, capture: &'a Capture) -> Vec<&'a str> {
        let events = capture.request.iter().flat_map(|request| &request.events);
        let mut events = Vec::from_iter(events.map(String::as_str));
        if self.patch.is_some() {
            events.retain(|event| Activity::of_event(event, self.idle).is_some());
            events.extend(events.is_empty().then_some(Event::Cpu.name()));
        }
        events
    }

    /// Each target's files, and then the merged ones.
    fn plan<'a>(&self, capture: &'a Capture) -> Vec<(Subject<'a>, Content)> {
        let is_go = go::is_go(capture);
        let mut formats = match (&*self.format, is_go) {
            ([], false) => vec![Format::Html],
            ([], true) => vec![Format::Pprof, Format::Pdf],
            (given, _) => Vec::from_iter(given.iter().filter_map(|format| match format {
                FileFormat::Report(format) => Some(*format),
                FileFormat::Trace => None,
            })),
        };
        formats.sort_by_key(|format| format.name());
        formats.dedup();
        let events = self.events(capture);
        // The sum of different Go programs would mean nothing.
        let is_alike = capture.targets.windows(2).all(|two| two[0].container == two[1].container);
        let merged = (!is_go || (is_alike && capture.targets.len() > 1)).then_some(None);
        let mut files = Vec::new();
        for target in capture.targets.iter().map(Some).chain(merged) {
            let covered = target.map_or(&*capture.targets, std::slice::from_ref);
            // The merged file of one profile is a copy, and gives way where it would take its name.
            let collides = self.name.as_ref().is_some_and(|name| !name.names_target());
            let least = if target.is_none() && collides { 2 } else { 1 };
            let sampled = |event: &&str| {
                let has_it = |target: &&CaptureTarget| match self.patch {
                    Some(_) => target.timeline_nanos > 0,
                    None => title::has_profile(target, event),
                };
                covered.iter().filter(has_it).count() >= least
            };
            let events: Vec<_> = events.iter().copied().filter(sampled).collect();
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
            let has_timeline = target.is_some_and(|target| target.timeline_nanos > 0);
            if has_timeline && self.format.contains(&FileFormat::Trace) {
                let event = "timeline".into();
                let subject = Subject { target, event, sample_type: None, extension: "trace.json" };
                files.push((subject, Content::Trace));
            }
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
    request: GetCaptureProfileRequest,
    subject: &Subject<'_>,
    last: &'a mut Option<Fetched>,
) -> Result<&'a Fetched> {
    if let Some(fetched) = last.take().filter(|last| last.request == request) {
        return Ok(last.insert(fetched));
    }
    let (profile, mut notes) = source.profile(&request).await?;
    notes.extend(subject.target.iter().flat_map(|target| &target.notes).cloned());
    Ok(last.insert(Fetched { request, profile, notes }))
}

/// Fetches timelines, and keeps the last, since each goes into several files.
#[derive(Debug)]
struct Timelines<'a> {
    source: Source<'a>,
    capture: &'a Capture,
    /// With its target's index.
    last: Option<(u32, Timeline)>,
}

impl Timelines<'_> {
    async fn of(&mut self, subject: &Subject<'_>) -> Result<Option<&Timeline>> {
        let target = self.capture.sole_timeline(subject.target.map(|target| target.index));
        let Some(index) = target else { return Ok(None) };
        if self.last.as_ref().is_none_or(|(last, _)| *last != index) {
            let request = GetCaptureTimelineRequest { id: self.capture.id.clone(), target };
            self.last = Some((index, self.source.timeline(&request).await?));
        }
        Ok(self.last.as_ref().map(|(_, timeline)| timeline))
    }
}

fn file_format(text: &str) -> Result<FileFormat, String> {
    if text.trim().eq_ignore_ascii_case("trace") {
        return Ok(FileFormat::Trace);
    }
    let format = text.parse().map(FileFormat::Report);
    format.map_err(|error: UnknownFormat| format!("{error}; a capture also has trace"))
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
