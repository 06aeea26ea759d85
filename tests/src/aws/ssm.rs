//! Systems Manager's Run Command, with scripted results.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::wire::{Reply, Request, refuse};
use super::{Aws, State, uuid};

const LONGEST_STDOUT: usize = 24_000;
const LONGEST_STDERR: usize = 8_000;

/// What running a document does. The default succeeds at once and prints nothing.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// How long it stays `InProgress`.
    pub takes: Duration,
    /// Its exit code; any but 0 ends as `Failed`.
    pub code: i32,
    /// What it prints.
    pub stdout: String,
    /// What it complains of.
    pub stderr: String,
    /// The names of its steps. With several, `GetCommandInvocation` needs one as `PluginName`.
    pub steps: Vec<String>,
    /// A final status other than the exit code's, such as `TimedOut`.
    pub status: Option<&'static str>,
}

/// One run of a document on one instance.
#[derive(Clone, Debug)]
pub struct SsmCommand {
    /// The command's id.
    pub id: String,
    /// The instance's id.
    pub instance: String,
    /// The document's name.
    pub document: String,
    /// The parameters, as sent.
    pub parameters: Value,
    /// When it was sent.
    pub sent: Instant,
    /// Whether it was cancelled before it had finished.
    pub cancelled: bool,
    script: Script,
    looked_up: bool,
}

#[derive(Default)]
pub(super) struct Ssm {
    scripts: HashMap<String, Script>,
    commands: Vec<SsmCommand>,
}

impl SsmCommand {
    fn finished(&self) -> bool {
        !self.cancelled && self.sent.elapsed() >= self.script.takes
    }

    fn status(&self) -> &'static str {
        match (self.cancelled, self.finished()) {
            (true, _) => "Cancelled",
            (_, false) => "InProgress",
            _ => self.script.status.unwrap_or(if self.script.code == 0 { "Success" } else { "Failed" }),
        }
    }

    fn code(&self) -> i32 {
        if self.finished() { self.script.code } else { -1 }
    }

    fn printed(&self, text: &str, most: usize) -> String {
        text.chars().take(if self.finished() { most } else { 0 }).collect()
    }

    fn invocation(&self) -> Value {
        json!({
            "CommandId": self.id, "InstanceId": self.instance, "DocumentName": self.document,
            "Status": self.status(), "StatusDetails": self.status(),
        })
    }
}

impl State {
    pub(super) fn ssm(&mut self, request: &Request) -> Reply {
        if request.action == "SendCommand" {
            return self.send_command(request);
        }
        let instance = request.text("InstanceId");
        let mut runs = (self.ssm.commands.iter_mut())
            .filter(|run| run.id == request.text("CommandId") && (instance.is_empty() || run.instance == instance));
        match request.action.as_str() {
            "GetCommandInvocation" => {
                // The service is eventually consistent, so the first look always comes too early.
                let Some(run) = runs.next().and_then(|run| std::mem::replace(&mut run.looked_up, true).then_some(run))
                else {
                    return refuse("InvocationDoesNotExist", "");
                };
                if run.script.steps.len() > 1 && !run.script.steps.iter().any(|step| step == request.text("PluginName"))
                {
                    return refuse("InvalidPluginName", "");
                }
                let mut invocation = run.invocation();
                invocation["ResponseCode"] = run.code().into();
                invocation["StandardOutputContent"] = run.printed(&run.script.stdout, LONGEST_STDOUT).into();
                invocation["StandardErrorContent"] = run.printed(&run.script.stderr, LONGEST_STDERR).into();
                Ok(invocation)
            }
            "ListCommandInvocations" => {
                let invocations = runs.map(|run| {
                    let mut invocation = run.invocation();
                    if request.params["Details"] == true {
                        let only = ["aws:runShellScript".to_owned()];
                        let steps = if run.script.steps.is_empty() { &only[..] } else { &run.script.steps };
                        let output = run.printed(&run.script.stdout, 2500);
                        let (status, code) = (run.status(), run.code());
                        let step =
                            |name| json!({"Name": name, "Status": status, "ResponseCode": code, "Output": output});
                        invocation["CommandPlugins"] = steps.iter().map(step).collect();
                    }
                    invocation
                });
                Ok(json!({"CommandInvocations": invocations.collect::<Vec<_>>()}))
            }
            "CancelCommand" => match runs.map(|run| run.cancelled = !run.finished()).count() {
                0 => refuse("InvalidCommandId", ""),
                _ => Ok(json!({})),
            },
            _ => request.unsupported(),
        }
    }

    /// There is no idempotency token: every call runs the document again.
    fn send_command(&mut self, request: &Request) -> Reply {
        let (ids, document, id) = (request.texts("InstanceIds"), request.text("DocumentName"), uuid());
        let timeout = request.number("TimeoutSeconds").unwrap_or(3600);
        if !(1..=50).contains(&ids.len()) || !(30..=2_592_000).contains(&timeout) {
            return refuse(
                "ValidationException",
                "A command takes 1 to 50 instances, and a timeout of 30 to 2592000 s",
            );
        }
        if ids.iter().any(|id| self.instances.get(*id).is_none_or(|instance| instance.state != "running")) {
            return refuse("InvalidInstanceId", "Instances not in a valid state for account");
        }
        let script = self.ssm.scripts.get(document).cloned().unwrap_or_default();
        self.ssm.commands.extend(ids.iter().map(|&instance| SsmCommand {
            id: id.clone(),
            instance: instance.into(),
            document: document.into(),
            parameters: request.params["Parameters"].clone(),
            sent: Instant::now(),
            cancelled: false,
            script: script.clone(),
            looked_up: false,
        }));
        Ok(json!({"Command": {"CommandId": id, "DocumentName": document, "InstanceIds": ids, "Status": "Pending"}}))
    }
}

impl Aws {
    /// Sets what an SSM document does from now on.
    pub fn script(&self, document: &str, script: Script) {
        self.state().ssm.scripts.insert(document.into(), script);
    }

    /// Every run of a document so far.
    pub fn commands(&self) -> Vec<SsmCommand> {
        self.state().ssm.commands.clone()
    }
}
