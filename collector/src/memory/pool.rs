//! A share of memory, of which parts are reserved and given back.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore hands out at most 2^32 permits at once, so each stands for this many bytes.
const UNIT: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    units: Arc<Semaphore>,
    capacity: usize,
}

/// Bytes of a [`Pool`], which go back to it when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Reservation(Option<OwnedSemaphorePermit>);

fn units(bytes: usize) -> u32 {
    bytes.div_ceil(UNIT).try_into().unwrap_or(u32::MAX)
}

impl Pool {
    pub(super) fn new(bytes: usize) -> Self {
        Self { units: Arc::new(Semaphore::new(bytes / UNIT)), capacity: bytes / UNIT * UNIT }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Waits, first come first served, for `bytes` or else for all of the pool.
    pub(crate) async fn reserve(&self, bytes: usize) -> Reservation {
        let wanted = units(bytes.min(self.capacity));
        Reservation(self.units.clone().acquire_many_owned(wanted).await.ok())
    }

    /// Makes a reservation of this pool at least `bytes` in all, if that needs no wait.
    pub(crate) fn try_grow(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        let held = reservation.0.as_ref().map_or(0, |permit| permit.num_permits() as u32);
        let Some(missing @ 1..) = units(bytes).checked_sub(held) else { return true };
        let Ok(more) = self.units.clone().try_acquire_many_owned(missing) else { return false };
        match &mut reservation.0 {
            Some(permit) => permit.merge(more),
            none => *none = Some(more),
        }
        true
    }
}

impl Reservation {
    /// Gives back all but `bytes`.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(units(bytes) as usize)));
        }
    }
}
