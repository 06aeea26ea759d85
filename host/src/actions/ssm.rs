//! SSM Run Command: a named document on the leaving instance.

use std::collections::HashMap;

use aws_config::SdkConfig;
use aws_sdk_ssm::Client;
use ebbtide_sdk::{Duration, RunResult};

use super::config::{Action, Flaw, flaw};
use super::template::{self, Landing};
use super::{Call, Remember, event, retry};
use crate::aws::{self, AwsError};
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
struct Invocation {
    status: String,
    /// Negative until the script has run.
    code: i32,
    output: String,
    complaint: String,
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
        Self { action, client: Client::new(sdk) }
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
                .collect::<Result<_, _>>()
                .map_err(|reason| Unsent::Final(format!("parameters.{name}: {reason}")))?;
            parameters.insert(name.clone(), lines);
        }
        let request = (self.client.send_command())
            .instance_ids(&call.drain.instance_id)
            .set_document_name(self.action.document.clone())
            .set_document_version(self.action.document_version.clone())
            .set_parameters(Some(parameters))
            .comment(format!("ebbtide {}", call.id()))
            .timeout_seconds((call.until - clock::now()).as_seconds().clamp(START_WITHIN.0, START_WITHIN.1) as i32);
        match aws::call("ssm", request.send()).await {
            Ok(sent) => sent
                .command
                .and_then(|command| command.command_id)
                .ok_or(Unsent::Final("SSM gave no command id".into())),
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
                Ok(Some(Invocation { status, code, output, complaint })) => {
                    (result.ok, result.code, result.body) = (status == "Success", (code >= 0).then_some(code), output);
                    result.error = match complaint.trim() {
                        _ if result.ok => String::new(),
                        "" => format!("command {id}: {status}"),
                        complaint => format!("command {id}: {status}: {complaint}"),
                    };
                    if matches!(status.as_str(), "Success" | "Failed" | "TimedOut" | "Cancelled") {
                        return;
                    }
                }
                Ok(None) => {}
                Err(error) => result.error = format!("command {id} cannot be read: {error}"),
            }
        }
    }

    /// `None` while SSM, which is eventually consistent, does not know the command.
    async fn look(&self, instance: &str, id: &str) -> Result<Option<Invocation>, AwsError> {
        let request = self.client.get_command_invocation().command_id(id).instance_id(instance);
        match aws::call("ssm", request.send()).await {
            Ok(found) => Ok(found.status.map(|status| Invocation {
                status: status.as_str().into(),
                code: found.response_code,
                output: found.standard_output_content.unwrap_or_default(),
                complaint: found.standard_error_content.unwrap_or_default(),
            })),
            Err(error) if error.code == "InvocationDoesNotExist" => Ok(None),
            Err(error) if error.code == "InvalidPluginName" => self.look_at_steps(instance, id).await,
            Err(error) => Err(error),
        }
    }

    /// For a document of several steps, of which `GetCommandInvocation` shows only one that is named.
    async fn look_at_steps(&self, instance: &str, id: &str) -> Result<Option<Invocation>, AwsError> {
        let request = self.client.list_command_invocations().command_id(id).instance_id(instance).details(true);
        let listed = aws::call("ssm", request.send()).await?;
        Ok(listed.command_invocations().first().and_then(|found| {
            let steps = found.command_plugins();
            let failed = steps.iter().find(|step| step.response_code > 0);
            Some(Invocation {
                status: found.status()?.as_str().into(),
                code: failed.or(steps.last()).map_or(-1, |step| step.response_code),
                output: steps.iter().filter_map(|step| step.output()).collect::<Vec<_>>().join("\n"),
                complaint: failed.and_then(|step| step.name()).map(|name| format!("step {name}")).unwrap_or_default(),
            })
        }))
    }

    /// `TimeoutSeconds` only limits the wait for a start, so a script that outlasts its run has to be stopped.
    fn cancel(&self, call: &Call, id: &str, result: &mut RunResult) {
        result.error = format!("timed out: {}", result.error);
        let request = self.client.cancel_command().command_id(id).instance_ids(&call.drain.instance_id);
        let id = id.to_owned();
        tokio::spawn(async move {
            if let Err(error) = aws::call("ssm", request.send()).await {
                tracing::warn!(command = id, %error, "cannot cancel an SSM command that timed out");
            }
        });
    }
}

/// Anything but a refusal, or a connection that was never made.
fn may_have_arrived(error: &AwsError) -> bool {
    error.code.starts_with("Internal") || error.code == "Unreachable" && !error.message.contains("(Connect)")
}
