//! What the state records of use: what runs and waits, what fades, sums for reports, and events.

mod charges;
mod journal;
mod loads;
mod payers;
mod run_lengths;
mod tallies;

pub use self::charges::{Charge, Charges, Run};
pub use self::journal::{EventPage, Journal, Totals, WAIT_BUCKETS, about_tasks};
pub use self::loads::{Load, Loads};
pub use self::payers::{Part, Payer};
pub use self::run_lengths::RunLengths;
pub use self::tallies::{QUARTER, Quarter, Tallies, tally_of};
