//! What the cluster, AWS and the chat channel see while a node leaves, printed as it happens.

use std::collections::HashSet;
use std::time::Instant;

use console::{Color, style};
use ebbtide_tests::*;

use crate::APPS;

/// One thing that happened.
struct Line {
    at: Instant,
    witness: (&'static str, Color),
    text: String,
}

const CLUSTER: (&str, Color) = ("cluster", Color::Cyan);
const AWS: (&str, Color) = ("AWS", Color::Yellow);
const CHAT: (&str, Color) = ("chat", Color::Magenta);
const EBBTIDE: (&str, Color) = ("ebbtide", Color::Green);

/// Prints each thing once.
pub struct Timeline<'a> {
    stack: &'a Stack,
    chat: &'a Receiver,
    told: HashSet<String>,
}

/// A Deployment's pod's name, without its ReplicaSet's hash.
pub fn short(pod: &str) -> String {
    match pod.split('-').collect::<Vec<_>>()[..] {
        [app, _, suffix] => format!("{app}-{suffix}"),
        _ => pod.into(),
    }
}

impl<'a> Timeline<'a> {
    pub fn new(stack: &'a Stack, chat: &'a Receiver) -> Self {
        Self { stack, chat, told: HashSet::new() }
    }

    /// Prints what happens until the node is drained and every app is whole again.
    pub async fn follow(&mut self, node: &Node) {
        let start = Instant::now();
        loop {
            let status = self.stack.drain(&node.id).await.unwrap_or_default()["status"].take();
            let mut done = status["phase"] == "Completed";
            for (app, replicas, _) in APPS {
                done &=
                    self.stack.cluster.get(&format!("deployments/{app}")).await["status"]["readyReplicas"] == replicas;
            }
            let mut lines: Vec<_> =
                self.witnessed(node).chain(reported(&status, node)).filter(|line| line.at >= start).collect();
            lines.sort_by_key(|line| line.at);
            for Line { at, witness: (name, colour), text } in lines {
                if self.told.insert(text.clone()) {
                    println!("  {:5.1}s  {:7}  {text}", (at - start).as_secs_f32(), style(name).fg(colour));
                }
            }
            if done {
                return;
            }
            assert!(
                status["phase"] != "Failed" && start.elapsed() < PATIENCE,
                "the drain did not complete: {status:#}"
            );
            tokio::time::sleep(millis(100)).await;
        }
    }

    fn witnessed(&self, node: &Node) -> impl Iterator<Item = Line> {
        let cluster =
            self.stack.cluster.history().into_iter().filter_map(|Happening { at, change, name, node, .. }| {
                let text = match change {
                    Change::Cordoned => format!("{name} is cordoned"),
                    Change::Deleting => format!("{} is evicted from {node}", short(&name)),
                    Change::Ready => format!("{} is ready on {node}", short(&name)),
                    Change::NodeDeleted => format!("{name} is removed from the cluster"),
                    _ => return None,
                };
                Some(Line { at, witness: CLUSTER, text })
            });
        let aws = self.stack.aws.writes().into_iter().filter(|call| call.mentions(&node.id)).filter_map(|call| {
            let text = match call.name.as_str() {
                "elbv2:DeregisterTargets" => format!("the load balancer sends {} no new requests", node.name),
                "autoscaling:CompleteLifecycleAction" => format!("the hook is answered, and {} terminates", node.id),
                _ => return None,
            };
            Some(Line { at: call.at, witness: AWS, text })
        });
        let chat = self.chat.requests().into_iter();
        cluster.chain(aws).chain(chat.map(|request| Line {
            at: request.at,
            witness: CHAT,
            text: request.json()["text"].to_string(),
        }))
    }
}

/// What the Drain itself says: the plan's reason, the pods that have to wait, and the end.
fn reported(status: &Value, node: &Node) -> impl Iterator<Item = Line> {
    let moments = status["timeline"].as_array().into_iter().flatten().filter_map(|moment| {
        let message = moment["message"].as_str()?;
        let text = match moment["reason"].as_str()? {
            "DrainStarted" => format!("starts on {}: {message}", node.name),
            "EvictionBlocked" | "Cleared" => message.into(),
            "DrainCompleted" => format!("{} is drained", node.name),
            _ => return None,
        };
        let time: jiff::Timestamp = moment["time"].as_str()?.parse().ok()?;
        Some((Instant::now() - jiff::Timestamp::now().duration_since(time).unsigned_abs(), text))
    });
    moments.map(|(at, text)| Line { at, witness: EBBTIDE, text })
}
