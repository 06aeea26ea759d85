//! `default.toml`.

use std::collections::BTreeMap;

use ebbtide_sdk::{
    DeleteNode, Duration, HookResult, Map, NoticeKind, OnFailure, OnTimeout, Setup, Stage, Taint, TaintEffect,
};
use serde::Deserialize;
use serde::de::{Deserializer, Error, Visitor};

/// The whole file.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `KEY` or `KEY=VALUE`: only instances with this tag are ours.
    pub required_tag: Option<String>,
    /// Only Nodes with these labels are ours.
    pub node_selector: Map,
    pub leave_karpenter: bool,
    pub delete_node: DeleteNode,
    pub out_of_service: bool,
    pub notice: Notices,
    pub run: BTreeMap<String, RunSettings>,
    pub rule: Vec<Rule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            required_tag: None,
            node_selector: Map::new(),
            leave_karpenter: true,
            delete_node: DeleteNode::AfterTermination,
            out_of_service: false,
            notice: Notices::default(),
            run: BTreeMap::new(),
            rule: Vec::new(),
        }
    }
}

/// `[notice.KIND]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Notices {
    /// Stands behind each of the others but `launch-hook`.
    pub all: Tuning,
    spot: Tuning,
    capacity_reclaim: Tuning,
    termination_hook: Tuning,
    launch_hook: Tuning,
    rebalance: Tuning,
    maintenance: Tuning,
    health_issue: Tuning,
    stopping: Tuning,
    terminated: Tuning,
    request: Tuning,
    eviction: Tuning,
}

impl Notices {
    /// The table of one kind.
    pub fn of(&self, kind: &NoticeKind) -> Option<&Tuning> {
        Some(match kind {
            NoticeKind::Spot => &self.spot,
            NoticeKind::CapacityReclaim => &self.capacity_reclaim,
            NoticeKind::TerminationHook => &self.termination_hook,
            NoticeKind::LaunchHook => &self.launch_hook,
            NoticeKind::Rebalance => &self.rebalance,
            NoticeKind::Maintenance => &self.maintenance,
            NoticeKind::HealthIssue => &self.health_issue,
            NoticeKind::Stopping => &self.stopping,
            NoticeKind::Terminated => &self.terminated,
            NoticeKind::Request => &self.request,
            NoticeKind::Eviction => &self.eviction,
            _ => return None,
        })
    }
}

/// What is done about a notice.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Drain,
    Cordon,
    Ignore,
}

/// Declares [`Tuning`], in which every key may be left out, together with the way that two are layered.
macro_rules! tuning {
    ($($key:ident: $type:ty,)*) => {
        /// The keys of one `[notice.KIND]` table. The defaults of each kind are in `kinds`.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Tuning {
            $(pub $key: Option<$type>,)*
        }

        impl Tuning {
            /// These keys, and the other's where these are left out.
            pub fn or(&self, other: Self) -> Self {
                Self { $($key: self.$key.as_ref().cloned().or(other.$key),)* }
            }

            /// The keys that are set.
            pub fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
                [$(self.$key.is_some().then_some(stringify!($key))),*].into_iter().flatten()
            }
        }
    };
}

tuning! {
    action: Action,
    drain_timeout: Duration,
    on_timeout: OnTimeout,
    bypass_budgets: bool,
    haste: Duration,
    margin: Duration,
    ahead: Duration,
    expire_after: Duration,
    join_wait: Duration,
    settle: Duration,
    priority: i32,
    max_parallel: u32,
    max_per_zone: u32,
    max_per_group: u32,
    max_share: u32,
    queue_timeout: Duration,
    pod_grace: Duration,
    max_pod_grace: Duration,
    stop_slack: Duration,
    volume_timeout: Duration,
    exclude: bool,
    deregister: bool,
    target_timeout: Duration,
    wait_for_pod_addresses: bool,
    await_replacement: Duration,
    replace_first: bool,
    pace: bool,
    traffic_first: Duration,
    workload_timeout: Duration,
    replacement_timeout: Duration,
    room_timeout: Duration,
    await_recovery: bool,
    yield_after: Duration,
    last_target_timeout: Duration,
    local_traffic_wait: Duration,
    respect_safe_to_evict: bool,
    respect_do_not_disrupt: bool,
    keep_autoscaler_off: bool,
    terminate_early: bool,
    hook_result: HookResult,
    hook_result_on_failure: HookResult,
    labels: Map,
    annotations: Map,
    taints: Vec<KeyedTaint>,
}

/// A taint as `kubectl taint` writes it: `KEY[=VALUE]:EFFECT`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyedTaint(pub String, pub Taint);

impl TryFrom<String> for KeyedTaint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| format!("`{text}` is not KEY[=VALUE]:EFFECT"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        known(effect, TaintEffect::WORDS)?;
        Ok(Self(key.into(), Taint::new(value, effect.into())))
    }
}

/// `[run.NAME]`, and a rule's `run`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunSettings {
    pub stage: Stage,
    pub action: String,
    #[serde(default)]
    pub blocking: Option<bool>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    #[serde(default)]
    pub on_failure: OnFailure,
    #[serde(default)]
    pub params: Map,
    /// By default, every kind but `launch-hook`.
    pub notices: Option<Vec<NoticeKind>>,
    #[serde(default)]
    pub node_selector: Map,
}

/// `[[rule]]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub namespace: Option<String>,
    pub namespace_labels: Map,
    pub labels: Map,
    /// `KIND` or `KIND/NAME`.
    pub owner: Option<String>,
    pub notices: Option<Vec<NoticeKind>>,
    pub wave: Option<Wave>,
    pub evict: Option<bool>,
    pub grace: Option<Duration>,
    pub wait: Option<Duration>,
    pub one_at_a_time: Option<String>,
    pub replace_first: Option<bool>,
    pub pace: Option<bool>,
    pub max_unavailable: Option<u32>,
    pub traffic_first: Option<Duration>,
    pub local_traffic: Option<bool>,
    pub run: Option<RunSettings>,
}

/// `"first"`, `"last"` or a number.
#[derive(Debug)]
pub struct Wave(pub String);

impl<'de> Deserialize<'de> for Wave {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(String::new()))
    }
}

impl Visitor<'_> for Wave {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("\"first\", \"last\" or a whole number")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        match matches!(text, "first" | "last") || text.parse::<i32>().is_ok() {
            true => Ok(Self(text.into())),
            false => Err(E::custom(format_args!("expected {}", &self as &dyn serde::de::Expected))),
        }
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }
}

/// Worded as serde words it, so that the host can suggest the nearest name.
fn known<S: AsRef<str>>(word: &str, words: &[S]) -> Result<(), String> {
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    match words.contains(&word) {
        true => Ok(()),
        false if words.is_empty() => Err(format!("`{word}` is not an action of the daemon's config, which has none")),
        false => Err(format!("unknown variant `{word}`, expected one of `{}`", words.join("`, `"))),
    }
}

impl Settings {
    /// Checks what the types cannot. An error starts with the path of its key.
    pub fn validate(&self, setup: &Setup) -> Result<(), String> {
        if self.required_tag.as_ref().is_some_and(|tag| tag.trim().is_empty()) {
            at("required_tag", Err("is empty, which no instance would match".into()))?;
        }
        at("delete_node", known(self.delete_node.as_str(), DeleteNode::WORDS))?;
        let kinds = NoticeKind::WORDS.iter().filter_map(|kind| Some((*kind, self.notice.of(&(*kind).into())?)));
        for (kind, tuning) in kinds.chain([("all", &self.notice.all)]) {
            let at = |key: &str, result| at(&format!("notice.{kind}.{key}"), result);
            at("on_timeout", known(tuning.on_timeout.clone().unwrap_or_default().as_str(), OnTimeout::WORDS))?;
            let results =
                [("hook_result", &tuning.hook_result), ("hook_result_on_failure", &tuning.hook_result_on_failure)];
            for (key, result) in results {
                at(key, known(result.clone().unwrap_or_default().as_str(), HookResult::WORDS))?;
            }
            let limits = [
                ("max_parallel", tuning.max_parallel),
                ("max_per_zone", tuning.max_per_zone),
                ("max_per_group", tuning.max_per_group),
                ("max_share", tuning.max_share),
            ];
            if let Some((key, _)) = limits.iter().find(|(_, limit)| *limit == Some(0)) {
                at(key, Err("must be 1 or more".into()))?;
            }
            if tuning.max_share > Some(100) {
                at("max_share", Err("is a percentage, so at most 100".into()))?;
            }
        }
        for (name, run) in &self.run {
            let for_one_pod = if run.is_for_one_pod() { Err("is for the `run` of a [[rule]]".into()) } else { Ok(()) };
            at(&format!("run.{name}.stage"), for_one_pod)?;
            run.validate(setup).map_err(|flaw| format!("run.{name}.{flaw}"))?;
        }
        for (index, rule) in self.rule.iter().enumerate() {
            rule.validate(setup).map_err(|flaw| format!("rule.{index}.{flaw}"))?;
        }
        Ok(())
    }
}

fn at(key: &str, result: Result<(), String>) -> Result<(), String> {
    result.map_err(|reason| format!("{key}: {reason}"))
}

fn known_kinds(kinds: &Option<Vec<NoticeKind>>) -> Result<(), String> {
    at("notices", kinds.iter().flatten().try_for_each(|kind| known(kind.as_str(), NoticeKind::WORDS)))
}

impl RunSettings {
    pub fn is_for_one_pod(&self) -> bool {
        matches!(self.stage, Stage::PreEvict | Stage::PostEvict)
    }

    fn validate(&self, setup: &Setup) -> Result<(), String> {
        at("stage", known(self.stage.as_str(), Stage::WORDS))?;
        at("on_failure", known(self.on_failure.as_str(), OnFailure::WORDS))?;
        known_kinds(&self.notices)?;
        at("action", setup.actions.as_ref().map_or(Ok(()), |actions| known(&self.action, actions)))
    }
}

impl Rule {
    fn validate(&self, setup: &Setup) -> Result<(), String> {
        for (key, text) in
            [("namespace", &self.namespace), ("owner", &self.owner), ("one_at_a_time", &self.one_at_a_time)]
        {
            if text.as_ref().is_some_and(|text| text.trim().is_empty() || text.contains(char::is_control)) {
                at(key, Err("is empty or unprintable".into()))?;
            }
        }
        known_kinds(&self.notices)?;
        self.run.as_ref().map_or(Ok(()), |run| run.validate(setup).map_err(|flaw| format!("run.{flaw}")))
    }
}
