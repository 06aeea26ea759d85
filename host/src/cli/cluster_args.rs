//! The flags that say which cluster a command talks to.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use kube::Client;

use crate::cluster::transport;
use crate::config::Config;

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's credentials]
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
}

impl ClusterArgs {
    /// Connects as `kubectl` would.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        Ok(Client::try_from(transport::credentials(self.kubeconfig.as_deref(), self.context.as_deref()).await?)?)
    }

    /// Has the daemon with this config connect the same way.
    pub fn apply(self, config: &mut Config) {
        config.kubeconfig = self.kubeconfig.or(config.kubeconfig.take());
        config.context = self.context;
    }
}
