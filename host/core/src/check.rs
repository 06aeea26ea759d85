//! What an answer must be, beyond having the right shape. A mark that the API server refuses would take the cordon in
//! the same patch down with it, so Kubernetes' rules are applied here.

use std::collections::BTreeSet;

use ebbtide_sdk::{Admission, Drain, Marks, Plan, Pod, Query, Setup, Stage};
use ebbtide_text::brief;

use crate::lookup;
use crate::record::{OUT_OF_SERVICE_TAINT, REQUEST_ANNOTATION};

/// Reasons go into Events, which hold 1 KiB.
pub const REASON_BYTES: usize = 1 << 10;
/// Of runs, of groups, and of each kind of mark. Each costs calls or a place in the Drain's status.
pub const ENTRIES: usize = 64;
/// Of all annotations together, and of one run's parameters. A Node takes 256 KiB, most of which is not ours.
pub const TEXT_BYTES: usize = 32 << 10;
/// Of runs for single pods, apart from the others. A kubelet runs fewer pods.
pub const POD_RUNS: usize = 256;
/// Of a drain's memory, which each write of its status carries.
pub const MEMORY_BYTES: usize = 4 << 10;
/// Of the annotations for one pod. A larger value would be hidden from the next plan.
const POD_ANNOTATION_BYTES: usize = 1 << 10;
/// As for a Kubernetes object's name.
const NAME_BYTES: usize = 253;

type Checked = Result<(), String>;

macro_rules! require {
    ($ok:expr, $($complaint:tt)*) => {
        if !$ok {
            return Err(brief(&format!($($complaint)*), 300));
        }
    };
}

macro_rules! known {
    ($($word:expr),*) => {$(
        require!($word.is_known(), "`{}` is not a word for {}", $word, stringify!($word));
    )*};
}

pub fn admission(admission: &Admission) -> Checked {
    known!(admission.owner);
    reason(&admission.reason)
}

pub fn plan(plan: &Plan, drain: &Drain, setup: &Setup) -> Checked {
    known!(plan.on_timeout, plan.hook_result, plan.hook_result_on_failure, plan.delete_node);
    reason(&plan.reason)?;
    for key in plan.expire.keys().chain(Some(&plan.cause).filter(|cause| !cause.is_empty())) {
        require!(drain.notice(key).is_some(), "there is no notice `{key}`");
    }
    let pods: BTreeSet<_> = drain.pods().chain(drain.left.iter()).map(Pod::key).collect();
    for (key, pod) in &plan.pods {
        require!(pods.contains(key), "pod `{key}` is not on this node");
        reason(&pod.reason)?;
        reason(&pod.warning)?;
        pod.serial.as_deref().map_or(Ok(()), name)?;
        pod.hold.as_deref().map_or(Ok(()), reason)?;
        let fits = size(&pod.annotations) <= POD_ANNOTATION_BYTES;
        require!(fits, "pod `{key}` is to get over {POD_ANNOTATION_BYTES} bytes of annotations");
        for key in pod.annotations.keys() {
            require!(is_key(key), "`{key}` is not a valid key for an annotation");
        }
    }
    plan.hold.as_deref().map_or(Ok(()), reason)?;
    let pod_runs = plan.runs.values().filter(|run| run.pod.is_some()).count();
    require!(plan.groups.len().max(plan.runs.len() - pod_runs) <= ENTRIES, "there are over {ENTRIES} groups or runs");
    require!(pod_runs <= POD_RUNS, "there are over {POD_RUNS} runs for single pods");
    plan.groups.keys().chain(plan.runs.keys()).try_for_each(|key| name(key))?;
    for (key, run) in &plan.runs {
        known!(run.stage, run.on_failure);
        let needs_pod = matches!(run.stage, Stage::PreEvict | Stage::PostEvict);
        require!(
            needs_pod == run.pod.is_some(),
            "run `{key}` must name a pod at pre-evict and post-evict, and only there"
        );
        require!(run.pod.as_ref().is_none_or(|pod| pods.contains(pod)), "the pod of run `{key}` is not on this node");
        let defined = setup.actions.as_ref().is_none_or(|actions| actions.contains(&run.action));
        require!(defined, "run `{key}` names action `{}`, which the daemon's config does not define", run.action);
        require!(size(&run.params) <= TEXT_BYTES, "run `{key}` has over {TEXT_BYTES} bytes of parameters");
    }
    require!(plan.lookups.len() <= lookup::MAX_QUERIES, "there are over {} look-ups", lookup::MAX_QUERIES);
    plan.lookups.iter().try_for_each(query)?;
    require!(size(&remembered(&drain.memory, plan)) <= MEMORY_BYTES, "the memory would be over {MEMORY_BYTES} bytes");
    marks(&plan.marks)
}

/// A drain's memory with the plan's changes.
pub(crate) fn remembered(memory: &ebbtide_sdk::Map, plan: &Plan) -> ebbtide_sdk::Map {
    let mut memory = memory.clone();
    memory.extend(plan.memory.clone());
    memory.retain(|_, value| !value.is_empty());
    memory
}

fn query(Query { kind, namespace, name, labels, fields }: &Query) -> Checked {
    lookup::check_kind(kind).map_err(|reason| brief(&format!("the kind `{kind}` {reason}"), 300))?;
    require!(namespace.is_empty() || lookup::is_name(namespace), "`{namespace}` is not a namespace's name");
    let is_name = name.len() <= NAME_BYTES && !name.contains([',', '=', '\\', '/']);
    require!(is_name, "`{name}` is not an object's name");
    for (key, value) in labels {
        require!(is_key(key) && (value.is_empty() || is_word(value)), "`{key}={value}` is not a valid label");
    }
    let most = lookup::MAX_FIELDS;
    require!(fields.len().max(labels.len()) <= most, "a look-up of {kind} has over {most} fields or labels");
    for path in fields {
        require!(path.len() <= 2 * NAME_BYTES && lookup::steps(path).is_some(), "`{path}` is not the path of a field");
    }
    Ok(())
}

fn marks(marks: &Marks) -> Checked {
    let most = marks.labels.len().max(marks.annotations.len()).max(marks.taints.len());
    require!(most <= ENTRIES, "there are over {ENTRIES} labels, annotations or taints");
    require!(size(&marks.annotations) <= TEXT_BYTES, "there are over {TEXT_BYTES} bytes of annotations");
    for key in marks.labels.keys().chain(marks.annotations.keys()).chain(marks.taints.keys()) {
        require!(is_key(key), "`{key}` is not a valid key for a label, annotation or taint");
    }
    // ebbtide reads these as notices, so a plan could make work for itself.
    for key in [REQUEST_ANNOTATION, "ebbtide.dev/notices"] {
        require!(!marks.annotations.contains_key(key), "the annotation {key} is not a plan's to set");
    }
    for value in marks.labels.values().chain(marks.taints.values().map(|taint| &taint.value)) {
        require!(value.is_empty() || is_word(value), "`{value}` is not a valid value for a label or taint");
    }
    for taint in marks.taints.values() {
        known!(taint.effect);
    }
    // It makes Kubernetes detach volumes from a machine that may still be writing to them.
    let taint = OUT_OF_SERVICE_TAINT;
    require!(!marks.taints.contains_key(taint), "only `outOfService` may set the taint {taint}");
    Ok(())
}

fn reason(text: &str) -> Checked {
    require!(text.len() <= REASON_BYTES, "a reason is over {REASON_BYTES} bytes long");
    Ok(())
}

fn name(text: &str) -> Checked {
    // Room for a group that is named after an Auto Scaling group, with a prefix.
    let fits = (1..=2 * NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    require!(fits, "`{text}` is empty, too long or unprintable as a name");
    Ok(())
}

fn size(map: &ebbtide_sdk::Map) -> usize {
    map.iter().map(|(key, value)| key.len() + value.len()).sum()
}

/// `[DOMAIN/]WORD`.
pub fn is_key(key: &str) -> bool {
    let Some((domain, word)) = key.split_once('/') else { return is_word(key) };
    let is_part = |part: &str| is_made_of(part, "-") && !part.contains(char::is_uppercase);
    domain.len() <= NAME_BYTES && domain.split('.').all(is_part) && is_word(word)
}

fn is_word(text: &str) -> bool {
    text.len() <= 63 && is_made_of(text, "-_.")
}

/// Letters and digits, with this punctuation anywhere but at the ends.
fn is_made_of(text: &str, punctuation: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || punctuation.contains(c))
}
