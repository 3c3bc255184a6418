//! What follows a capture: its files, their upload, its link and the exit code.

use std::collections::BTreeSet;

use anyhow::Result;
use pilotlight_client::capture::remote::Remote;
use pilotlight_client::capture::upload::Uploader;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, Patch};
use pilotlight_report::Format;
use reqwest::Url;

use crate::capture::names;
use crate::capture::save::{FileFlags, Saved};
use crate::capture::source::Source;
use crate::capture::upload_flags::UploadFlags;
use crate::flags::client::UserFlags;
use crate::flags::cluster::program;
use crate::output::{self, note, say};

/// Shells give the codes above this one meanings of their own.
const MAX_CODE: usize = 125;

#[derive(Debug, clap::Args)]
pub(super) struct DeliveryFlags {
    #[command(flatten)]
    files: FileFlags,
    /// Where browsers reach the collector, for the link [default: --collector]
    #[arg(long, env = "PILOTLIGHT_WEB_URL", value_name = "URL", value_parser = web_url, help_heading = "Files")]
    web_url: Option<Url>,
    #[command(flatten)]
    upload: UploadFlags,
}

fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "write it like https://profiles.example.com".into())
}

#[derive(Debug)]
pub(super) struct Delivery {
    files: FileFlags,
    uploader: Option<Uploader>,
    web_url: Option<Url>,
}

impl DeliveryFlags {
    pub(super) fn prepare(self) -> Result<Delivery> {
        let uploader = self.upload.uploader()?;
        self.files.prepare()?;
        Ok(Delivery { files: self.files, uploader, web_url: self.web_url })
    }
}

impl Delivery {
    pub(super) fn of_patch(mut self, patch: Option<Patch>) -> Self {
        self.files.patch = patch;
        self
    }

    pub(super) fn skip_upload(&mut self) {
        if self.uploader.take().is_some() {
            note("nothing is uploaded after Ctrl-C (`capture get` takes --upload too)");
        }
    }

    /// Saves and uploads the capture's files, and returns the exit code.
    pub(super) async fn deliver(
        &mut self,
        source: Source<'_>,
        capture: &Capture,
        client: &UserFlags,
    ) -> Result<u8> {
        capture.warnings.iter().for_each(|warning| note(warning));
        // `None` is the merged files.
        let mut failed = BTreeSet::new();
        for Saved { target, name, path } in self.files.save(source, capture).await? {
            let outcome = match (path, &mut self.uploader) {
                (Err(error), _) => Err(format!("cannot save {name}: {error:#}")),
                (Ok(path), None) => Ok(print(&path.to_string_lossy())?),
                (Ok(path), Some(uploader)) => {
                    print(&path.to_string_lossy())?;
                    let container = target
                        .map_or_else(|| common_container(capture), |target| &target.container);
                    let media_type = Format::of_path(&path)
                        .map_or("application/octet-stream", Format::media_type);
                    let url =
                        uploader.put(&names::directory(container), &name, &path, media_type).await;
                    url.map(|url| say(&format!("uploaded {url}"))).map_err(|error| {
                        format!("cannot upload {}, which is kept: {error}", path.display())
                    })
                }
            };
            if let Err(message) = outcome {
                say(&message);
                failed.insert(target.map(|target| target.index));
            }
        }

        let merged_failed = failed.remove(&None);
        let states = capture.targets.iter().map(|target| {
            if failed.contains(&Some(target.index)) { State::Failed } else { target.state() }
        });
        let count = |state| states.clone().filter(|&other| other == state).count();
        let [done, partial, failed] = [State::Done, State::Partial, State::Failed].map(count);
        say(&format!("{done} done, {partial} partial, {failed} failed"));
        if let Source::Collector(remote) = source {
            self.link(remote, &capture.id, client)?;
        }
        Ok(exit_code(failed, merged_failed))
    }

    fn link(&self, remote: &Remote, id: &str, client: &UserFlags) -> Result<()> {
        let direct = || web_url(&remote.collector().to_string()).ok();
        let Some(mut url) = self.web_url.clone().or_else(direct) else {
            // A port-forward has no address that would outlast this process.
            let ui = format!("{} ui{}", program(), client.cluster.spelled());
            note(&format!("for a link to the result, run `{ui} --capture {id}`"));
            return Ok(());
        };
        // The page's own links are relative.
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("");
        }
        url.query_pairs_mut().clear().append_pair("capture", id);
        print(url.as_str())
    }
}

pub(super) fn exit_code(failed_targets: usize, merged_failed: bool) -> u8 {
    failed_targets.clamp(merged_failed.into(), MAX_CODE) as u8
}

/// The merged file goes beside the others, if they are all in one place.
fn common_container(capture: &Capture) -> &str {
    let names: BTreeSet<_> = capture.targets.iter().map(|target| &*target.container).collect();
    names.first().filter(|_| names.len() == 1).unwrap_or(&names::MERGED)
}

/// Prints a line. A closed stdout stops neither the uploads nor the exit code.
pub(super) fn print(line: &str) -> Result<()> {
    output::to_stdout(|out| writeln!(out, "{}", printable(line)))
        .or_else(output::ignore_closed_pipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 256 failures are not a success, and neither is the loss of the merged file alone.
    #[test]
    fn exit_code_counts_failures_up_to_125() {
        let cases = [(0, false), (0, true), (3, true), (125, false), (256, false)];
        assert_eq!(cases.map(|(targets, merged)| exit_code(targets, merged)), [0, 1, 3, 125, 125]);
    }
}
