//! SQS queues. Each message has a task of its own, so none waits behind another, and is deleted only once its notices
//! are safe.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName,
};
use backon::{BackoffBuilder, Retryable};
use ebbtide_sdk::Time;
use futures::StreamExt;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::message::{self, Message};
use super::{Adapters, Intake, Verdict};
use crate::aws::batch::Batcher;
use crate::aws::{AwsError, call};
use crate::clock;
use crate::config::Queue;
use crate::metrics::METRICS;
use crate::record::Entry;
use crate::retry;

/// The longest poll that SQS allows.
const LONG_POLL: i32 = 20;
/// Receivers that join the first while messages keep coming.
const EXTRA_RECEIVERS: usize = 3;
/// How long a message stays hidden, in seconds. Short, because that is how long a crash delays it.
const VISIBILITY: i32 = 10;
/// How often that is renewed while a message is held.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(4);
/// Messages held at once. More wait in the queue.
const MAX_HELD: usize = 10_000;
/// How long a notice that cannot be placed is held and tried again, before the queue gets it back.
const HOLD_TIMEOUT: Duration = Duration::from_mins(3);
/// The same on a shared queue, where its owner may be waiting for it.
const SHARED_HOLD_TIMEOUT: Duration = Duration::from_secs(2);
/// The notices of one message that are handled at once.
const NOTICES_AT_ONCE: usize = 200;
/// The most entries in a batch call, and a rate that only bounds a runaway.
const BATCH: (usize, u32) = (10, 1_000);

struct Reader<I> {
    intake: Arc<I>,
    queue: Queue,
    client: Client,
    /// By receipt handle. Both answer with the entries that failed.
    deletions: Batcher<String, String>,
    hidings: Batcher<(String, i32), String>,
    room: Arc<Semaphore>,
    busy: Notify,
}

/// Reads all queues for as long as the returned future is polled. The daemon is not ready until each has answered.
pub fn read_all<I: Intake>(intake: &Arc<I>) -> impl Future<Output = ()> + use<I> {
    let Adapters { config, aws, .. } = intake.adapters();
    let mut receivers = JoinSet::new();
    for (queue, aws) in config.queues.iter().filter_map(|queue| Some((queue, aws?))) {
        let client = Client::new(&crate::aws::beside_queue(aws.sdk, &queue.url));
        let reader = Arc::new(Reader::new(intake.clone(), queue.clone(), client));
        intake.expect_source(&reader.name());
        receivers.spawn(reader.clone().receive_always());
        for _ in 0..EXTRA_RECEIVERS {
            receivers.spawn(reader.clone().receive_while_busy());
        }
    }
    async move {
        if receivers.join_next().await.is_none() {
            std::future::pending().await
        }
    }
}

/// The failed entries of a batch call whose ids were positions in `keys`.
fn failures<K: Clone + Eq + std::hash::Hash>(keys: &[K], failed: Vec<BatchResultErrorEntry>) -> HashMap<K, String> {
    failed
        .into_iter()
        .filter_map(|entry| Some((keys.get(entry.id.parse::<usize>().ok()?)?.clone(), entry.code)))
        .collect()
}

impl<I: Intake> Reader<I> {
    fn new(intake: Arc<I>, queue: Queue, client: Client) -> Self {
        let delete = client.delete_message_batch().queue_url(queue.url.as_str());
        let deletions = Batcher::start(BATCH.0, BATCH.1, move |handles: Vec<String>| {
            let entries = handles.iter().enumerate().filter_map(|(id, handle)| {
                DeleteMessageBatchRequestEntry::builder().id(id.to_string()).receipt_handle(handle).build().ok()
            });
            let sent = call("sqs", delete.clone().set_entries(Some(entries.collect())).send());
            async move { Ok(failures(&handles, sent.await?.failed)) }
        });
        let hide = client.change_message_visibility_batch().queue_url(queue.url.as_str());
        let hidings = Batcher::start(BATCH.0, BATCH.1, move |changes: Vec<(String, i32)>| {
            let entries = changes.iter().enumerate().filter_map(|(id, (handle, seconds))| {
                let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id.to_string());
                entry.receipt_handle(handle).visibility_timeout(*seconds).build().ok()
            });
            let sent = call("sqs", hide.clone().set_entries(Some(entries.collect())).send());
            async move { Ok(failures(&changes, sent.await?.failed)) }
        });
        Self {
            intake,
            queue,
            client,
            deletions,
            hidings,
            room: Arc::new(Semaphore::new(MAX_HELD)),
            busy: Notify::new(),
        }
    }

    fn name(&self) -> String {
        format!("queue {}", self.queue.url)
    }

    async fn receive_always(self: Arc<Self>) {
        let backoff = retry::up_to(Duration::from_secs(4));
        let mut pauses = backoff.build();
        // A short poll says at once whether the queue works.
        let mut wait = 0;
        loop {
            let received = self.receive(wait).await;
            self.intake.report_source(&self.name(), received.as_ref().err().map(ToString::to_string));
            wait = if received.is_ok() { LONG_POLL } else { 0 };
            match received {
                Ok(0 | 1) => pauses = backoff.build(),
                Ok(_) => self.busy.notify_waiters(),
                Err(_) => tokio::time::sleep(pauses.next().unwrap_or_default()).await,
            }
        }
    }

    async fn receive_while_busy(self: Arc<Self>) {
        loop {
            self.busy.notified().await;
            while self.receive(1).await.is_ok_and(|count| count > 0) {}
        }
    }

    /// Starts a task for each message received, and says how many there were.
    async fn receive(self: &Arc<Self>, wait: i32) -> Result<usize, AwsError> {
        let Ok(mut room) = self.room.clone().acquire_many_owned(BATCH.0 as u32).await else { return Ok(0) };
        let limit = Duration::from_secs(wait.unsigned_abs().into()) + Duration::from_secs(10);
        let request = self.client.receive_message().queue_url(self.queue.url.as_str());
        let request =
            request.max_number_of_messages(BATCH.0 as i32).wait_time_seconds(wait).visibility_timeout(VISIBILITY);
        let request = request
            .message_system_attribute_names(MessageSystemAttributeName::ApproximateReceiveCount)
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        let patient =
            aws_sdk_sqs::Config::builder().timeout_config(TimeoutConfig::builder().operation_timeout(limit).build());
        let messages =
            call("sqs", request.customize().config_override(patient).send()).await?.messages.unwrap_or_default();
        let count = messages.len();
        for message in messages {
            let number = |name| message.attributes.as_ref().and_then(|all| all.get(&name)?.parse::<u64>().ok());
            let receives = number(MessageSystemAttributeName::ApproximateReceiveCount).unwrap_or(1);
            let sent =
                number(MessageSystemAttributeName::SentTimestamp).map_or_else(clock::now, Time::from_unix_millis);
            let entries = self.understand(message.body.as_deref().unwrap_or_default(), sent);
            let (reader, room, handle) = (self.clone(), room.split(1), message.receipt_handle.unwrap_or_default());
            tokio::spawn(async move {
                reader.handle(handle, entries, receives).await;
                drop(room);
            });
        }
        Ok(count)
    }

    fn understand(&self, body: &str, sent: Time) -> Vec<Entry> {
        let (content, entries) = match message::parse(body, sent) {
            Message::Notices(entries) => ("notices", entries),
            Message::Other(what) => {
                debug!(what, "a message that needs nothing done");
                ("other", Vec::new())
            }
            Message::Unconfirmed(topic) => {
                warn!(topic, "nothing arrives from this SNS topic until an operator confirms its subscription");
                ("other", Vec::new())
            }
            Message::Junk(why) => {
                info!(why, "junk on the queue");
                ("junk", Vec::new())
            }
        };
        METRICS.messages.with(&[content]).inc();
        entries
    }

    async fn handle(&self, handle: String, entries: Vec<Entry>, receives: u64) {
        let keep_hidden = async {
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                let _ = self.hidings.ask((handle.clone(), VISIBILITY)).await;
            }
        };
        let verdicts = futures::stream::iter(entries).map(|entry| self.place(entry)).buffer_unordered(NOTICES_AT_ONCE);
        let worst = tokio::select! {
            worst = verdicts.fold(Verdict::Taken, async |worst, verdict| worst.max(verdict)) => worst,
            () = keep_hidden => Verdict::CannotTell,
        };
        let kept = worst == Verdict::CannotTell || worst == Verdict::Another && self.queue.shared;
        if kept || self.intake.adapters().config.dry_run {
            let _ = self.hidings.ask((handle, release_delay(receives))).await;
            return;
        }
        // If this fails, the message comes again and is found to be a duplicate.
        if let Ok(Some(error)) | Err(AwsError { code: error, .. }) = self.deletions.ask(handle).await {
            warn!(error, "cannot delete a message");
        }
    }

    async fn place(&self, entry: Entry) -> Verdict {
        let until = Instant::now() + if self.queue.shared { SHARED_HOLD_TIMEOUT } else { HOLD_TIMEOUT };
        let submit = || async {
            let verdict = Box::pin(self.intake.submit(entry.clone())).await;
            if verdict == Verdict::CannotTell { Err(()) } else { Ok(verdict) }
        };
        let placed = submit.retry(retry::up_to(Duration::from_secs(10))).when(|()| Instant::now() < until);
        placed.await.unwrap_or(Verdict::CannotTell)
    }
}

/// How long a message that is given back stays hidden, in seconds. At first its owner should get it at once. But each
/// receive counts towards the dead-letter queue, so one that nobody takes comes round ever more slowly.
fn release_delay(receives: u64) -> i32 {
    match receives {
        0..=2 => 0,
        3..=4 => 1,
        5..=7 => 5,
        8..=12 => 15,
        _ => 60,
    }
}
