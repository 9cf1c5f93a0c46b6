//! The parent's side of a join.

mod admission;
mod federation;
mod issuing;
mod reception;
mod registrar;
mod tally;
mod upkeep;

pub(super) use admission::introduce;
pub use federation::merge_statements;
pub use issuing::Grant;
pub use reception::Admitted;
pub use registrar::{Contact, Registrar, Setup};
pub use tally::{Counts, Tally};
