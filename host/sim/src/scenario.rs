//! The scenario file: the nodes, what runs on them, and what AWS is about to do.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::drain::Ceiling;
use ebbtide_sdk::{Duration, Fate, Map, NoticeKind, Taint, Time};
use ebbtide_text::toml_file::{Problem, TomlFile};
use serde::{Deserialize, Serialize};

use super::expect::Expect;
pub use super::mishaps::{EventSpec, FaultSpec, Read};

/// These keep a run within seconds. A scenario is meant to show a few nodes.
const MAX_NODES: usize = 100;
const MAX_PODS: u64 = 2_000;
const MAX_ELSEWHERE: u64 = 10_000;
const MAX_NOTICES: usize = 1_000;
const MAX_OBJECTS: usize = 1_000;
/// 2026-03-10T14:00:00Z: a Tuesday afternoon, so that a policy with office hours lets a plain scenario through.
const START: Time = Time::from_unix_millis(1_773_151_200_000);

/// Declares a table in which every key has a default, and is written out only if it differs from that.
macro_rules! table {
    ($(#[$meta:meta])* $name:ident { $($(#[$key_meta:meta])* $key:ident: $type:ty = $default:expr,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$key_meta])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let (usual, mut map) = (Self::default(), serializer.serialize_map(None)?);
                $(if self.$key != usual.$key {
                    map.serialize_entry(stringify!($key), &self.$key)?;
                })*
                map.end()
            }
        }
    };
}
pub(super) use table;

table! {
    /// A whole file. `docs/reference/scenarios.md` explains every key.
    Scenario {
        #[serde(deserialize_with = "time")]
        start: Time = START,
        cluster: String = "simulated".into(),
        other_nodes: u32 = 10,
        max_out_of_service: Option<Ceiling> = None,
        room_at: Duration = Duration::ZERO,
        relabel_pods: bool = true,
        node: Vec<NodeSpec> = vec![NodeSpec { name: "node-1".into(), ..NodeSpec::default() }],
        notice: Vec<NoticeSpec> = Vec::new(),
        pod: Vec<PodSpec> = Vec::new(),
        balancer: Vec<BalancerSpec> = Vec::new(),
        group: BTreeMap<String, GroupSpec> = BTreeMap::new(),
        namespace: BTreeMap<String, NamespaceSpec> = BTreeMap::new(),
        object: Vec<ObjectSpec> = Vec::new(),
        action: BTreeMap<String, ActionSpec> = BTreeMap::new(),
        event: Vec<EventSpec> = Vec::new(),
        fault: Vec<FaultSpec> = Vec::new(),
        settings: BTreeMap<String, toml::Table> = BTreeMap::new(),
        expect: Expect = Expect::default(),
    }
}

table! {
    /// `[[node]]`.
    NodeSpec {
        name: String = String::new(),
        zone: String = "us-east-1a".into(),
        group: String = "workers".into(),
        labels: Map = Map::new(),
        annotations: Map = Map::new(),
        tags: Map = Map::new(),
        taints: BTreeMap<String, Taint> = BTreeMap::new(),
        instance_type: String = String::new(),
        private_ip: String = String::new(),
        private_dns: String = String::new(),
        age: Duration = Duration::hours(24),
        cordoned: bool = false,
        unreachable: bool = false,
        joins_at: Option<Duration> = None,
        ready_at: Option<Duration> = None,
        local_volume: bool = false,
    }
}

table! {
    /// `[[notice]]`.
    NoticeSpec {
        kind: NoticeKind = NoticeKind::from(""),
        node: Option<String> = None,
        at: Duration = Duration::ZERO,
        late: Duration = Duration::ZERO,
        deadline: Option<Duration> = None,
        fate: Option<Fate> = None,
        back_after: Option<Duration> = None,
        withdrawn_at: Option<Duration> = None,
        moved_at: Option<Duration> = None,
        moved_by: Duration = Duration::hours(24),
        heartbeat_timeout: Duration = Duration::minutes(5),
        disguised: bool = false,
        foreign: bool = false,
        mistaken: bool = false,
        unheld: bool = false,
        details: Map = Map::new(),
    }
}

table! {
    /// `[[pod]]`.
    PodSpec {
        name: String = String::new(),
        namespace: String = "default".into(),
        kind: String = "Deployment".into(),
        owner: Option<String> = None,
        node: Option<String> = None,
        replicas: u32 = 1,
        labels: Map = Map::new(),
        annotations: Map = Map::new(),
        priority: i32 = 0,
        grace: Duration = Duration::seconds(30),
        stops_in: Duration = Duration::seconds(5),
        starts_in: Duration = Duration::seconds(10),
        runs_to_completion: bool = false,
        finishes_at: Option<Duration> = None,
        budget: Option<u16> = None,
        budget_name: Option<String> = None,
        detaches_in: Option<Duration> = None,
        shared_volume: bool = false,
        stuck: bool = false,
        tolerates: bool = false,
        elsewhere: u16 = 0,
        not_ready_elsewhere: u16 = 0,
        max_unavailable: Option<u32> = None,
        max_surge: Option<u32> = None,
        frozen: bool = false,
        pre_stop: bool = true,
        service: ServiceKind = ServiceKind::Cluster,
        network_policy: bool = false,
        cpu_millis: u32 = 0,
        memory_mib: u32 = 0,
        devices: BTreeMap<String, u32> = BTreeMap::new(),
        host_port: bool = false,
        claims: Vec<String> = Vec::new(),
        ready: bool = true,
        no_successor_first: Option<String> = None,
        no_traffic_first: Option<String> = None,
        no_room: bool = false,
        two_budgets: bool = false,
    }
}

/// How requests reach a pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceKind {
    None,
    Cluster,
    /// `externalTrafficPolicy: Local`.
    Local,
}

table! {
    /// `[namespace.NAME]`.
    NamespaceSpec {
        labels: Map = Map::new(),
    }
}

table! {
    /// `[[object]]`.
    ObjectSpec {
        kind: String = String::new(),
        namespace: String = String::new(),
        name: String = String::new(),
        labels: Map = Map::new(),
        from: Duration = Duration::ZERO,
        until: Option<Duration> = None,
        fields: toml::Table = toml::Table::new(),
    }
}

table! {
    /// `[[balancer]]`.
    BalancerSpec {
        name: String = String::new(),
        delay: Duration = Duration::seconds(30),
        other_targets: u16 = 2,
        group_health_check: bool = false,
        attached: bool = false,
    }
}

table! {
    /// `[group.NAME]`.
    GroupSpec {
        min_size: u32 = 0,
        max_size: Option<u32> = None,
        launches_in: Duration = Duration::seconds(10),
        joins_in: Duration = Duration::minutes(1),
        no_capacity: bool = false,
        never_joins: bool = false,
        standby_takes: Duration = Duration::ZERO,
        standby_denied: bool = false,
    }
}

table! {
    /// `[action.NAME]`.
    ActionSpec {
        takes: Duration = Duration::seconds(1),
        fails: bool = false,
        body: String = String::new(),
    }
}

/// A time, with or without quotes.
fn time<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    let with_offset =
        text.parse().map(|time: jiff::Timestamp| Time::from_unix_millis(time.as_millisecond().try_into().unwrap_or(0)));
    with_offset.or_else(|_| text.parse()).map_err(serde::de::Error::custom)
}

impl PodSpec {
    /// Its controller's name.
    pub fn owner(&self) -> &str {
        self.owner.as_deref().unwrap_or(&self.name)
    }

    /// The namespace and name of its budget, which all pods that have the same ones share.
    pub fn budget_key(&self) -> (String, String) {
        (self.namespace.clone(), self.budget_name.as_deref().unwrap_or(self.owner()).into())
    }
}

/// Whether a table's `node` key means this node.
pub fn applies(wanted: &Option<String>, node: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == node)
}

/// The path of a key, and what is wrong with it.
pub(super) type Flaw = (String, String);

/// Worded as serde words it, so that the nearest name is suggested.
pub(super) fn one_of(key: String, word: &str, words: &[&str]) -> Result<(), Flaw> {
    match words.contains(&word) {
        true => Ok(()),
        false if words.is_empty() => Err((key, format!("the scenario has no `{word}`"))),
        false => Err((key, format!("unknown variant `{word}`, expected one of `{}`", words.join("`, `")))),
    }
}

pub(super) fn require(holds: bool, key: &str, reason: &str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err((key.into(), reason.into())) }
}

fn unique<'a>(table: &str, names: impl Iterator<Item = (&'a str, &'a String)>) -> Result<(), Flaw> {
    let mut seen = BTreeSet::new();
    for (index, (scope, name)) in names.enumerate() {
        let key = format!("{table}.{index}.name");
        require(!name.is_empty(), &key, "is missing")?;
        require(seen.insert((scope, name)), &key, "is the name of an earlier table")?;
    }
    Ok(())
}

impl Scenario {
    /// Parses and checks a file.
    pub fn from_file(file: &TomlFile) -> Result<Self, Problem> {
        let mut scenario: Self = file.parse()?;
        // A share of the nodes would be a share of a guess, unless the file says how large the cluster is.
        if !file.parse::<BTreeMap<String, serde::de::IgnoredAny>>()?.contains_key("other_nodes") {
            scenario.max_out_of_service.get_or_insert(Ceiling::Percent(100));
        }
        for pod in &mut scenario.pod {
            if let Some(kind) = super::words::usual_kind(&pod.kind) {
                pod.kind = kind.into();
            }
            pod.detaches_in = pod.detaches_in.or((!pod.claims.is_empty()).then_some(Duration::ZERO));
        }
        scenario.check().map_err(|(key, reason)| file.problem(&key, &reason))?;
        Ok(scenario)
    }

    fn check(&self) -> Result<(), Flaw> {
        require(!self.notice.is_empty(), "notice", "a scenario needs a [[notice]], such as kind = \"spot\"")?;
        require((1..=MAX_NODES).contains(&self.node.len()), "node", &format!("takes 1 to {MAX_NODES} tables"))?;
        unique("node", self.node.iter().map(|node| ("", &node.name)))?;
        unique("balancer", self.balancer.iter().map(|balancer| ("", &balancer.name)))?;
        unique("pod", self.pod.iter().map(|pod| (pod.namespace.as_str(), &pod.name)))?;
        let nodes: Vec<&str> = self.node.iter().map(|node| node.name.as_str()).collect();
        let known = |key: String, node: &Option<String>| node.as_ref().map_or(Ok(()), |it| one_of(key, it, &nodes));
        let spread = |node: &Option<String>| if node.is_some() { 1 } else { nodes.len() };
        for (index, notice) in self.notice.iter().enumerate() {
            let key = |name: &str| format!("notice.{index}.{name}");
            require(!notice.kind.as_str().is_empty(), &key("kind"), "is missing")?;
            one_of(key("kind"), notice.kind.as_str(), NoticeKind::WORDS)?;
            one_of(key("fate"), notice.fate.clone().unwrap_or_default().as_str(), Fate::WORDS)?;
            known(key("node"), &notice.node)?;
            let hook = notice.kind == NoticeKind::TerminationHook;
            require(hook || !notice.disguised, &key("disguised"), "is only for a termination-hook")?;
            require(hook || !notice.foreign, &key("foreign"), "is only for a termination-hook")?;
            let hooked = hook || notice.kind == NoticeKind::LaunchHook;
            require(!hooked || !notice.mistaken, &key("mistaken"), "is not for a hook")?;
            require(notice.withdrawn_at.is_none_or(|at| at >= notice.at), &key("withdrawn_at"), "is before `at`")?;
            let is_eviction = notice.kind == NoticeKind::Eviction;
            require(is_eviction || !notice.unheld, &key("unheld"), "is only for an eviction")?;
            let movable = notice.kind == NoticeKind::Maintenance;
            require(movable || notice.moved_at.is_none(), &key("moved_at"), "is only for maintenance")?;
            require(notice.moved_at.is_none_or(|at| at >= notice.at), &key("moved_at"), "is before `at`")?;
        }
        for (index, pod) in self.pod.iter().enumerate() {
            known(format!("pod.{index}.node"), &pod.node)?;
        }
        require(self.object.len() <= MAX_OBJECTS, "object", &format!("takes up to {MAX_OBJECTS} tables"))?;
        for (index, object) in self.object.iter().enumerate() {
            let key = |name: &str| format!("object.{index}.{name}");
            ebbtide_core::lookup::check_kind(&object.kind).map_err(|reason| (key("kind"), reason.into()))?;
            require(!object.name.is_empty(), &key("name"), "is missing")?;
            require(object.until.is_none_or(|until| until > object.from), &key("until"), "is not after `from`")?;
        }
        let pods: u64 = self.pod.iter().map(|pod| u64::from(pod.replicas) * spread(&pod.node) as u64).sum();
        require(pods <= MAX_PODS, "pod", &format!("makes {pods} pods, and the limit is {MAX_PODS}"))?;
        let others: u64 =
            self.pod.iter().map(|pod| u64::from(pod.elsewhere) + u64::from(pod.not_ready_elsewhere)).sum();
        require(
            others <= MAX_ELSEWHERE,
            "pod",
            &format!("has {others} pods elsewhere, and the limit is {MAX_ELSEWHERE}"),
        )?;
        let notices: usize = self.notice.iter().map(|notice| spread(&notice.node)).sum();
        require(notices <= MAX_NOTICES, "notice", &format!("makes {notices} notices, and the limit is {MAX_NOTICES}"))?;
        super::words::check(self)?;
        super::mishaps::check(self)?;
        self.expect.check(self)
    }
}
