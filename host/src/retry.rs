//! The core's back-off with jitter: for retries of calls, of watches and of actions.

use std::time::Duration;

use ebbtide_core::backoff;

/// An endless series of delays that double. Jitter keeps replicas from retrying in step.
pub struct Backoff {
    shortest: Duration,
    longest: Duration,
    taken: u32,
}

impl Backoff {
    /// Starts at a tenth of a second.
    pub fn up_to(longest: Duration) -> Self {
        Self::between(Duration::from_millis(100), longest)
    }

    pub(crate) fn between(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest, taken: 0 }
    }

    /// The delay that follows `earlier` others, for a caller that keeps only a count.
    pub(crate) fn after(&self, earlier: u32) -> Duration {
        // Jitter adds as much again.
        let least: Duration = backoff::doubled(self.shortest.into(), earlier, (self.longest / 2).into()).into();
        least.mul_f64(1.0 + fastrand::f64())
    }

    pub fn reset(&mut self) {
        self.taken = 0;
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next().unwrap_or_default()).await;
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        let delay = self.after(self.taken);
        self.taken = self.taken.saturating_add(1);
        Some(delay)
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        Self::reset(self);
    }
}
