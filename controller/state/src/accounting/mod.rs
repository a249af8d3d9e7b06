//! What the state records of the past: events, sums for reports, and the fading use that fair-share reads.

mod charges;
mod journal;
mod tallies;

pub use self::charges::{Charge, Charges, OverdueFrom, Payer, Run};
pub use self::journal::{EventPage, Journal, Totals, WAIT_BUCKETS, about_tasks};
pub use self::tallies::{QUARTER, Quarter, Tallies, tally_of};
