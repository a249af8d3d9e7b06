//! What rota works with.

pub mod features;
pub mod hostlist;
pub mod text;
pub mod units;

/// The configuration of every property test: the same cases on each run, unless
/// `PROPTEST_RNG_SEED` names others.
#[macro_export]
macro_rules! seeded {
    () => {{
        use proptest::test_runner::{Config, RngSeed};
        let config = Config { failure_persistence: None, ..Config::default() };
        let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
        Config { rng_seed, ..config }
    }};
}
