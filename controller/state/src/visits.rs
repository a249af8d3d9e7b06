//! Counts the records, conditions and index entries that are looked at. Only the test of cost has the counter.

#[cfg(test)]
thread_local! {
    pub static VISITS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub fn count_visit() {
    #[cfg(test)]
    VISITS.set(VISITS.get() + 1);
}
