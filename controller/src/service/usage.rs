//! Sums the use of a period from its quarters of an hour.

use std::collections::BTreeMap;
use std::io;

use rota_proto::{GetUsageRequest, Tally, UsageReply};
use rota_state::{QUARTER_MS, State};

use crate::store::History;

pub fn sum(state: &State, history: &History, request: GetUsageRequest) -> io::Result<UsageReply> {
    let until_ms = Some(request.until_ms).filter(|&end| end > 0).unwrap_or(u64::MAX);
    let [first, end] = [request.since_ms, until_ms].map(|time| time - time % QUARTER_MS);
    let open = Some(state.open_quarter()).filter(|open| (first..end).contains(&open.start_ms));
    let mut sums = BTreeMap::<_, Tally>::new();
    for quarter in history.quarters(first..end, state.header().history_length).chain(open.map(Ok)) {
        for mut tally in quarter?.tallies {
            let payer = (std::mem::take(&mut tally.user), std::mem::take(&mut tally.account));
            sums.entry(payer).or_default().add(&tally);
        }
    }
    Ok(UsageReply { tallies: sums.into_iter().map(|((user, account), sum)| Tally { user, account, ..sum }).collect() })
}
