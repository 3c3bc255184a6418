//! Lets a caller bound the memory that decoding takes.
//!
//! Stored and sent profiles are compressed, so their size says little about what they decode to.
//! Decoders therefore [`charge`] for memory before they allocate it. Inside [`metered`], the caller
//! may refuse, and the decoder then fails with [`OverBudget`]. Outside it, every charge passes.

use std::cell::RefCell;

/// Small charges are gathered into one of this size.
const LEAST_REQUEST_BYTES: usize = 64 << 10;

/// The caller of [`metered`] has no more memory to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it does not fit in the memory that is left for it")]
pub struct OverBudget;

struct Meter {
    request: Box<dyn Fn(usize) -> Result<(), OverBudget>>,
    /// Granted, and not yet spent. `None` once a request was refused.
    credit: Option<usize>,
    /// The most rows that each table has been charged for.
    rows: Vec<(&'static str, usize)>,
}

thread_local! {
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
}

/// Puts the outer meter back, even after a panic.
struct Restore(Option<Meter>);

impl Drop for Restore {
    fn drop(&mut self) {
        METER.set(self.0.take());
    }
}

/// Runs `work`, and calls `request` with the bytes that it is about to need. Nothing is given back
/// meanwhile, so the sum is a bound on the peak.
pub fn metered<T>(
    request: impl Fn(usize) -> Result<(), OverBudget> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    let meter = Meter { request: Box::new(request), credit: Some(0), rows: Vec::new() };
    let _outer = Restore(METER.replace(Some(meter)));
    work()
}

/// Asks for memory. Once one charge has failed, so does every later one, even of 0 bytes.
pub fn charge(bytes: usize) -> Result<(), OverBudget> {
    METER.with_borrow_mut(|meter| meter.as_mut().map_or(Ok(()), |meter| meter.spend(bytes)))
}

/// For a table that has grown to `rows`. Only the rows past its earlier size are charged for.
pub(crate) fn charge_rows(
    table: &'static str,
    rows: usize,
    row_bytes: usize,
) -> Result<(), OverBudget> {
    METER.with_borrow_mut(|meter| {
        let Some(meter) = meter else { return Ok(()) };
        let known = meter.rows.iter().position(|(name, _)| *name == table);
        let index = known.unwrap_or_else(|| {
            meter.rows.push((table, 0));
            meter.rows.len() - 1
        });
        let added = rows.saturating_sub(meter.rows[index].1);
        meter.rows[index].1 += added;
        meter.spend(added.saturating_mul(row_bytes))
    })
}

impl Meter {
    fn spend(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let mut credit = self.credit.take().ok_or(OverBudget)?;
        if bytes > credit {
            let wanted = (bytes - credit).max(LEAST_REQUEST_BYTES);
            (self.request)(wanted)?;
            credit += wanted;
        }
        self.credit = Some(credit - bytes);
        Ok(())
    }
}
