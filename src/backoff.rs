//! Delays between tries: doubling, with jitter at the cap too, so that a fleet does not retry in step.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max, failures: 0 }
    }

    /// For parts of the gateway that wait on each other, where a retry is cheap.
    pub const fn brisk() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// Counts a failure, and says how long to wait after it.
    pub fn fail(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.delay(self.failures)
    }

    /// The wait after this many failures in a row: between half and all of the doubled, capped delay.
    pub fn delay(&self, failures: u32) -> Duration {
        let ceiling = self.initial.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.max);
        ceiling - (ceiling / 2).mul_f64(fastrand::f64())
    }

    /// Forgets the failures if what just ended had lasted. A peer that accepts and drops at once stays backed off.
    pub fn reset_if_stable(&mut self, lasted: Duration) {
        if lasted >= self.max {
            self.reset();
        }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn delays_double_up_to_the_cap_and_keep_their_jitter(initial in 1..5000_u64, max in 1..100_000_u64, seed: u64) {
            fastrand::seed(seed);
            let (initial, max) = (Duration::from_millis(initial), Duration::from_millis(max));
            let mut backoff = Backoff::new(initial, max);
            let mut ceiling = initial.min(max);
            let delays: Vec<_> = (0..100).map(|_| backoff.fail()).collect();
            for delay in &delays {
                prop_assert!((ceiling / 2..=ceiling).contains(delay));
                ceiling = (ceiling * 2).min(max);
            }
            prop_assert!(delays[90..].iter().any(|delay| *delay != delays[99]));
        }

        #[test]
        fn only_a_stable_spell_resets(lasted in 0..20_u64) {
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
            (0..9).for_each(|_| _ = backoff.fail());
            backoff.reset_if_stable(Duration::from_secs(lasted));
            prop_assert_eq!(backoff.fail() <= Duration::from_secs(1), lasted >= 10);
        }
    }
}
