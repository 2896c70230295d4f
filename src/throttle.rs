//! A token bucket, for every limit on a rate.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Throttle {
    per_second: f64,
    capacity: f64,
    /// Below zero when more was spent than there was.
    tokens: f64,
    counted_at: Instant,
}

impl Throttle {
    /// Starts full. It saves up for at most `burst`, but always for one token.
    pub fn new(per_second: f64, burst: Duration) -> Self {
        let capacity = (per_second * burst.as_secs_f64()).max(1.0);
        Self { per_second, capacity, tokens: capacity, counted_at: Instant::now() }
    }

    /// Saves up for a tenth of a second, so that the rate holds over short spans too.
    pub fn smooth(per_second: f64) -> Self {
        Self::new(per_second, Duration::from_millis(100))
    }

    /// How many whole tokens there are now.
    pub fn available(&mut self) -> u64 {
        let now = Instant::now();
        self.tokens = (self.tokens + (now - self.counted_at).as_secs_f64() * self.per_second).min(self.capacity);
        self.counted_at = now;
        self.tokens as u64
    }

    pub fn spend(&mut self, tokens: u64) {
        self.available();
        self.tokens -= tokens as f64;
    }

    /// When there will be a token.
    pub fn ready_at(&self) -> Instant {
        self.counted_at + Duration::from_secs_f64(((1.0 - self.tokens) / self.per_second).clamp(0.0, 1e9))
    }

    /// Waits for a token, then takes as many as there are, up to `most`.
    pub async fn take(&mut self, most: usize) -> usize {
        while self.available() == 0 {
            tokio::time::sleep_until(self.ready_at()).await;
        }
        let taken = self.available().min(most as u64);
        self.spend(taken);
        taken as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_rate_holds_and_idle_time_saves_only_a_burst() {
        let mut throttle = Throttle::smooth(100.0);
        tokio::time::sleep(Duration::from_secs(60)).await;
        let (start, mut taken) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_secs(10) {
            taken += throttle.take(usize::MAX).await;
        }
        assert!((1000..=1012).contains(&taken), "{taken}");
    }
}
