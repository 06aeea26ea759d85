//! Turns many single questions into few calls.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::Arc;

use governor::{Quota, RateLimiter};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::AwsError;

/// Calls at once. More than one, so that a call that hangs does not hold up the rest.
const WIDTH: usize = 4;

type Answer<V> = Result<Option<V>, AwsError>;

/// A lone question is sent at once. Those that come while calls are under way, or wait on the rate limit, share the next.
pub struct Batcher<K, V>(mpsc::UnboundedSender<(K, oneshot::Sender<Answer<V>>)>);

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Clone + Send + 'static> Batcher<K, V> {
    /// `call` gets from one to `size` distinct keys, at most `per_second` times a second.
    pub fn start<F>(size: usize, per_second: u32, call: impl Fn(Vec<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>, AwsError>> + Send + 'static,
    {
        let (sender, mut questions) = mpsc::unbounded_channel::<(K, oneshot::Sender<Answer<V>>)>();
        let limiter = RateLimiter::direct(Quota::per_second(NonZeroU32::new(per_second).unwrap_or(NonZeroU32::MIN)));
        let width = Arc::new(Semaphore::new(WIDTH));
        tokio::spawn(async move {
            while let Some(first) = questions.recv().await {
                let turn = width.clone().acquire_owned().await;
                limiter.until_ready().await;
                let mut askers: HashMap<K, Vec<_>> = HashMap::from([(first.0, vec![first.1])]);
                while askers.len() < size
                    && let Ok((key, asker)) = questions.try_recv()
                {
                    askers.entry(key).or_default().push(asker);
                }
                let answers = call(askers.keys().cloned().collect());
                tokio::spawn(async move {
                    let answers = answers.await;
                    drop(turn);
                    for (key, asker) in
                        askers.into_iter().flat_map(|(key, all)| all.into_iter().map(move |one| (key.clone(), one)))
                    {
                        let _ =
                            asker.send(answers.as_ref().map(|found| found.get(&key).cloned()).map_err(Clone::clone));
                    }
                });
            }
        });
        Self(sender)
    }

    /// `None` if the call succeeded and had nothing for this key.
    pub async fn ask(&self, key: K) -> Answer<V> {
        let (asker, answer) = oneshot::channel();
        let _ = self.0.send((key, asker));
        answer.await.unwrap_or_else(|_| Err(AwsError { code: "Stopped".into(), message: "shutting down".into() }))
    }
}
