//! What an agent sends for one batch: an [offer](pilotlight_profile::offer), and then what is wanted.

use std::ops::Range;

use pilotlight_profile::Block;
use pilotlight_profile::offer::Offered;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::{Batch, Wanted};

/// A smaller block is not worth a second message, and a larger one takes too much memory to decode.
const OFFERED_BYTES: Range<usize> = 4 << 10..4 << 20;

/// A batch on its way.
#[derive(Debug)]
pub struct Delivery {
    whole: Batch,
    offered: Option<Offered>,
}

impl Delivery {
    /// Gives the first message too.
    pub fn begin(whole: Batch) -> (Self, Kind) {
        let offer = || {
            let Some(Payload::Block(bytes)) = &whole.payload else { return None };
            let block = Block::decode(Some(bytes).filter(|it| OFFERED_BYTES.contains(&it.len()))?);
            let (offered, offer) = Offered::new(block.ok()?);
            Some((offered, with_block(&whole, &offer)?))
        };
        let (offered, offer) = offer().unzip();
        let first = offer.map_or_else(|| Kind::Batch(whole.clone()), Kind::Offer);
        (Self { whole, offered }, first)
    }

    /// The next message.
    pub fn answer(&mut self, wanted: &Wanted) -> Kind {
        let offered = self.offered.take().filter(|_| !wanted.stacks.is_empty());
        let supplement =
            offered.and_then(|it| with_block(&self.whole, &it.supplement(&wanted.stacks)));
        supplement.map_or_else(|| Kind::Batch(self.whole.clone()), Kind::Supplement)
    }
}

fn with_block(batch: &Batch, block: &Block) -> Option<Batch> {
    Some(Batch { payload: Some(Payload::Block(block.encode().ok()?.into())), ..batch.clone() })
}
