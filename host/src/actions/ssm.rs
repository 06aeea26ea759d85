//! SSM Run Command: a named document on the leaving instance.

use std::collections::HashMap;

use aws_config::SdkConfig;
use ebbtide_sdk::{Duration, RunResult};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::config::{Action, Flaw, flaw};
use super::template::{self, Landing};
use super::{Call, Remember, event, retry};
use crate::aws::AwsError;
use crate::aws::client::{Client, SSM};
use crate::clock;

/// The range that SSM allows for `TimeoutSeconds`.
const START_WITHIN: (u64, u64) = (30, 2_592_000);

/// How long before the end of a run its command is cancelled: the run is dropped at its end, and can do nothing then.
const CANCEL_AHEAD: Duration = Duration::millis(500);

pub struct Ssm {
    action: Action,
    client: Client,
}

/// Why a command has no id.
enum Unsent {
    /// Another attempt is safe, and may fare better.
    Refused(String),
    Final(String),
}

/// How far a command has come.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Invocation {
    status: Option<String>,
    /// Negative until the script has run.
    response_code: Option<i32>,
    standard_output_content: Option<String>,
    standard_error_content: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listed {
    command_invocations: Vec<Steps>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Steps {
    status: Option<String>,
    command_plugins: Option<Vec<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Step {
    name: Option<String>,
    response_code: Option<i32>,
    output: Option<String>,
}

/// Checks the document's name and the parameters' templates.
pub fn check(action: &Action) -> Result<(), Flaw> {
    if action.document.as_deref().unwrap_or_default().trim().is_empty() {
        return Err(flaw("document", "is required"));
    }
    for (name, lines) in &action.parameters {
        for line in lines.as_slice() {
            template::check(line, Landing::Command, [].iter())
                .map_err(|reason| flaw(&format!("parameters.{name}"), reason))?;
        }
    }
    Ok(())
}

impl Ssm {
    pub fn new(action: Action, sdk: &SdkConfig) -> Self {
        Self { action, client: Client::new(sdk, SSM) }
    }

    pub async fn perform(&self, call: &Call, remember: Remember<'_>, result: &mut RunResult) {
        let (mut resume, mut pauses) = (call.resume.clone(), retry::pauses(&call.run));
        loop {
            result.attempts += 1;
            let sent = match resume.take() {
                Some(id) => Ok(id),
                None => self.send(call).await.inspect(|id| remember(id.clone())),
            };
            match sent {
                Ok(id) => {
                    let left = (call.until - CANCEL_AHEAD) - clock::now();
                    if tokio::time::timeout(left.into(), self.follow(call, &id, result)).await.is_err() {
                        return self.cancel(call, &id, result);
                    }
                }
                Err(Unsent::Refused(error)) => result.error = error,
                Err(Unsent::Final(error)) => return result.error = error,
            }
            match pauses.next() {
                Some(pause) if !result.ok => tokio::time::sleep(pause).await,
                _ => return,
            }
        }
    }

    async fn send(&self, call: &Call) -> Result<String, Unsent> {
        let (event, mut parameters) = (event::of(call), HashMap::new());
        for (name, lines) in &self.action.parameters {
            let lines = lines.as_slice().iter().map(|line| template::render(line, Landing::Command, &event));
            let lines = lines
                .collect::<Result<Vec<_>, _>>()
                .map_err(|reason| Unsent::Final(format!("parameters.{name}: {reason}")))?;
            parameters.insert(name.clone(), lines);
        }
        let command = json!({
            "InstanceIds": [call.drain.instance_id],
            "DocumentName": self.action.document,
            "DocumentVersion": self.action.document_version,
            "Parameters": parameters,
            "Comment": format!("ebbtide {}", call.id()),
            "TimeoutSeconds": (call.until - clock::now()).as_seconds().clamp(START_WITHIN.0, START_WITHIN.1),
        });
        match self.client.call::<Value>("SendCommand", command).await {
            Ok(sent) => {
                let id = sent["Command"]["CommandId"].as_str();
                id.map(String::from).ok_or(Unsent::Final("SSM gave no command id".into()))
            }
            Err(error) if error.code == "InvalidInstanceId" => Err(Unsent::Refused(format!(
                "the instance is not running, or its SSM agent is not connected ({error})"
            ))),
            // SendCommand has no idempotency token, so sending again could start a second copy beside the first.
            Err(error) if may_have_arrived(&error) => {
                Err(Unsent::Final(format!("the command may have been started, so it is not sent again ({error})")))
            }
            Err(error) => Err(Unsent::Refused(error.to_string())),
        }
    }

    /// Waits for a command to end. A failed look says nothing about it, and is simply repeated.
    async fn follow(&self, call: &Call, id: &str, result: &mut RunResult) {
        result.error = format!("command {id} has not shown up");
        for looks in 0.. {
            retry::before_look(looks).await;
            match self.look(&call.drain.instance_id, id).await {
                Ok(Invocation {
                    status: Some(status),
                    response_code,
                    standard_output_content,
                    standard_error_content,
                }) => {
                    result.ok = status == "Success";
                    result.code = response_code.filter(|code| *code >= 0);
                    result.body = standard_output_content.unwrap_or_default();
                    result.error = match standard_error_content.unwrap_or_default().trim() {
                        _ if result.ok => String::new(),
                        "" => format!("command {id}: {status}"),
                        complaint => format!("command {id}: {status}: {complaint}"),
                    };
                    if matches!(status.as_str(), "Success" | "Failed" | "TimedOut" | "Cancelled") {
                        return;
                    }
                }
                Ok(_) => {}
                Err(error) => result.error = format!("command {id} cannot be read: {error}"),
            }
        }
    }

    /// It has no status while SSM, which is eventually consistent, does not know the command.
    async fn look(&self, instance: &str, id: &str) -> Result<Invocation, AwsError> {
        match self.client.call("GetCommandInvocation", json!({"CommandId": id, "InstanceId": instance})).await {
            Err(error) if error.code == "InvocationDoesNotExist" => Ok(Invocation::default()),
            Err(error) if error.code == "InvalidPluginName" => self.look_at_steps(instance, id).await,
            other => other,
        }
    }

    /// For a document of several steps, of which `GetCommandInvocation` shows only one that is named.
    async fn look_at_steps(&self, instance: &str, id: &str) -> Result<Invocation, AwsError> {
        let question = json!({"CommandId": id, "InstanceId": instance, "Details": true});
        let listed: Listed = self.client.call("ListCommandInvocations", question).await?;
        let found = listed.command_invocations.into_iter().next().unwrap_or_default();
        let steps = found.command_plugins.unwrap_or_default();
        let failed = steps.iter().find(|step| step.response_code > Some(0));
        let outputs: Vec<_> = steps.iter().filter_map(|step| step.output.as_deref()).collect();
        Ok(Invocation {
            status: found.status,
            response_code: failed.or(steps.last()).and_then(|step| step.response_code),
            standard_output_content: Some(outputs.join("\n")),
            standard_error_content: failed.and_then(|step| step.name.as_ref()).map(|name| format!("step {name}")),
        })
    }

    /// `TimeoutSeconds` only limits the wait for a start, so a script that outlasts its run has to be stopped.
    fn cancel(&self, call: &Call, id: &str, result: &mut RunResult) {
        result.error = format!("timed out: {}", result.error);
        let command = json!({"CommandId": id, "InstanceIds": [call.drain.instance_id]});
        let (client, id) = (self.client.clone(), id.to_owned());
        tokio::spawn(async move {
            if let Err(error) = client.call::<IgnoredAny>("CancelCommand", command).await {
                tracing::warn!(command = id, %error, "cannot cancel an SSM command that timed out");
            }
        });
    }
}

/// Anything but a refusal, or a connection that was never made.
fn may_have_arrived(error: &AwsError) -> bool {
    error.code.starts_with("Internal") || error.code == "Unreachable" && !error.message.contains("(Connect)")
}
