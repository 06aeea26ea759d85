//! SQS: standard queues with long polls, visibility, receipt handles and redrive.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use md5::{Digest, Md5};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::wire::{Refusal, Reply, Request, number, refuse, text};
use super::{ACCOUNT, Aws, QUEUE, REGION, Shared, State, uuid};
use crate::{eventually, millis, secs};

/// A send wakes a long poll at once; this is how soon one notices that a timer has run out.
const TICK: Duration = millis(50);
const LARGEST_MESSAGE: usize = 1 << 20;
const LONGEST_VISIBILITY: u64 = 43_200;

/// A message that has not been deleted.
#[derive(Clone, Debug)]
pub struct Message {
    /// Its id.
    pub id: String,
    /// Its body.
    pub body: String,
    /// How often it has been received.
    pub receives: u64,
    sent: Timestamp,
    visible: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    /// By serial number, which with the receive count makes the receipt handle.
    messages: BTreeMap<u64, Message>,
    sent: u64,
    attributes: BTreeMap<String, String>,
    arrivals: Arc<Notify>,
}

pub(super) fn arn(queue: &str) -> String {
    format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{queue}")
}

fn md5(body: &str) -> String {
    hex::encode(Md5::digest(body))
}

impl Queue {
    fn setting(&self, name: &str) -> u64 {
        self.attributes.get(name).and_then(|value| value.parse().ok()).unwrap_or_default()
    }

    fn push(&mut self, message: Message) {
        self.sent += 1;
        self.messages.insert(self.sent, message);
        self.arrivals.notify_waiters();
    }

    /// Deletes a message, or changes its visibility, by receipt handle.
    fn settle(&mut self, entry: &Value, delete: bool) -> Reply {
        let handle = text(&entry["ReceiptHandle"]).strip_prefix("receipt-").and_then(|rest| rest.split_once('-'));
        let Some((Ok(serial), Ok(receipt))) = handle.map(|(serial, receipt)| (serial.parse(), receipt.parse::<u64>()))
        else {
            return refuse("ReceiptHandleIsInvalid", "The input receipt handle is invalid.");
        };
        let current = self.messages.get_mut(&serial).filter(|message| message.receives == receipt);
        match (current, delete) {
            (Some(_), true) => drop(self.messages.remove(&serial)),
            // As at AWS, an old handle succeeds and deletes nothing.
            (None, true) => {}
            (Some(message), false) if message.visible > Instant::now() => {
                let Some(seconds @ ..=LONGEST_VISIBILITY) = number(&entry["VisibilityTimeout"]) else {
                    return refuse("InvalidParameterValue", "VisibilityTimeout must be between 0 and 43200.");
                };
                message.visible = Instant::now() + secs(seconds);
                self.arrivals.notify_waiters();
            }
            (_, false) => return refuse("MessageNotInflight", "The message is not in flight."),
        }
        Ok(json!({}))
    }

    fn batch(&mut self, entries: &[Value], delete: bool, fail_first: bool) -> Reply {
        match entries.len() {
            0 => return refuse("EmptyBatchRequest", "The batch has no entries."),
            11.. => return refuse("TooManyEntriesInBatchRequest", "A batch takes up to 10 entries."),
            count if entries.iter().map(|entry| &entry["Id"]).collect::<HashSet<_>>().len() < count => {
                return refuse("BatchEntryIdsNotDistinct", "Two entries have the same Id.");
            }
            _ => {}
        }
        let (mut successful, mut failed) = (Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let injected = fail_first && index == 0;
            match if injected { refuse("InternalError", "injected") } else { self.settle(entry, delete) } {
                Ok(_) => successful.push(json!({"Id": entry["Id"]})),
                Err(no) => failed
                    .push(json!({"Id": entry["Id"], "Code": no.code, "Message": no.message, "SenderFault": !injected})),
            }
        }
        Ok(json!({"Successful": successful, "Failed": failed}))
    }
}

impl State {
    fn queue(&mut self, name_or_url: &str) -> Result<&mut Queue, Refusal> {
        let queue = self.queues.get_mut(name_or_url.rsplit(['/', ':']).next().unwrap_or_default());
        queue.map_or_else(|| refuse("QueueDoesNotExist", "The specified queue does not exist."), Ok)
    }

    fn queue_url(&self, name: &str) -> String {
        format!("{}/{ACCOUNT}/{name}", self.url)
    }

    /// Returns the message's id. Like AWS's own senders, it drops what it cannot deliver.
    pub(super) fn send(&mut self, queue: &str, body: String) -> String {
        let id = uuid();
        if let Ok(queue) = self.queue(queue) {
            queue.push(Message { id: id.clone(), body, receives: 0, sent: Timestamp::now(), visible: Instant::now() });
        }
        id
    }

    pub(super) fn sqs(&mut self, request: &Request, fail_first_entry: bool) -> Reply {
        let url = request.text(if request.action == "GetQueueUrl" { "QueueName" } else { "QueueUrl" });
        let queue = self.queue(url)?;
        match request.action.as_str() {
            "GetQueueUrl" => Ok(json!({"QueueUrl": self.queue_url(url)})),
            "GetQueueAttributes" => {
                let now = Instant::now();
                let hidden = queue.messages.values().filter(|message| message.visible > now).count();
                let mut attributes = queue.attributes.clone();
                attributes.insert("ApproximateNumberOfMessages".into(), (queue.messages.len() - hidden).to_string());
                attributes.insert("ApproximateNumberOfMessagesNotVisible".into(), hidden.to_string());
                let wanted = request.texts("AttributeNames");
                attributes.retain(|name, _| wanted.contains(&"All") || wanted.contains(&name.as_str()));
                Ok(json!({"Attributes": attributes}))
            }
            "SendMessage" => match request.text("MessageBody") {
                body if body.is_empty() || body.len() > LARGEST_MESSAGE => {
                    refuse("InvalidParameterValue", "Bad message size.")
                }
                body => Ok(json!({"MessageId": self.send(url, body.into()), "MD5OfMessageBody": md5(body)})),
            },
            "DeleteMessage" => queue.settle(&request.params, true),
            "ChangeMessageVisibility" => queue.settle(&request.params, false),
            "DeleteMessageBatch" => queue.batch(request.list("Entries"), true, fail_first_entry),
            "ChangeMessageVisibilityBatch" => queue.batch(request.list("Entries"), false, fail_first_entry),
            _ => request.unsupported(),
        }
    }

    /// Hands out what is visible now, and moves what has been received too often to the dead-letter queue.
    fn take(&mut self, request: &Request, most: usize) -> Result<Vec<Value>, Refusal> {
        let queue = self.queue(request.text("QueueUrl"))?;
        let now = Instant::now();
        let visibility =
            secs(request.number("VisibilityTimeout").unwrap_or_else(|| queue.setting("VisibilityTimeout")));
        let redrive: Value = queue.attributes.get("RedrivePolicy").and_then(|it| it.parse().ok()).unwrap_or_default();
        let dead: Vec<_> = number(&redrive["maxReceiveCount"]).map_or_else(Vec::new, |limit| {
            queue.messages.extract_if(.., |_, message| message.visible <= now && message.receives >= limit).collect()
        });
        let wanted = [request.texts("AttributeNames"), request.texts("MessageSystemAttributeNames")].concat();
        let visible = queue.messages.iter_mut().filter(|(_, message)| message.visible <= now).take(most);
        let taken = visible
            .map(|(serial, message)| {
                message.receives += 1;
                message.visible = now + visibility;
                let attributes: BTreeMap<_, _> = [
                    ("ApproximateReceiveCount", message.receives.to_string()),
                    ("SentTimestamp", message.sent.as_millisecond().to_string()),
                ]
                .into_iter()
                .filter(|(name, _)| wanted.contains(&"All") || wanted.contains(name))
                .collect();
                json!({
                    "MessageId": message.id, "ReceiptHandle": format!("receipt-{serial}-{}", message.receives),
                    "Body": message.body, "MD5OfBody": md5(&message.body), "Attributes": attributes,
                })
            })
            .collect();
        if let Ok(target) = self.queue(text(&redrive["deadLetterTargetArn"])) {
            dead.into_iter().for_each(|(_, message)| target.push(message));
        }
        Ok(taken)
    }
}

pub(super) async fn receive(shared: &Shared, request: &Request) -> Reply {
    let (arrivals, usual_wait) = (shared.state().queue(request.text("QueueUrl")))
        .map(|queue| (queue.arrivals.clone(), queue.setting("ReceiveMessageWaitTimeSeconds")))?;
    let (most @ 1..=10, wait @ ..=20) =
        (request.number("MaxNumberOfMessages").unwrap_or(1), request.number("WaitTimeSeconds").unwrap_or(usual_wait))
    else {
        return refuse("InvalidParameterValue", "MaxNumberOfMessages is 1 to 10, and WaitTimeSeconds 0 to 20.");
    };
    let end = Instant::now() + secs(wait);
    loop {
        let arrival = arrivals.notified();
        let messages = shared.state().take(request, most as usize)?;
        if !messages.is_empty() {
            return Ok(json!({"Messages": messages}));
        }
        if Instant::now() >= end {
            return Ok(json!({}));
        }
        let _ = tokio::time::timeout(TICK, arrival).await;
    }
}

impl Aws {
    /// Creates a queue with AWS's default attributes, and returns its URL.
    pub fn add_queue(&self, name: &str) -> String {
        let attributes = [("QueueArn", &*arn(name)), ("VisibilityTimeout", "30"), ("MessageRetentionPeriod", "345600")]
            .map(|(name, value)| (name.into(), value.into()));
        self.state().queues.insert(name.into(), Queue { attributes: attributes.into(), ..Queue::default() });
        self.queue_url(name)
    }

    /// The URL of a queue, whether or not it exists.
    pub fn queue_url(&self, name: &str) -> String {
        self.state().queue_url(name)
    }

    /// Sets an attribute. `VisibilityTimeout`, `ReceiveMessageWaitTimeSeconds` and `RedrivePolicy` take effect.
    pub fn set_queue_attribute(&self, queue: &str, name: &str, value: &str) {
        self.state().queue(queue).expect("the queue").attributes.insert(name.into(), value.into());
    }

    /// Puts any text or JSON on the usual queue.
    pub fn send_raw(&self, body: impl ToString) {
        self.send_to(QUEUE, body);
    }

    /// Puts any text or JSON on a queue.
    pub fn send_to(&self, queue: &str, body: impl ToString) {
        let mut state = self.state();
        state.queue(queue).expect("the queue");
        state.send(queue, body.to_string());
    }

    /// The messages still on a queue, in flight or not.
    pub fn messages(&self, queue: &str) -> Vec<Message> {
        self.state().queue(queue).expect("the queue").messages.values().cloned().collect()
    }

    /// Waits until every message on the usual queue has been deleted.
    pub async fn queue_emptied(&self) {
        eventually("the queue is empty", || async {
            let left = self.state().queue(QUEUE).expect("the queue").messages.values().next().cloned();
            left.map_or(Ok(()), Err)
        })
        .await;
    }
}
