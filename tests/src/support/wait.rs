//! Waiting on conditions rather than on the clock.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long any wait may take. Generous, because it is only spent by a test that fails, and machines get overloaded.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Checks start quick, so that short waits stay short, and slow down to this, so that long ones cost little CPU.
const SLOWEST_CHECK: Duration = Duration::from_millis(200);

/// `n` seconds.
pub const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// `n` milliseconds.
pub const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// What a check may return: a `bool`, an `Option`, or a `Result` whose error says what was seen instead.
pub trait Check {
    /// What the wait yields.
    type Value;

    /// The value, or what was seen instead.
    fn verdict(self) -> Result<Self::Value, String>;
}

impl Check for bool {
    type Value = ();

    fn verdict(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Check for Option<T> {
    type Value = T;

    fn verdict(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".into())
    }
}

impl<T, E: Debug> Check for Result<T, E> {
    type Value = T;

    fn verdict(self) -> Result<T, String> {
        self.map_err(|seen| format!("{seen:?}"))
    }
}

/// Repeats `check` until it passes and returns its value. Panics after [`PATIENCE`], naming `what` and the last result.
pub async fn eventually<C: Check, F: Future<Output = C>>(what: &str, check: impl FnMut() -> F) -> C::Value {
    within(PATIENCE, what, check).await
}

/// [`eventually`] with a limit of its own, for work that is known to be long.
pub async fn within<C: Check, F: Future<Output = C>>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> C::Value {
    let mut last = String::from("no answer");
    let checks = async {
        let mut pause = millis(5);
        loop {
            match check().await.verdict() {
                Ok(value) => return value,
                Err(seen) => last = seen,
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(SLOWEST_CHECK);
        }
    };
    let result = tokio::time::timeout(limit, checks).await;
    result.unwrap_or_else(|_| panic!("waited {limit:?} in vain for: {what}\nlast seen: {last}"))
}

/// Panics unless `check` keeps passing for the whole of `period`: the way to show that something does not happen.
pub async fn throughout<C: Check, F: Future<Output = C>>(period: Duration, what: &str, mut check: impl FnMut() -> F) {
    let start = Instant::now();
    loop {
        let over = start.elapsed() >= period;
        if let Err(seen) = check().await.verdict() {
            panic!("after {:?} it no longer held that: {what}\nseen: {seen}", start.elapsed());
        }
        if over {
            return;
        }
        tokio::time::sleep(SLOWEST_CHECK / 2).await;
    }
}
