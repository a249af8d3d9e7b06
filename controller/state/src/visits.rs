//! Counts the records, conditions and index entries that are looked at, for the test of cost. It does nothing elsewhere.

#[cfg(test)]
thread_local! {
    pub static VISITS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub fn count_visit() {
    #[cfg(test)]
    VISITS.set(VISITS.get() + 1);
}
