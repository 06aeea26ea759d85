//! Checks that a config, the cluster and the AWS account fit together. Nothing is changed.

mod coverage;
mod hooks;
mod pattern;
mod queue;
mod rbac;
mod relabelled;
mod report;
mod rights;
mod rivals;
mod route;
mod rules;
mod services;
mod statements;
mod webhook;

use std::time::Duration;

use aws_config::SdkConfig;
use ebbtide_sdk::Setup;
use ebbtide_text::causes;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client};

pub use self::report::{Level, Report};
use crate::aws::call;
use crate::cluster::transport;
use crate::config::Config;
use crate::policy::{Chain, files};
use crate::record;

/// The client's own limits are minutes, too long for someone at a terminal.
const KUBERNETES_TIMEOUT: Duration = Duration::from_secs(20);

/// Who the daemon runs as, where that is not whoever runs the checks.
#[derive(Default)]
pub struct Subject {
    pub service_account: Option<String>,
    pub role_arn: Option<String>,
}

/// Makes every check that can be made.
pub async fn examine(config: &Config, mut subject: Subject) -> Report {
    let mut report = Report::default();
    let client = kubernetes(config, &mut report).await;
    let mut namespace = String::new();
    if let Some(client) = &client {
        namespace = config.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        crd(client, &mut report).await;
        rbac::check(client, config, &namespace, &mut subject, &mut report).await;
        webhook::check(client, config, &namespace, &mut report).await;
        rivals::check(client, config, &mut report).await;
    }
    let chain = policies(config, client.as_ref(), &mut report).await;

    let aws = if config.uses_aws() { aws(config, &mut report).await } else { None };
    let sdk = aws.as_ref().map(|(sdk, _)| sdk);
    // The webhook is all that a cluster outside AWS can have.
    if config.queues.is_empty() && config.poll.is_none() && (config.uses_aws() || config.webhook().is_none()) {
        let fix = "unless agents run on the nodes, add a [[queue]] made by `ebbtide enroll`, or [poll]";
        report.warn("sources", "the config has no queue and does not poll", fix);
    }
    if let Some(client) = client.clone().filter(|_| !config.actions.is_empty()) {
        match crate::actions::Actions::new(config, client, &namespace, sdk) {
            Ok(_) => report.ok("actions", "their secrets and certificates can be read"),
            Err(error) => report.warn("actions", format!("{error:#}"), "the daemon starts only where this can be read"),
        }
    }
    let mut instances = Vec::new();
    if let Some(client) = &client {
        instances = coverage::check(client, config, sdk, chain.as_ref(), &mut report).await;
    }
    if let Some((sdk, caller)) = &aws {
        services::check(sdk, config, rights::is_caller(caller, subject.role_arn.as_deref()), &mut report).await;
        let mut queues = Vec::new();
        for queue in &config.queues {
            queues.push(queue::check(sdk, queue, &mut report).await);
        }
        let groups = hooks::check(sdk, config, &queues, &instances, &mut report).await;
        rights::check(sdk, config, caller, subject.role_arn, &groups, &mut report).await;
    }
    report
}

async fn kubernetes(config: &Config, report: &mut Report) -> Option<Client> {
    let connect = async {
        let mut config = transport::credentials(config.kubeconfig.as_deref(), config.context.as_deref()).await?;
        (config.connect_timeout, config.read_timeout) = (Some(KUBERNETES_TIMEOUT), Some(KUBERNETES_TIMEOUT));
        let (address, client) = (config.cluster_url.clone(), Client::try_from(config)?);
        let version = client.apiserver_version().await?.git_version;
        anyhow::Ok((client, format!("{version} at {address}")))
    };
    match connect.await {
        Ok((client, about)) => {
            report.ok("kubernetes", about);
            Some(client)
        }
        Err(error) => {
            report.fail("kubernetes", causes(error.as_ref()), "point KUBECONFIG at the cluster, or run this in a pod");
            None
        }
    }
}

/// By way of the resource itself: the daemon may not read definitions.
async fn crd(client: &Client, report: &mut Report) {
    match record::api(client).list(&ListParams::default().limit(1)).await {
        Ok(_) => report.ok("crd", "drains.ebbtide.dev is served"),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            report.fail("crd", "drains.ebbtide.dev is not installed", "ebbtide crd | kubectl apply --server-side -f -");
        }
        Err(error) => report.fail("crd", causes(&error), "allow list on drains.ebbtide.dev"),
    }
}

async fn policies(config: &Config, client: Option<&Client>, report: &mut Report) -> Option<Chain> {
    let read = async {
        match (&config.policy.dir, config.policy.configmap.as_ref().and_then(|path| path.split_once('/'))) {
            (Some(dir), _) => Ok(files::read_dir(dir)?),
            (_, Some((namespace, name))) => {
                let client = client.ok_or_else(|| anyhow::anyhow!("the ConfigMap cannot be reached"))?;
                // A list, because that is what the daemon may do.
                let only = ListParams::default().fields(&format!("metadata.name={name}"));
                let found = Api::<ConfigMap>::namespaced(client.clone(), namespace).list(&only).await?.items.pop();
                if found.is_none() {
                    let text = format!("there is no ConfigMap {namespace}/{name}, so only the bundled policy runs");
                    report.warn("policies", text, "create it, or correct policy.configmap");
                }
                anyhow::Ok(files::of_configmap(found.unwrap_or_default()))
            }
            _ => Ok(files::Files::new()),
        }
    };
    let setup = Setup { cluster: config.cluster.clone(), actions: Some(config.actions.keys().cloned().collect()) };
    match read.await.and_then(|files| Ok(Chain::from_files(files, &setup)?)) {
        Ok(chain) => {
            let names: Vec<_> = chain.policies().map(|(name, _)| name).collect();
            report.ok("policies", format!("loaded {}", names.join(", ")));
            chain.warnings().for_each(|warning| report.warn("policies", warning, "correct or remove it"));
            Some(chain)
        }
        Err(error) => {
            report.fail("policies", causes(error.as_ref()), "correct or remove it: until then no change is loaded");
            None
        }
    }
}

/// The SDK's configuration, and the caller's ARN.
async fn aws(config: &Config, report: &mut Report) -> Option<(SdkConfig, String)> {
    let connect = async {
        let sdk = super::connect(config).await?;
        let identity = call("sts", aws_sdk_sts::Client::new(&sdk).get_caller_identity().send()).await?;
        anyhow::Ok((sdk, identity.arn.unwrap_or_default()))
    };
    match connect.await {
        Ok((sdk, caller)) => {
            report.ok("aws", format!("{caller} in {}", sdk.region().map(ToString::to_string).unwrap_or_default()));
            if let Some(account) = config.aws.account.as_ref().filter(|ours| caller.split(':').nth(4) != Some(ours)) {
                let text = format!("aws.account is {account}, so notices of the credentials' account are not acted on");
                report.warn("aws", text, "correct aws.account, or remove it");
            }
            Some((sdk, caller))
        }
        Err(error) => {
            let fix = "provide credentials (in a pod, IRSA by serviceAccount.roleArn, or a Pod Identity association), \
                       and a way to STS";
            report.fail("aws", format!("{error:#}"), fix);
            None
        }
    }
}
