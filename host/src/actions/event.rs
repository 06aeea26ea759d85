//! What an action is told: a webhook's default body, a template's variables and a Job's `EBBTIDE_EVENT`.
//!
//! Receivers depend on this shape, so it is spelt out here and not derived. Fields may be added, never changed.

use ebbtide_sdk::{Drain, Hook, Instance, Node, Notice, Pod};
use serde_json::{Value, json};

use super::Call;

/// The event of a call. Every key is present, and what is not known is null.
pub fn of(call: &Call) -> Value {
    let drain = &call.drain;
    let (node, instance) = (drain.node.as_ref(), drain.instance.as_ref());
    let instance_type = instance.map(|instance| instance.instance_type.as_str());
    let pods = drain.pods().map(|pod| json!({"namespace": pod.namespace, "name": pod.name}));
    json!({
        "version": 1,
        "id": call.id(),
        "cluster": drain.cluster,
        "run": call.name,
        "action": call.run.action,
        "stage": call.run.stage,
        "repeat": call.run.repeat,
        "params": call.run.params,
        "phase": call.phase,
        "outcome": call.phase.is_final().then(|| call.phase.to_string().to_lowercase()),
        "message": call.message,
        "deadline": drain.deadline(),
        "notice": call.cause.as_ref().map(|notice| json!({
            "key": notice.key,
            "kind": notice.kind,
            "source": notice.source,
            "time": notice.time,
            "fate": notice.fate,
            "deadline": notice.deadline,
            "windowEnd": notice.window_end,
            "hook": notice.hook.as_ref().map(|hook| &hook.name),
            "account": notice.account,
            "region": notice.region,
            "details": notice.details,
        })),
        "instance": {
            "id": drain.instance_id,
            "type": instance_type.or_else(|| node?.label("node.kubernetes.io/instance-type")),
            "zone": drain.zone(),
            "group": drain.group(),
            "privateIp": instance.map(|instance| &instance.private_ip),
            "privateDns": instance.map(|instance| &instance.private_dns),
            "tags": instance.map(|instance| instance.tags.clone()).unwrap_or_default(),
        },
        "node": node.map(|node| json!({"name": node.name, "uid": node.uid, "labels": node.labels})),
        "pods": pods.collect::<Vec<_>>(),
    })
}

/// An event with every part present, which templates are tried on at start-up.
pub fn sample() -> Value {
    let hook = Hook { name: "drain".into(), group: "workers".into(), ..Hook::default() };
    let notice = Notice { deadline: Some(Default::default()), hook: Some(hook), ..Notice::default() };
    let drain = Drain {
        cluster: "prod".into(),
        instance_id: "i-0123456789abcdef0".into(),
        notices: vec![notice.clone()],
        node: Some(Node { name: "worker-1".into(), ..Node::default() }),
        instance: Some(Instance::default()),
        pods: vec![Pod::default(), Pod::default()],
        ..Drain::default()
    };
    of(&Call { drain, cause: Some(notice), message: "waiting for \"2\" pods".into(), ..Call::default() })
}
