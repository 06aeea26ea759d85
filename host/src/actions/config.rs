//! Checks an `[actions.NAME]` table of the config, by trying its templates as a run would.

use super::{job_spec, pod, ssm, webhook};
pub use crate::config::actions::{Action, Kind, Text};

/// A key of an action, and what is wrong with it.
pub(super) type Flaw = (String, String);

impl Action {
    /// The first wrong key, and what is wrong with it. No secret is read.
    pub fn check(&self) -> Result<(), (String, String)> {
        let keys = [
            ("url", Kind::Webhook, self.url.is_some()),
            ("method", Kind::Webhook, self.method.is_some()),
            ("headers", Kind::Webhook, !self.headers.is_empty()),
            ("body", Kind::Webhook, self.body.is_some()),
            ("secrets", Kind::Webhook, !self.secrets.is_empty()),
            ("signing_key", Kind::Webhook, self.signing_key.is_some()),
            ("proxy", Kind::Webhook, self.proxy.is_some()),
            ("ca_file", Kind::Webhook, self.ca_file.is_some()),
            ("attempt_timeout", Kind::Webhook, self.attempt_timeout.is_some()),
            ("port", Kind::Pod, self.port.is_some()),
            ("path", Kind::Pod, self.path.is_some()),
            ("namespaces", Kind::Pod, !self.namespaces.is_empty()),
            ("pod_labels", Kind::Pod, !self.pod_labels.is_empty()),
            ("image", Kind::Job, self.image.is_some()),
            ("command", Kind::Job, self.command.is_some()),
            ("args", Kind::Job, self.args.is_some()),
            ("service_account", Kind::Job, self.service_account.is_some()),
            ("template", Kind::Job, self.template.is_some()),
            ("on_node", Kind::Job, self.on_node.is_some()),
            ("document", Kind::Ssm, self.document.is_some()),
            ("document_version", Kind::Ssm, self.document_version.is_some()),
            ("parameters", Kind::Ssm, !self.parameters.is_empty()),
        ];
        let shared = |key| self.kind == Kind::Pod && pod::WEBHOOK_KEYS.contains(key);
        if let Some((key, kind, _)) = keys.iter().find(|(key, kind, set)| *set && *kind != self.kind && !shared(key)) {
            return Err(flaw(key, format!("belongs to actions of type {kind:?}").to_lowercase()));
        }
        match self.kind {
            Kind::Webhook => webhook::check(self),
            Kind::Job => job_spec::base(self).map(drop),
            Kind::Ssm => ssm::check(self),
            Kind::Pod => pod::check(self),
        }
    }
}

pub(super) fn flaw(key: &str, reason: impl ToString) -> Flaw {
    (key.into(), reason.to_string())
}
