//! Whether admission rules would refuse a relabelling. Only the API server can tell, so it is asked in a dry run.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use ebbtide_core::drain::Outcome;
use ebbtide_core::record::TEMPLATE_HASH_LABEL;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::details::list;
use super::snapshot::{PlacedPod, Snapshot};
use crate::cluster::api::{Api, ApiError, Lane};
use crate::cluster::relabel::{Relabeller, refusal};

const KINDS: [&str; 3] =
    ["validatingadmissionpolicies", "validatingwebhookconfigurations", "mutatingwebhookconfigurations"];
/// Every EKS cluster has it. It guards the annotations of its own controller.
const EKS_WEBHOOK: &str = "vpc-resource-validating-webhook";
const AT_ONCE: usize = 8;
const MAY_NOT_ASK: &str = "an admission rule may refuse its relabelling, and RBAC does not allow a dry run of that";
const NO_ANSWER: &str = "an admission rule may refuse its relabelling, and a dry run of that has failed";

fn covers_pod_updates(object: &Value) -> bool {
    let has = |list: &Value, words: &[&str]| {
        list.as_array().into_iter().flatten().any(|it| words.iter().any(|word| it == word))
    };
    let webhooks = object["webhooks"].as_array().into_iter().flatten().map(|webhook| &webhook["rules"]);
    let lists = webhooks.chain([&object["spec"]["matchConstraints"]["resourceRules"]]).filter_map(Value::as_array);
    let metadata = &object["metadata"];
    metadata["labels"]["app.kubernetes.io/name"] != "ebbtide"
        && metadata["name"] != EKS_WEBHOOK
        && lists.flatten().any(|rule| {
            has(&rule["apiGroups"], &["", "*"])
                && has(&rule["operations"], &["UPDATE", "*"])
                && has(&rule["resources"], &["pods", "pods/*", "*", "*/*"])
        })
}

async fn may_have_rules(api: &Api) -> bool {
    let mut found = false;
    for kind in KINDS {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}");
        let listed = list(api, &path, |object: Value| found |= covers_pod_updates(&object)).await;
        found |= listed.is_err_and(|error| error.code != 404);
    }
    found
}

/// RBAC answers with the same code as an admission rule, and says what the user "cannot" do.
fn is_for_want_of_rights(error: &ApiError) -> bool {
    error.code == 403 && [" cannot patch ", " cannot get ", " cannot set "].iter().any(|it| error.message.contains(it))
}

/// Why the labels may not come off, if that is refused.
async fn rehearse(api: &Api, placed: &PlacedPod, keys: &[String]) -> Result<Option<String>, &'static str> {
    let (relabeller, mut tries) = (Relabeller { api, lane: Lane::Background, pod: &(&placed.pod).into() }, 0);
    loop {
        tries += 1;
        return match relabeller.rehearse(keys).await {
            Ok(Outcome::Refused(cause)) => Ok(Some(cause)),
            Ok(_) => Ok(None),
            Err(error) if is_for_want_of_rights(&error) => Err(MAY_NOT_ASK),
            // The pod has changed since it was read.
            Err(error) if error.code == 409 && tries < 3 => continue,
            Err(error) => refusal(&error).map(Some).ok_or(NO_ANSWER),
        };
    }
}

/// Tries one pod of each workload on these nodes, and takes the answer for all its pods.
pub async fn ask(api: &Api, snapshot: &mut Snapshot, nodes: &[usize]) {
    if !may_have_rules(api).await {
        return;
    }
    let (mut met, is_denied) = (BTreeSet::new(), &AtomicBool::new(false));
    let here = nodes.iter().flat_map(|node| &snapshot.nodes[*node].pods).map(|pod| &snapshot.pods[*pod]);
    let can_surge =
        |it: &&PlacedPod| snapshot.workloads[&it.workload].controller.as_ref().is_some_and(|it| it.max_surge > 0);
    let samples = Vec::from_iter(here.filter(can_surge).filter(|it| met.insert(&it.workload)));
    let try_both = async |placed: &PlacedPod| {
        if is_denied.load(Ordering::Relaxed) {
            return Err(MAY_NOT_ASK);
        }
        let successor = rehearse(api, placed, &[TEMPLATE_HASH_LABEL.into()]).await;
        is_denied.fetch_or(successor == Err(MAY_NOT_ASK), Ordering::Relaxed);
        match (successor?, &placed.obstacles.withdrawal) {
            (successor, Some(Ok(keys))) if !placed.pod.pre_stop => Ok((successor, rehearse(api, placed, keys).await?)),
            (successor, _) => Ok((successor, None)),
        }
    };
    let answers = stream::iter(samples).map(async |placed| (placed.workload.clone(), try_both(placed).await));
    for (key, answer) in answers.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
        let Some(members) = snapshot.workloads.get_mut(&key) else { continue };
        members.admission_doubt = answer.as_ref().err().copied();
        let (successor, withdrawal) = answer.unwrap_or_default();
        for pod in &members.pods {
            let obstacles = &mut snapshot.pods[*pod].obstacles;
            obstacles.successor = obstacles.successor.take().or(successor.clone());
            obstacles.withdrawal = withdrawal.clone().map(Err).or(obstacles.withdrawal.take());
        }
    }
}
