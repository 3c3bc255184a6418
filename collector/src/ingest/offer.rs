//! Answers an agent's offer of a batch with the stacks that are missing, so that it sends no others.

use bytes::Bytes;
use pilotlight_profile::Series;
use pilotlight_profile::offer::Assembly;

use super::{Ingest, admit};
use crate::memory::Reservation;
use crate::store::address;

/// An offer that waits for its supplement.
#[derive(Debug)]
pub(super) struct Offer {
    pub(super) assembly: Assembly,
    _memory: Reservation,
}

impl Ingest {
    /// `None` if the batch is to be sent whole. Whatever is wrong with it is found then.
    pub(super) async fn look_up(&self, offered: Bytes) -> Option<Offer> {
        let store = self.store.clone();
        let job = move || {
            let find = |series: &Series, fingerprints: &[u64]| {
                let known = store.known.lock().get(address(series).partition);
                known.map(|known| known.find_all(fingerprints)).unwrap_or_default()
            };
            Assembly::new(admit::decode(&offered).ok()?, find).ok()
        };
        let assembly = self.store.memory.decoding.run_blocking(job).await.ok()?.ok()??;
        let mut memory = Reservation::default();
        let has_room = self.store.memory.transfers.try_grow(&mut memory, assembly.memory_bytes());
        (has_room && assembly.has_found_any()).then_some(Offer { assembly, _memory: memory })
    }
}
