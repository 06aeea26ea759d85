//! The checks that the daemon makes of each request, made here for all the nodes before any is asked for. A dry run stops
//! after them. They use the caller's own rights, so some may not be possible; the daemon's still are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use aws_config::SdkConfig;
use ebbtide_core::drain::Interest;
use ebbtide_core::group::ScalingGroup;
use ebbtide_core::request::{self, Checked, Intent};
use ebbtide_sdk::Target;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use tokio::sync::Notify;

use super::Args;
use super::batch::PATCHES;
use crate::aws::balancers::Balancers;
use crate::aws::groups::Groups;
use crate::aws::iam::Iam;
use crate::aws::instances::Instances;
use crate::cli::operator::{self, Leases};
use crate::clock;
use crate::cluster::api::{Api, Lane};
use crate::cluster::cache::Scope;
use crate::cluster::node::CachedNode;
use crate::cluster::persistent_volumes::Volumes;
use crate::cluster::pods::{self, PodObject};
use crate::setup::iam::{SURGE_ACTIONS, TERMINATE_ACTION};

/// How long the command waits for a scan of the load balancers. The daemon has them indexed already.
const BALANCERS_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Findings {
    /// Each names its node or group.
    refusals: Vec<String>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
}

impl Findings {
    /// Prints the refusals, and fails with `outcome` if there are any.
    pub fn passed(&self, outcome: &str) -> anyhow::Result<()> {
        self.refusals.iter().for_each(|refusal| eprintln!("error: {}", operator::safe(refusal)));
        anyhow::ensure!(self.refusals.is_empty(), "{outcome}");
        Ok(())
    }

    fn note(&mut self, subject: impl Display, checked: Checked) {
        self.refusals.extend(checked.err().map(|cause| format!("{subject}: {cause}")));
    }

    fn known<T>(&mut self, what: &str, read: anyhow::Result<T>) -> Option<T> {
        read.map_err(|error| self.unchecked.push(format!("{what}: {error:#}"))).ok()
    }
}

pub async fn make(args: &Args, client: &Client, nodes: &[Node]) -> Findings {
    let mut findings = Findings::default();
    check_cluster(args, &Api::new(client.clone(), || false), nodes, &mut findings).await;
    let surge = args.surge().is_some();
    let intent =
        Intent { terminate: args.terminate, decrement: args.decrement, surge, by_zone: args.by_zone, surplus: false };
    if !intent.needs_group() {
        return findings;
    }
    let leases = Leases::find(client, &Default::default()).await;
    let powers = leases.and_then(|leases| leases.powers().context("no daemon has said what it may do"));
    let powers = findings.known("the daemon's config and rights", powers);
    if powers.as_ref().is_some_and(|powers| !powers.terminate) {
        findings.refusals.push(request::NOT_ALLOWED.into());
    }
    let Some((sdk, groups)) = findings.known("the Auto Scaling groups", read_groups(nodes).await) else {
        return findings;
    };
    let mut given_up: BTreeMap<&str, u32> = BTreeMap::new();
    for (node, group) in nodes.iter().zip(&groups) {
        let given_up = given_up.entry(group.as_ref().map_or("", |group| &group.name)).or_default();
        // An instance that an earlier request has left in Standby has its replacement already.
        let intent = Intent { surge: surge && !is_in_our_standby(node, group.as_ref()), ..intent };
        let checked = intent.check_group(operator::instance_id(node).unwrap_or_default(), group.as_ref(), *given_up);
        findings.note(node.name_any(), checked.map(|capacity| *given_up += capacity));
    }
    if surge {
        let read = read_last_targets(&sdk, nodes, &groups).await;
        for (place, last) in findings.known("the load balancers", read).into_iter().flatten() {
            let (name, cause) = (nodes[place].name_any(), request::last_target(&last.balancer));
            // Earlier nodes' replacements join the load balancer meanwhile, but in their own zones.
            match place == 0 || last.zone.is_some() {
                true => findings.note(name, Err(request::cannot_surge(&cause))),
                false => findings.unchecked.push(format!("{name}: as things are now, {cause}")),
            }
        }
    }
    if let Some(powers) = powers.filter(|powers| powers.terminate) {
        let arns = BTreeSet::from_iter(groups.iter().flatten().map(|group| group.arn.clone()));
        let checked = check_rights(&sdk, powers.principal, intent, Vec::from_iter(arns)).await;
        findings.known("the daemon's IAM rights", checked).into_iter().for_each(|it| findings.note("the daemon", it));
    }
    findings
}

fn is_in_our_standby(node: &Node, group: Option<&ScalingGroup>) -> bool {
    let member = group.zip(operator::instance_id(node)).and_then(|(group, id)| group.member(id));
    member.is_some_and(|member| member.is_in_standby()) && node.annotations().contains_key(operator::REQUEST)
}

async fn check_cluster(args: &Args, api: &Api, nodes: &[Node], findings: &mut Findings) {
    let needs_volumes = args.terminate && !args.delete_local_data;
    if args.force && !needs_volumes {
        return;
    }
    let names = Vec::from_iter(nodes.iter().map(Node::name_any));
    let lists = stream::iter(&names).map(|name| pods::list_as(api, Lane::Background, name, |pod: PodObject| pod));
    let pods = lists.buffered(PATCHES).try_collect::<Vec<_>>().await;
    let Some(pods) = findings.known("the nodes' pods and volumes", pods.map_err(Into::into)) else { return };
    if needs_volumes && let Some((volumes, all)) = findings.known("local volumes", read_volumes(api).await) {
        let all = Vec::from_iter(&all);
        for (name, pods) in names.iter().zip(&pods) {
            let Some(node) = all.iter().find(|node| node.name == *name) else { continue };
            let lost = volumes.lost_with(api, Lane::Background, node, &all, pods).await;
            findings.note(name, request::check_volumes(&lost));
        }
    }
    for (name, pods) in names.iter().zip(pods).filter(|_| !args.force) {
        let is_stopped =
            |pod: &ebbtide_sdk::Pod| args.terminate || pod.annotation("ebbtide.dev/evict") != Some("false");
        let stopped = Vec::from_iter(pods.into_iter().map(pods::convert).filter(is_stopped));
        findings.note(name, request::check_pods(&stopped));
    }
}

async fn read_volumes(api: &Api) -> anyhow::Result<(Volumes, Vec<ebbtide_sdk::Node>)> {
    let mut nodes = Vec::new();
    Scope::all("/api/v1/nodes").list(api, None, |object| nodes.push(CachedNode::new(object, None).node())).await?;
    Ok((Volumes::list(api, Lane::Background).await?, nodes))
}

/// Each node's group, if it has one.
async fn read_groups(nodes: &[Node]) -> anyhow::Result<(SdkConfig, Vec<Option<ScalingGroup>>)> {
    let (sdk, _) = operator::connect_to_aws().await?;
    let (groups, instances) = (&Groups::new(&sdk), &Instances::new(&sdk));
    let found = futures::future::try_join_all(nodes.iter().map(async |node| {
        let id = operator::instance_id(node).context("a Node has no providerID")?;
        let group = groups.of(id, None).await?;
        // In another account or region, every instance would seem to be in no group.
        let is_known = group.is_some() || instances.look_up(id).await?.is_some();
        anyhow::ensure!(is_known, "{id} is not known in the account and region of your AWS credentials");
        Ok(group)
    }));
    let found = found.await?;
    Ok((sdk, found))
}

/// The nodes, by their place, that are the last healthy target of a load balancer that is attached to their group.
async fn read_last_targets(
    sdk: &SdkConfig,
    nodes: &[Node],
    groups: &[Option<ScalingGroup>],
) -> anyhow::Result<Vec<(usize, Target)>> {
    let attached = nodes.iter().zip(groups).enumerate().filter_map(|(place, (node, group))| {
        let (id, group) = operator::instance_id(node).zip(group.as_ref())?;
        (!group.balancers.is_empty()).then_some((place, id, &group.balancers))
    });
    let attached = Vec::from_iter(attached);
    if attached.is_empty() {
        return Ok(Vec::new());
    }
    let (index, wake) = (Balancers::start(sdk, &Default::default(), Arc::new(|| false)), Arc::new(Notify::new()));
    let since = Some(clock::now());
    let watches = Vec::from_iter(attached.iter().map(|(_, id, _)| index.watch(id, wake.clone())));
    watches.iter().for_each(|it| it.set(Interest { scan_since: since, recheck_since: since, ..Interest::default() }));
    let read = async {
        while attached.iter().map(|(_, id, _)| index.view(id)).any(|it| it.scanned.min(it.rechecked) < since) {
            wake.notified().await;
        }
    };
    if tokio::time::timeout(BALANCERS_TIMEOUT, read).await.is_err() {
        anyhow::bail!(index.problem().unwrap_or_else(|| format!("they were not read within {BALANCERS_TIMEOUT:?}")));
    }
    let last = attached.iter().filter_map(|(place, id, balancers)| {
        let is_last = |it: &Target| it.healthy && !it.draining && it.healthy_others == 0;
        let found = index.view(id).targets.into_iter().find(|it| is_last(it) && balancers.contains(&it.balancer));
        found.map(|target| (*place, target))
    });
    Ok(last.collect())
}

/// Auto Scaling has no dry run, so IAM's simulator is asked.
async fn check_rights(
    sdk: &SdkConfig,
    principal: Option<String>,
    intent: Intent,
    groups: Vec<String>,
) -> anyhow::Result<Checked> {
    let principal = principal.context("the daemon does not know its role")?;
    // A surge that halts terminates its replacement.
    let actions = [&[TERMINATE_ACTION][..], if intent.surge { &SURGE_ACTIONS } else { &[] }].concat();
    let region = sdk.region().map(ToString::to_string).unwrap_or_default();
    let results = Iam::new(sdk).simulate(&principal, &actions, &groups, &region).await?;
    let denied = BTreeSet::from_iter(results.iter().filter(|it| it.is_surely_denied()).map(|it| it.action.as_str()));
    if !denied.is_empty() {
        let denied = Vec::from_iter(denied).join(", ");
        return Ok(Err(format!("{principal} may not call {denied}; `ebbtide iam-policy` prints what it needs")));
    }
    match results.iter().find(|result| !result.is_allowed()) {
        Some(unsure) => anyhow::bail!("whether it may call {} depends on a condition", unsure.action),
        None => Ok(Ok(())),
    }
}
