//! Makes the batch that stores a file.

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::labels::has_agents_source;
use pilotlight_profile::read::{Contents, name_for_store};
use pilotlight_profile::{BlockError, Labels};
use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::{IMPORT_SEQUENCE, MAX_BATCH_BYTES};
use xxhash_rust::xxh3::Xxh3;

#[derive(Debug)]
pub struct Import {
    /// Its spool ID comes from the content, the labels and the time that was asked for, so the
    /// collector knows a second copy as a duplicate.
    pub batch: Batch,
    pub types: Vec<String>,
    /// What finds its main type.
    pub selector: String,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Import {
    /// With no `end`, the profile ends now, and is the same import whenever it comes.
    pub fn new(
        contents: Contents,
        mut labels: Labels,
        end: Option<Timestamp>,
    ) -> Result<Self, BlockError> {
        let Contents { mut block, main_slice, .. } = contents;
        labels.entry("source".into()).or_insert_with(|| "import".into());
        name_for_store(&mut block, &labels);
        let mut identity = Xxh3::new();
        identity.update(&block.encode()?);
        identity.update(&end.map_or(0, Timestamp::as_nanosecond).to_le_bytes());

        let main = &block.slices[main_slice];
        // Where there are tokens, a source that is an agent's is stored as pushed.
        let may_change = |name: &str| name == "source" && has_agents_source(&labels);
        let kept = labels.iter().filter(|(name, _)| !may_change(name));
        let matchers = kept.map(|(name, value)| format!("{name}={value:?}"));
        let matchers = matchers.collect::<Vec<_>>().join(", ");
        let selector = format!("{}{{{matchers}}}", main.series.profile_type.name);
        let span = main.end.duration_since(main.start);
        let end = end.unwrap_or_else(Timestamp::now);
        let start = end.checked_sub(span).unwrap_or(end);
        for slice in &mut block.slices {
            // A level needs some time to stand for. A flow that gives none must not be given a rate.
            let least = if slice.series.profile_type.is_level() {
                SignedDuration::from_secs(1)
            } else {
                SignedDuration::ZERO
            };
            (slice.start, slice.end) = (start.min(end - least), end);
        }
        let bytes = block.encode()?;
        if bytes.len() > MAX_BATCH_BYTES {
            let what = "bytes in a batch (take one --sample-type, or a smaller profile)";
            return Err(BlockError::Limit { what, limit: MAX_BATCH_BYTES });
        }
        let batch = Batch {
            spool_id: identity.digest128().to_be_bytes().to_vec().into(),
            sequence: IMPORT_SEQUENCE,
            payload: Some(Payload::Block(bytes.into())),
        };
        let types = block.slices.into_iter().map(|slice| slice.series.profile_type.name).collect();
        Ok(Self { batch, types, selector, start, end })
    }
}
