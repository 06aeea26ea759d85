//! Whether the API server reaches the webhook. It fails open without a word, so only an answer proves that.

use std::time::Duration;

use ebbtide_text::causes;
use http::{Request, header};
use serde_json::json;
use tokio::time::timeout;

use crate::cluster::pods;
use crate::config::WebhookMode;

/// The probe is a dry run of this pod's eviction. There is no such pod, but webhooks are asked before that is found out.
pub const POD: &str = "ebbtide-webhook-probe";
/// Longer than the API server waits for the webhook.
const TIMEOUT: Duration = Duration::from_secs(15);

/// The webhook admits it with this warning, which the API server passes on.
pub fn answer(mode: WebhookMode) -> &'static str {
    match mode {
        WebhookMode::Protect => "the eviction webhook of ebbtide has answered, and protects",
        WebhookMode::Report => "the eviction webhook of ebbtide has answered, and only reports",
    }
}

/// The mode of the daemon that has answered, or why none has.
pub async fn send(client: &kube::Client, namespace: &str) -> Result<WebhookMode, String> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": POD}});
    let request = Request::post(pods::path(namespace, POD) + "/eviction?dryRun=All");
    let request =
        request.header(header::CONTENT_TYPE, "application/json").body(eviction.to_string().into_bytes().into());
    let reply = timeout(TIMEOUT, client.send(request.map_err(|error| causes(&error))?)).await;
    let reply = reply.map_err(|_| "the API server did not answer the probe")?.map_err(|error| causes(&error))?;
    let warnings = || reply.headers().get_all(header::WARNING).iter().filter_map(|warning| warning.to_str().ok());
    let has_answered = |mode: &WebhookMode| warnings().any(|text| text.contains(answer(*mode)));
    match reply.status().as_u16() {
        _ if let Some(mode) = [WebhookMode::Protect, WebhookMode::Report].into_iter().find(has_answered) => Ok(mode),
        404 => Err("the API server does not reach it, so other tools' drains are not protected".into()),
        _ => Err(format!("the API server answered the probe with {}", reply.status())),
    }
}
