//! Opens the files that processes really have mapped, in their own view, and closes them when
//! those processes have gone.

mod content;
pub(crate) mod debug_paths;
mod identity;
mod inspect;
mod listing;
mod open;
mod release;

pub(crate) use self::identity::{CodeFile, Condition};
pub(crate) use self::inspect::{FileRequest, Inspected, Inspection, Inspectors};
pub(crate) use self::listing::list_named;
pub(crate) use self::open::{Borrower, Loan, OpenFile, OpenId};
pub(crate) use self::release::{Demand, Due, GRACE, OpenFiles};

/// How many distinct files are known at once.
pub(crate) const MAX_FILES: usize = 4096;
/// How many are open at once, counting each container's apart.
const MAX_OPEN_FILES: usize = 16 * MAX_FILES;
