//! The profiles that commands read: files, and the collector's answers.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pilotlight_profile::read::{self, Contents, Limits};
use pilotlight_profile::{Block, Profile, Reading};
use pilotlight_proto::v1::MergeProfileResponse;

use crate::output;

const DEFAULT_FREQUENCY: u64 = 99;

#[derive(Debug, clap::Args)]
pub(crate) struct InputFlags {
    /// Take only this sample type. For folded stacks, what their numbers measure
    #[arg(long, env = "PILOTLIGHT_SAMPLE_TYPE", value_name = "NAME")]
    pub(crate) sample_type: Option<String>,
    /// Samples a second, for a file that states no rate [default: 99; for JFR, 100]
    #[arg(long, env = "PILOTLIGHT_FREQUENCY", value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    frequency: Option<u64>,
}

/// What to call a file in a message.
pub(crate) fn name_of(path: &Path) -> String {
    if path == "-" { "stdin".into() } else { path.display().to_string() }
}

impl InputFlags {
    /// Reads a file, or stdin for `-`, and tells the user what was skipped.
    pub(crate) fn read(&self, path: &Path) -> Result<Contents> {
        let name = name_of(path);
        let contents = bytes_of(path).and_then(|bytes| {
            let mut contents = read::any(&bytes, Limits::FILE)?;
            let period_nanos = 1_000_000_000 / self.frequency.unwrap_or(DEFAULT_FREQUENCY);
            if self.frequency.is_some() && contents.lacks_period() {
                contents.set_period(period_nanos);
            } else if self.frequency.is_some() && !contents.is_untyped() {
                contents.notes.push("it states its own values, so --frequency is not used".into());
            }
            if let Some(wanted) = &self.sample_type {
                contents.keep_only(wanted.trim(), period_nanos)?;
            }
            Ok(contents)
        });
        let contents = contents.map_err(|error| anyhow!("cannot read {name}: {error}"))?;
        contents.notes.iter().for_each(|note| output::note(&format!("{name}: {note}")));
        Ok(contents)
    }
}

/// The profile in a collector's answer, which is an encoded block with one slice.
pub(crate) fn of_answer(block: &[u8]) -> Result<Profile> {
    let block = Block::decode(block).context("cannot read the collector's answer")?;
    let slice = block.slices.first().context("the collector's answer holds no profile")?;
    Ok(Profile::from_blocks(slice.series.profile_type.clone(), [&block]))
}

/// The profile and the warnings in the answer to a merge of what `selector` matches.
pub(crate) fn of_merge(
    answer: MergeProfileResponse,
    selector: String,
) -> Result<(Profile, Vec<String>)> {
    let mut profile = of_answer(&answer.block)?;
    if let Some(reading) = answer.reading {
        profile.set_reading(Reading::from_message(reading, selector));
    }
    Ok((profile, answer.warnings))
}

fn bytes_of(path: &Path) -> Result<Vec<u8>> {
    let most = Limits::FILE.bytes as u64;
    let source: Box<dyn Read> = if path != "-" {
        let file = File::open(path).map_err(|error| anyhow!("{error} (check the path)"))?;
        let metadata = file.metadata().context("it cannot be examined")?;
        ensure!(!metadata.is_dir(), "it is a directory (name the files in it)");
        ensure!(
            metadata.len() <= most,
            "it is over the limit of {most} bytes (take a smaller one)"
        );
        Box::new(file)
    } else if io::stdin().is_terminal() {
        bail!("it is a terminal (name a file, or pipe one in)");
    } else {
        Box::new(io::stdin())
    };
    let mut bytes = Vec::new();
    source.take(most + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
