//! The memory of the job that the current task runs. Outside a job, every charge passes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use pilotlight_profile::meter::{self, OverBudget};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{JoinError, spawn_blocking};

use super::Reservation;
use super::lanes::Slot;
use crate::mutex::Mutex;

tokio::task_local! {
    static CLAIM: Option<Claim>;
}

/// One run of a job. Its slot is free once no thread works for it any more.
#[derive(Clone, Debug)]
pub(super) struct Claim(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    slot: Option<Slot>,
    used_bytes: usize,
    /// All that was ever charged for.
    total_bytes: usize,
    /// How a charge first failed. Every later one fails too.
    shortfall: Option<Shortfall>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Shortfall {
    pub(super) needed_bytes: usize,
    /// Whether the job was still a small one, and only found the small lane's memory taken.
    pub(super) is_small: bool,
}

impl Claim {
    pub(super) fn new(slot: Slot) -> Self {
        let state = State { slot: Some(slot), used_bytes: 0, total_bytes: 0, shortfall: None };
        Self(Arc::new(Mutex::new(state)))
    }

    fn current() -> Option<Self> {
        CLAIM.try_with(Clone::clone).ok().flatten()
    }

    pub(super) fn scope<F: Future>(&self, job: F) -> impl Future<Output = F::Output> + use<F> {
        CLAIM.scope(Some(self.clone()), job)
    }

    /// Gives up its slot and keeps its memory. If a charge has failed, says how.
    pub(super) fn finish(self) -> Result<Reservation, Shortfall> {
        let mut state = self.0.lock();
        match state.shortfall {
            Some(shortfall) => Err(shortfall),
            None => Ok(state.slot.take().map(|slot| slot.reservation).unwrap_or_default()),
        }
    }

    fn add(&self, bytes: usize) -> Result<(), OverBudget> {
        let state = &mut *self.0.lock();
        let needed = state.used_bytes.saturating_add(bytes);
        state.total_bytes = state.total_bytes.saturating_add(bytes);
        let total = state.total_bytes;
        if state.shortfall.is_some()
            || !state.slot.as_mut().is_some_and(|slot| slot.try_cover(needed, total))
        {
            let is_small = state.slot.as_ref().is_some_and(|slot| slot.is_small(needed, total));
            state.shortfall.get_or_insert(Shortfall { needed_bytes: needed, is_small });
            return Err(OverBudget);
        }
        state.used_bytes = needed;
        Ok(())
    }
}

/// Memory that a job uses until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    claim: Option<Claim>,
    bytes: usize,
}

/// An empty charge of the current job.
impl Default for Charge {
    fn default() -> Self {
        Self { claim: Claim::current(), bytes: 0 }
    }
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn add(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.claim.iter().try_for_each(|claim| claim.add(bytes))?;
        self.bytes += bytes;
        Ok(())
    }

    /// Makes it `bytes` in all.
    pub(crate) fn resize(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.release(self.bytes.saturating_sub(bytes));
        self.add(bytes - self.bytes)
    }

    /// Takes over another charge of the same job.
    pub(crate) fn merge(&mut self, other: Self) {
        self.bytes += other.bytes;
        other.keep();
    }

    /// Makes it last until the job ends.
    pub(crate) fn keep(mut self) {
        self.bytes = 0;
    }

    fn release(&mut self, bytes: usize) {
        self.claim.iter().for_each(|claim| claim.0.lock().used_bytes -= bytes);
        self.bytes -= bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

/// Charges the current job for what is about to be allocated.
pub(crate) fn charge(bytes: usize) -> Result<Charge, OverBudget> {
    let mut charge = Charge::default();
    charge.add(bytes).map(|()| charge)
}

/// The same, with a charge that lasts until the job ends.
pub(crate) fn keep(bytes: usize) -> Result<(), OverBudget> {
    charge(bytes).map(Charge::keep)
}

/// Fails if any charge of the job has.
pub(crate) fn check() -> Result<(), OverBudget> {
    keep(0)
}

/// Runs `work`, and gives the charge for all that it has decoded.
pub(crate) fn metered<T>(work: impl FnOnce() -> T) -> (T, Charge) {
    let charge = Rc::new(RefCell::new(Charge::default()));
    let growing = charge.clone();
    let output = meter::metered(move |bytes| growing.borrow_mut().add(bytes), work);
    (output, charge.take())
}

/// The same, on a thread where it holds up no other request.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(T, Charge), JoinError> {
    let claim = Claim::current();
    spawn_blocking(move || CLAIM.sync_scope(claim, || metered(work))).await
}

/// Runs part of the current job on a thread of its own. A large query computes for seconds between
/// its waits, and a few would take all of the runtime's threads. Dropping this ends `work`.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, JoinError> {
    let work = CLAIM.scope(Claim::current(), work);
    let (_wanted, abandoned) = oneshot::channel::<()>();
    let runtime = Handle::current();
    let run = async {
        tokio::select! {
            biased;
            _ = abandoned => None,
            output = work => Some(output),
        }
    };
    let output = spawn_blocking(move || runtime.block_on(run)).await?;
    Ok(output.expect("it is abandoned only once nobody waits for it"))
}
