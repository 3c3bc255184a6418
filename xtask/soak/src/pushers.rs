//! Senders that use the collector badly.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use pilotlight_profile::{Block, Labels, Sample};
use pilotlight_report::write_pprof;
use tonic::{Code, Status};

use crate::api::Api;
use crate::stacks::{Program, labels, sample, slice};
use crate::{Run, sender};

pub(crate) const TRACED: &str = r#"cpu{workload="traced"}"#;
pub(crate) const WIDE: &str = r#"cpu{workload="wide"}"#;
const TAGGED: &str = r#"cpu{workload="tagged"}"#;
const SECOND: Duration = Duration::from_secs(1);
/// A sender gives up after so many failures in a row.
const MAX_TRIES: u32 = 120;

/// A profile that is over 120 MiB as folded text.
pub(crate) fn wide(api: &Api) -> Result<()> {
    let mut block = Block::default();
    let name = "a_library_with_templates<and::their::long::arguments<in::every::frame>>";
    let mut program = Program::new(name);
    let samples = (0..56_000).map(|n| sample(program.stack(n, &mut block.stacks))).collect();
    block.slices.push(slice(pushed_as("wide"), Timestamp::now(), samples));
    push(api, &block).map(drop)
}

fn span_id(number: u64) -> String {
    format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The selector of one of the samples that [`span_ids`] has sent, from 1.
pub(crate) fn span(number: u64) -> String {
    format!(r#"cpu{{workload="traced", span_id="{}"}}"#, span_id(number))
}

/// 200 stacks in pprof, with a new `span_id` on each sample: two million in the first minute, and
/// then those of 40 cores. Gives how many samples it has sent.
pub(crate) fn span_ids(api: &Api, run: Run) -> Result<u64> {
    let mut sent = 0;
    run.every(SECOND, |second| {
        let mut block = Block::default();
        let mut program = Program::new("traced");
        let count = if second < 60 { 33_400 } else { 4000 };
        let traced = |_| {
            sent += 1;
            let span = span_id(sent);
            let stack = program.stack((sent % 200) as u32, &mut block.stacks);
            Sample { labels: labels(&[("span_id", &span)]).into(), ..sample(stack) }
        };
        let samples = (0..count).map(traced).collect();
        block.slices.push(slice(labels(&[]), Timestamp::now(), samples));
        let mut file = Vec::new();
        write_pprof(&block, 0, &mut file)?;
        until_taken(|| api.ingest("traced{namespace=odd}", file.clone()))
    })?;
    Ok(sent)
}

#[derive(Debug, Default)]
pub(crate) struct Tags {
    sent: u32,
    /// Pushes that were refused in part or whole.
    refusals: u32,
}

impl Tags {
    pub(crate) fn check(&self, api: &Api) -> Result<()> {
        let answer = api.json("timeline", &[("query", TAGGED), ("from", "3h")])?;
        let warnings = answer["warnings"].to_string();
        ensure!(self.refusals > 0 && warnings.contains("were refused"), "{self}: {warnings}");
        Ok(())
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} sent, and {} pushes refused in part or whole", self.sent, self.refusals)
    }
}

/// A new series for each profile: 3,000 a second until some are refused, and then 200.
pub(crate) fn unique_tags(api: &Api, run: Run) -> Result<Tags> {
    let mut tags = Tags::default();
    let mut send = || {
        let mut block = Block::default();
        let stack = Program::new("tagged").stack(9, &mut block.stacks);
        for _ in 0..if tags.refusals == 0 { 3000 } else { 200 } {
            tags.sent += 1;
            let mut labels = pushed_as("tagged");
            labels.insert("request".into(), tags.sent.to_string());
            block.slices.push(slice(labels, Timestamp::now(), vec![sample(stack)]));
        }
        tags.refusals += u32::from(!push(api, &block)?);
        anyhow::Ok(tags.refusals)
    };
    // However short the run, it reaches the limit, which is 20,000.
    let mut pushes = 0;
    while send()? == 0 {
        pushes += 1;
        ensure!(pushes < 10, "no series was refused");
        std::thread::sleep(SECOND);
    }
    run.every(SECOND, |_| send().map(drop))?;
    Ok(tags)
}

fn pushed_as(workload: &str) -> Labels {
    labels(&[("source", "push"), ("namespace", "odd"), ("workload", workload)])
}

/// Pushes a block over gRPC. Gives false if any of it was refused.
fn push(api: &Api, block: &Block) -> Result<bool> {
    let batch = sender::batch(&rand::random::<[u8; 16]>(), 1, block.encode()?);
    until_taken(|| match sender::push(&api.url, batch.clone()) {
        Ok(ack) => Ok(Some(ack.message.is_empty())),
        Err(error) => match error.downcast_ref::<Status>() {
            Some(status) if status.code() == Code::Unavailable => Ok(None),
            Some(status) if status.message().contains("active series") => Ok(Some(false)),
            _ => Err(error),
        },
    })
}

/// As a sender does: `send` gives `None` when it is told to come again.
fn until_taken<T>(mut send: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    for _ in 0..MAX_TRIES {
        if let Some(taken) = send()? {
            return Ok(taken);
        }
        std::thread::sleep(SECOND);
    }
    bail!("a push was turned away {MAX_TRIES} times")
}
