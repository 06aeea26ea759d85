//! What an action is told: a webhook's default body, a template's variables and a Job's `EBBTIDE_EVENT`.
//!
//! Receivers depend on this shape, so it is spelt out here and not derived. Fields may be added, never changed.

use ebbtide_sdk::{Drain, Hook, Instance, Node, Notice, Pod, Run};
use ebbtide_text::escape_json;
use serde_json::{Value, json};

use super::Call;

/// The lists and maps that may be cut, in the order in which they are. The rest of an event is a few kilobytes.
const CUTTABLE: &[&str] = &["/pods", "/workloads", "/notice/details", "/node/labels", "/instance/tags", "/params"];

/// The event of a call. Every key is present, and what is not known is null.
pub fn of(call: &Call) -> Value {
    let drain = &call.drain;
    let (node, instance) = (drain.node.as_ref(), drain.instance.as_ref());
    let instance_type = instance.map(|instance| instance.instance_type.as_str());
    let pods = drain.pods().map(|pod| json!({"namespace": pod.namespace, "name": pod.name}));
    let pod = call.run.pod.as_ref().and_then(|key| key.split_once('/'));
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
        "podsKnown": !call.pods_unknown,
        "pod": pod.map(|(namespace, name)| json!({"namespace": namespace, "name": name})),
        "workloads": call.workloads,
    })
}

/// An event as JSON of at most `limit` bytes. If entries have to be left out, `truncated` says how many of which.
pub fn within(mut event: Value, limit: usize) -> String {
    let text = |event: &Value| escape_json(&event.to_string());
    let mut cuttable = CUTTABLE.to_vec();
    // A part that could never fit goes first, or everything before it would be cut in vain.
    cuttable.sort_by_cached_key(|path| event.pointer(path).is_none_or(|part| text(part).len() <= limit));
    for path in cuttable {
        if text(&event).len() <= limit {
            break;
        }
        let whole = event.pointer(path).cloned().unwrap_or_default();
        let count = whole.as_array().map(Vec::len).or(whole.as_object().map(|map| map.len())).unwrap_or(0);
        let keeping = |kept: usize| {
            let mut cut = event.clone();
            match cut.pointer_mut(path) {
                Some(Value::Array(items)) => items.truncate(kept),
                Some(Value::Object(map)) => *map = std::mem::take(map).into_iter().take(kept).collect(),
                _ => {}
            }
            cut["truncated"][path[1..].replace('/', ".")] = json!(count - kept);
            cut
        };
        if count > 0 {
            let too_many = Vec::from_iter(0..count).partition_point(|kept| text(&keeping(*kept)).len() <= limit);
            event = keeping(too_many.saturating_sub(1));
        }
    }
    text(&event)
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
    let (run, message) = (Run { pod: Some("shop/web".into()), ..Run::default() }, "waiting for \"2\" pods".into());
    of(&Call { drain, cause: Some(notice), message, run, workloads: vec![Default::default()], ..Call::default() })
}
