//! What each side of a comparison names, and how it is fetched.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use pilotlight_client::capture::remote::Remote;
use pilotlight_client::cluster::Role;
use pilotlight_profile::limits::MAX_INFLATED_BYTES;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Block, Profile, Selector};
use pilotlight_proto::capture::Event;
use pilotlight_proto::go::GoEvent;
use pilotlight_proto::v1::capture::State;
use pilotlight_proto::v1::insight_service_client::InsightServiceClient;
use pilotlight_proto::v1::{GetCaptureProfileRequest, MergeProfileRequest};
use pilotlight_report::diff::Side;

use crate::capture::source::Source;
use crate::commands::capture;
use crate::flags::client::UserFlags;
use crate::input::InputFlags;
use crate::output::note;

const MAX_RUNS: usize = 1000;

#[derive(Debug, PartialEq)]
pub(super) enum Operand {
    /// Each is a run.
    Files(Vec<PathBuf>),
    Query(MergeProfileRequest),
    /// Each target is a run.
    Capture(String),
}

impl Operand {
    pub(super) fn parse(text: &str, from: &str, to: &str) -> Result<Self> {
        let path = Path::new(text);
        if path.is_dir() {
            Ok(Self::Files(runs_in(path).with_context(|| format!("cannot read {text}"))?))
        } else if text == "-" || path.exists() {
            Ok(Self::Files(vec![path.into()]))
        } else if text.contains('{') || is_type(text.trim()) {
            text.parse::<Selector>()?;
            TimeRange::parse(from, to, Timestamp::now())?;
            let [query, from, to] = [text, from, to].map(String::from);
            Ok(Self::Query(MergeProfileRequest { query, from, to, without_sample_labels: true }))
        } else if let Ok(id) = capture::id(text.strip_prefix("capture:").unwrap_or(text)) {
            Ok(Self::Capture(id))
        } else {
            bail!(
                "there is no file {text} (name one, a query like 'cpu{{pod=\"web\"}}' or a capture's ID)"
            )
        }
    }
}

/// Whether Pilotlight records a type of this name. Any other word is more likely a missing file.
fn is_type(word: &str) -> bool {
    let of_go = GoEvent::ALL.iter().flat_map(|event| event.profile_types()).copied();
    let mut all = of_go.chain(Event::ALL.map(Event::profile_type)).chain(["resident"]);
    all.any(|name| name.eq_ignore_ascii_case(word))
}

/// The files of a directory, less the hidden ones.
fn runs_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.path().is_file() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            files.push(entry.path());
        }
        ensure!(files.len() <= MAX_RUNS, "it is over the limit of {MAX_RUNS} files");
    }
    ensure!(!files.is_empty(), "it has no files (put a profile of each run in it)");
    files.sort();
    Ok(files)
}

/// Loads the sides. It connects only for a side that needs a collector.
pub(super) struct Loader<'a> {
    pub(super) input: &'a InputFlags,
    pub(super) client: &'a UserFlags,
    pub(super) remote: Option<Remote>,
}

impl Loader<'_> {
    pub(super) async fn load(&mut self, operand: &Operand) -> Result<Side> {
        let mut side = None;
        match operand {
            Operand::Files(paths) => {
                for path in paths {
                    let added = add_run(&mut side, self.input.read(path)?.into_profile());
                    added.with_context(|| format!("cannot add {}", path.display()))?;
                }
            }
            Operand::Query(request) => side = self.query(request).await?,
            Operand::Capture(id) => side = self.capture(id).await?,
        }
        side.context("the collector has no profile of it (see `capture list`)")
    }

    async fn remote(&mut self) -> Result<&Remote> {
        let remote = match self.remote.take() {
            Some(remote) => remote,
            None => self.client.connect(Role::Read).await?,
        };
        Ok(self.remote.insert(remote))
    }

    async fn query(&mut self, request: &MergeProfileRequest) -> Result<Option<Side>> {
        let remote = self.remote().await?;
        let mut client = InsightServiceClient::new(remote.connection())
            .max_decoding_message_size(2 * MAX_INFLATED_BYTES);
        let answer = remote.once(async |_| client.split_profile(request.clone()).await);
        let answer = answer.await?;
        answer.warnings.iter().for_each(|warning| note(&format!("{}: {warning}", request.query)));
        let block = Block::decode(&answer.block).context("cannot read the collector's answer")?;
        Ok(Side::from_block(&block))
    }

    async fn capture(&mut self, id: &str) -> Result<Option<Side>> {
        let event = self.input.sample_type.clone().unwrap_or_default();
        let remote = self.remote().await?;
        let capture = remote.capture(id).await?;
        ensure!(
            capture.state() == State::Finished,
            "the capture {id} is running (wait for its end)"
        );
        let (mut side, mut failure) = (None, None);
        for target in &capture.targets {
            let (id, event) = (id.into(), event.clone());
            let index = Some(target.index);
            let request =
                GetCaptureProfileRequest { id, target: index, event, ..Default::default() };
            match Source::Collector(remote).profile(&request).await {
                Ok((profile, warnings)) => {
                    warnings.iter().for_each(|warning| note(warning));
                    add_run(&mut side, profile)?;
                }
                Err(error) if target.cause.is_empty() => return Err(error),
                Err(error) => note(&failure.insert(error).to_string()),
            }
        }
        failure.filter(|_| side.is_none()).map_or(Ok(side), Err)
    }
}

fn add_run(side: &mut Option<Side>, profile: Profile) -> Result<()> {
    let side = side.get_or_insert_with(|| Side::new(profile.profile_type().clone()));
    let (usual, own) = (&side.profile_type().name, &profile.profile_type().name);
    ensure!(usual == own, "it is {own}, and the runs before it are {usual} (keep one type apart)");
    side.add_run(profile);
    Ok(())
}
