//! Decides whether a payload can be stored, and makes a block of plain stacks.

use std::time::Duration;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::labels::{is_label_name, label};
use pilotlight_profile::offer::has_stand_ins;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::{
    Block, BlockError, Completeness, ContainerCounters, Directory, Labels, ProfileType, Sample,
    Selector, Series, Slice, Stacks,
};
use pilotlight_proto::v1::PlainProfile;
use pilotlight_proto::v1::batch::Payload;

use super::offer::Offer;
use super::sample_labels;
use crate::memory::{self, Shortage};
use crate::rights::Namespaces;
use crate::store::{MAX_SLICE_TOTAL, Source, ago};

/// How far ahead of the collector's clock a sender's may be.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(24);
/// Lower than a block's own limit, as a few bytes from any sender can inflate to this.
const MAX_INFLATED_BYTES: usize = 32 << 20;

/// Who sent a batch, which decides the labels that it may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Sender {
    /// An agent on its stream, one batch at a time. Its token may be good for only one `node`.
    Agent { node: Option<String> },
    /// Anyone, if the collector checks no tokens.
    Trusted,
    /// It has the role `push` in these namespaces, so what it calls an agent's is stored as pushed.
    Pusher(Namespaces),
}

impl Sender {
    fn check(&self, labels: &Labels) -> Result<(), Refusal> {
        match self {
            Self::Agent { node: Some(node) } if label(labels, "node") != node => {
                Err(Refusal::OtherNode(node.clone()))
            }
            Self::Pusher(open) if !open.covers(labels) => {
                Err(Refusal::OtherNamespace(open.clone()))
            }
            _ => Ok(()),
        }
    }
}

/// What a batch's block is made from.
#[derive(Debug)]
pub(super) enum Input {
    Payload(Option<Payload>),
    /// An offer, and its supplement if any stack was missing.
    Offered(Offer, Option<Bytes>),
}

/// Why a batch will never be stored.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the batch has no payload that this collector knows (send a block or plain stacks)")]
    NoPayload,
    #[error(transparent)]
    Block(#[from] BlockError),
    #[error("its time, {0:.0}, is over a day ahead of the collector's (set the sender's clock)")]
    Future(Timestamp),
    #[error("its time, {0:.0}, is older than --retention (raise that, or set the sender's clock)")]
    Expired(Timestamp),
    #[error("the batch is too large: {0} (split it, or raise that limit)")]
    Memory(Shortage),
    #[error("its block leaves stacks to a dictionary, as only a stored one may")]
    StandIns,
    #[error("it ends before it starts")]
    Backwards,
    #[error("its total is over the limit of 2^72 for one series in one interval")]
    TooLarge,
    #[error("{0:?} cannot be a type or unit (use letters, digits and _-.:/)")]
    TypeName(String),
    #[error(
        "{0:?} cannot be a label's name (use ASCII letters, digits and _, with no digit first)"
    )]
    LabelName(String),
    #[error("a stack has no value in {0} (give each stack a value, or the profile a period)")]
    NoValue(String),
    #[error("it has a series of another node, and the token is good only for {0}")]
    OtherNode(String),
    #[error("you may push only to {0} (give each series the label namespace, with such a value)")]
    OtherNamespace(Namespaces),
}

/// Checks an input, and gives its block both encoded and decoded.
pub(super) fn admit(
    input: &Input,
    sender: &Sender,
    now: Timestamp,
    retention: Duration,
) -> Result<(Bytes, Block), Refusal> {
    let (sent, mut block) = match input {
        Input::Payload(None) => return Err(Refusal::NoPayload),
        Input::Payload(Some(Payload::Plain(plain))) => (None, from_plain(plain, now)?),
        Input::Payload(Some(Payload::Block(bytes))) => (Some(bytes), decode(bytes)?),
        Input::Offered(offer, supplement) => {
            memory::keep(2 * offer.assembly.memory_bytes()).map_err(BlockError::from)?;
            let supplement = supplement.as_deref().map(decode).transpose()?;
            (None, offer.assembly.clone().complete(supplement.unwrap_or_default())?)
        }
    };
    if sent.is_some() && has_stand_ins(&block) {
        return Err(Refusal::StandIns);
    }
    let oldest = ago(now, retention);
    for slice in &block.slices {
        sender.check(&slice.series.labels)?;
        let ProfileType { name, unit } = &slice.series.profile_type;
        if let Some(bad) = [name, unit].into_iter().find(|name| !Selector::is_type_name(name)) {
            return Err(Refusal::TypeName(bad.clone()));
        }
        if slice.end > now + MAX_AHEAD {
            return Err(Refusal::Future(slice.end));
        }
        if slice.start + slice.end.duration_since(slice.start) / 2 < oldest {
            return Err(Refusal::Expired(slice.start));
        }
        if slice.total() > MAX_SLICE_TOTAL {
            return Err(Refusal::TooLarge);
        }
    }
    let is_relabelled = matches!(sender, Sender::Pusher(_)) && relabel_as_pushed(&mut block);
    let has_changed =
        sample_labels::normalise(&mut block.slices).map_err(BlockError::from)? || is_relabelled;
    match (sent, input) {
        (Some(bytes), _) if !has_changed => Ok((bytes.clone(), block)),
        (_, Input::Offered(_, Some(supplement))) => {
            let _columns = memory::charge(block.memory_bytes()).map_err(BlockError::from)?;
            Ok((block.encode_with_stacks_of(supplement)?.into(), block))
        }
        _ => Ok((encode(&block)?, block)),
    }
}

pub(super) fn decode(bytes: &[u8]) -> Result<Block, BlockError> {
    if Directory::parse(bytes)?.inflated_bytes() > MAX_INFLATED_BYTES {
        let what = "inflated bytes in a batch";
        return Err(BlockError::Limit { what, limit: MAX_INFLATED_BYTES });
    }
    Block::decode(bytes)
}

pub(crate) fn encode(block: &Block) -> Result<Bytes, BlockError> {
    let _columns = memory::charge(2 * block.memory_bytes())?;
    Ok(block.encode()?.into())
}

/// Marks the slices that claim to be an agent's as pushed. False if there are none.
fn relabel_as_pushed(block: &mut Block) -> bool {
    let labels = block.slices.iter_mut().map(|slice| &mut slice.series.labels);
    let claimed = labels.filter(|labels| Source::of(labels).is_agents());
    claimed.map(|labels| labels.insert("source".into(), Source::Push.to_string())).count() > 0
}

fn from_plain(plain: &PlainProfile, now: Timestamp) -> Result<Block, Refusal> {
    let mut profile_type =
        ProfileType::named(if plain.r#type.is_empty() { "samples" } else { &plain.r#type });
    if !plain.unit.is_empty() {
        profile_type.unit.clone_from(&plain.unit);
    }
    let period = plain.period.max(u64::from(profile_type.unit == "count"));

    let mut labels = plain.labels.clone();
    labels.retain(|_, value| !value.is_empty());
    if let Some(name) = labels.keys().find(|name| !is_label_name(name)) {
        return Err(Refusal::LabelName(name.chars().take(100).collect()));
    }
    labels.entry("source".into()).or_insert_with(|| "push".into());

    let time = |nanos: i64| (nanos != 0).then(|| timestamp(nanos));
    let end = time(plain.end_unix_nanos).unwrap_or(now);
    let start = time(plain.start_unix_nanos).unwrap_or(end);
    if start > end {
        return Err(Refusal::Backwards);
    }

    let mut stacks = Stacks::default();
    let mut held =
        memory::charge(plain.stacks.len() * size_of::<Sample>()).map_err(BlockError::from)?;
    let mut samples = Vec::with_capacity(plain.stacks.len());
    for stack in &plain.stacks {
        let value = match (stack.value, stack.count, period) {
            (0, 1.., 0) => return Err(Refusal::NoValue(profile_type.unit)),
            (0, count, period) => u128::from(count) * u128::from(period),
            (value, ..) => value.into(),
        };
        let id = stacks.named(stack.frames.iter().map(String::as_str));
        samples.push(Sample::new(id, stack.count, value));
        let bytes = samples.capacity() * size_of::<Sample>() + 2 * stacks.memory_bytes();
        held.resize(bytes).map_err(BlockError::from)?;
    }
    held.keep();
    let series = Series { profile_type, labels };
    let completeness = Completeness::default();
    Ok(Block {
        stacks,
        slices: vec![Slice {
            series,
            start,
            end,
            period,
            completeness,
            counters: ContainerCounters::new(),
            samples,
        }],
    })
}
