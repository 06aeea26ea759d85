//! Probes the eviction webhook, as the daemon does.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, ResourceExt};

use super::Report;
use crate::cluster::api::Api;
use crate::cluster::lease;
use crate::config::{Config, WebhookMode};
use crate::webhook::probe;
use crate::webhook::registration::{MISSING, Registration};

pub async fn check(client: &Client, config: &Config, namespace: &str, report: &mut Report) {
    let Some(webhook) = config.webhook() else { return };
    match probe::send(client, namespace).await {
        Ok(_) if is_paused(client, namespace).await => {
            let text = "the API server reaches it, but ebbtide is paused, so every eviction is admitted";
            report.warn("webhook", text, "run `ebbtide resume`")
        }
        Ok(WebhookMode::Protect) => {
            report.ok("webhook", "the API server reaches it, so other tools' drains are protected")
        }
        Ok(WebhookMode::Report) => {
            report.ok("webhook", "the API server reaches it, and other tools' drains are only recorded")
        }
        Err(_) if matches!(Registration::read(&Api::new(client.clone(), || false)).await, Ok(None)) => {
            report.fail("webhook", MISSING, "install the chart, or run a daemon that has eviction_webhook.url");
        }
        Err(cause) => {
            let fix = format!(
                "see that a daemon is ready and what its /readyz says, and let the control plane reach its port {}; \
                 on an overlay network that takes hostNetwork",
                webhook.listen.port()
            );
            report.fail("webhook", cause, fix);
        }
    }
}

async fn is_paused(client: &Client, namespace: &str) -> bool {
    let found = kube::Api::<Lease>::namespaced(client.clone(), namespace).get(lease::NAME).await;
    found.is_ok_and(|found| lease::pause_in(found.annotations()).is_some())
}
