//! Every Prometheus metric. Labels come from fixed lists or from the config, never from outside, and each series exists
//! from start-up. The one exception is the single series that says who has paused, and why.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use ebbtide_core::record::Drainer;
use ebbtide_sdk::NoticeKind;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// The process's metrics.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labels = Vec<(&'static str, String)>;

/// A metric with labels, whose values are given in order.
pub struct By<M> {
    names: Vec<&'static str>,
    family: Family<Labels, M, fn() -> M>,
}

impl<M: Clone> By<M> {
    /// The series with these label values.
    pub fn with(&self, values: &[&str]) -> M {
        let labels = self.names.iter().copied().zip(values.iter().map(ToString::to_string)).collect();
        self.family.get_or_create(&labels).clone()
    }
}

/// See the help texts in [`Metrics::new`].
pub struct Metrics {
    registry: Registry,
    pub messages: By<Counter>,
    pub notices: By<Counter>,
    pub drains: By<Gauge>,
    pub drains_held: By<Gauge>,
    pub blocked_seconds: Gauge,
    pub paused: Gauge,
    pub pause_info: By<Gauge>,
    pub drains_finished: By<Counter>,
    pub phase_seconds: By<Histogram>,
    pub step_seconds: Counter<f64, AtomicU64>,
    pub pods: By<Counter>,
    pub workloads: By<Counter>,
    pub workload_down_seconds: Counter<f64, AtomicU64>,
    pub evictions: By<Counter>,
    pub drainer_drains: By<Counter>,
    pub drainer_down_seconds: By<Counter<f64, AtomicU64>>,
    pub webhook_unreachable: Gauge,
    pub deadlines_missed: Counter,
    pub budgets_bypassed: Counter,
    pub hooks_waiting: Gauge,
    pub hooks: By<Counter>,
    pub api_calls: By<Counter>,
    pub throttles: By<Counter>,
    pub policy_info: By<Gauge>,
    pub policy_seconds: By<Histogram>,
    pub policy_failures: By<Counter>,
    pub policy_reloads: By<Counter>,
    pub policy_load_errors: By<Gauge>,
    pub policy_shadow_differences: By<Counter>,
    pub actions: By<Counter>,
    pub nodes: Gauge,
    pub covered_nodes: Gauge,
    pub leader: Gauge,
    pub ready: Gauge,
    pub tasks: Gauge,
}

const APIS: &[&str] = &["kubernetes", "sqs", "autoscaling", "ec2", "elb", "elbv2", "ssm"];
/// The reasons of the `Held` condition.
pub const HOLDS: &[&str] = &["Paused", "NoPlan", "Ceiling", "Policy", "LookUp"];
const CALLS: &[&str] = &["validate", "admit", "plan"];

impl Metrics {
    fn new() -> Self {
        let mut builder = Builder(Registry::with_prefix("ebbtide"));
        let b = &mut builder;
        let counter: fn() -> Counter = Counter::default;
        let gauge: fn() -> Gauge = Gauge::default;
        let kind = ("kind", NoticeKind::WORDS);
        let drainers = Drainer::ALL.map(|drainer| drainer.to_string());
        let drainers = drainers.each_ref().map(String::as_str);
        Self {
            messages: b.by(
                "messages",
                "Queue messages received",
                counter,
                &[("content", &["notices", "other", "junk"])],
            ),
            notices: b.by(
                "notices",
                "Notices, by what was decided",
                counter,
                &[kind, ("decision", &["accepted", "ignored", "another", "cannot-tell", "stale", "duplicate"])],
            ),
            drains: b.by(
                "drains",
                "Drains that have not ended, as the leader counts them",
                gauge,
                &[("phase", &["Pending", "Scheduled", "Queued", "Draining", "Releasing", "Restoring"])],
            ),
            drains_held: b.by(
                "drains_held",
                "Drains that a pause, the ceiling or a policy holds",
                gauge,
                &[("reason", HOLDS)],
            ),
            blocked_seconds: b.one("blocked_seconds", "The longest that a drain has been blocked with no pod leaving"),
            paused: b.one("paused", "1 while an operator's pause is in force"),
            pause_info: b.by("pause_info", "1, with who has paused and why", gauge, &[("by", &[]), ("reason", &[])]),
            drains_finished: b.by(
                "drains_finished",
                "Drains that have ended",
                counter,
                &[kind, ("phase", &["Completed", "Failed", "Cancelled"])],
            ),
            phase_seconds: b.by(
                "phase_seconds",
                "Time that drains spent in each part",
                || Histogram::new(exponential_buckets(0.025, 3.0, 12)),
                &[("phase", &["queued", "pods", "detach", "release", "total"])],
            ),
            step_seconds: b.one("step_seconds", "Time that drains spent deciding, which they do one at a time"),
            pods: b.by("pods", "Pods moved, or given up on", counter, &[("outcome", &["evicted", "deleted", "stuck"])]),
            workloads: b.by(
                "workloads",
                "Workloads that a drain took pods of, by how they fared",
                counter,
                &[("outcome", &["up", "short", "down", "failed", "unknown"])],
            ),
            workload_down_seconds: b.one("workload_down_seconds", "Time that drains left workloads with no Ready pod"),
            evictions: b.by(
                "evictions",
                "Other tools' evictions, by how the webhook answered",
                counter,
                &[("drainer", &[&drainers[..], &["none"]].concat()), ("answer", &["admitted", "held", "unchecked"])],
            ),
            drainer_drains: b.by(
                "drainer_drains",
                "Drains by other tools that have ended",
                counter,
                &[("drainer", &drainers)],
            ),
            drainer_down_seconds: b.by(
                "drainer_down_seconds",
                "Time that other tools' drains left workloads with no Ready pod",
                Counter::default,
                &[("drainer", &drainers)],
            ),
            webhook_unreachable: b
                .one("webhook_unreachable", "1 while the API server does not reach the eviction webhook"),
            deadlines_missed: b.one("deadlines_missed", "Drains that ran out of time with pods left"),
            budgets_bypassed: b.one("budgets_bypassed", "Pods deleted after their eviction was refused"),
            hooks_waiting: b.one("hooks_waiting", "Lifecycle hooks that this replica keeps alive"),
            hooks: b.by(
                "hooks",
                "Lifecycle hooks of ebbtide that ended",
                counter,
                &[("outcome", &["answered", "lost"])],
            ),
            api_calls: b.by("api_calls", "Calls made", counter, &[("api", APIS), ("outcome", &["ok", "error"])]),
            throttles: b.by("throttles", "Calls that were throttled", counter, &[("api", APIS)]),
            policy_info: b.by("policy_info", "1 for each policy in force", gauge, &[("policy", &[]), ("digest", &[])]),
            policy_seconds: b.by(
                "policy_seconds",
                "Time that the chain of policies took",
                || Histogram::new(exponential_buckets(0.000_25, 2.0, 12)),
                &[("call", CALLS)],
            ),
            policy_failures: b.by(
                "policy_failures",
                "Policy calls that failed",
                counter,
                &[("policy", &["default"]), ("call", CALLS)],
            ),
            policy_reloads: b.by("policy_reloads", "Sets of policies read", counter, &[("outcome", &["ok", "error"])]),
            policy_load_errors: b.by(
                "policy_load_error",
                "1 while this file keeps the newest set of policies from loading",
                gauge,
                &[("file", &["default.toml"]), ("cause", &["settings"])],
            ),
            policy_shadow_differences: b.by(
                "policy_shadow_differences",
                "Decisions that a shadow policy would have changed",
                counter,
                &[("policy", &[]), ("call", CALLS)],
            ),
            actions: b.by("actions", "Runs of actions", counter, &[("action", &[]), ("outcome", &["ok", "error"])]),
            nodes: b.one("nodes", "Nodes in the cluster"),
            covered_nodes: b.one("covered_nodes", "Nodes that the policies would drain on a notice"),
            leader: b.one("leader", "1 on the replica that leads"),
            ready: b.one("ready", "1 while /readyz passes"),
            tasks: b.one("tasks", "Async tasks alive in the process"),
            registry: builder.0,
        }
    }

    /// The OpenMetrics text.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    /// Counts one call of an API.
    pub fn count_call(&self, api: &str, ok: bool, throttled: bool) {
        self.api_calls.with(&[api, if ok { "ok" } else { "error" }]).inc();
        if throttled {
            self.throttles.with(&[api]).inc();
        }
    }
}

impl<M> By<M> {
    /// Drops every series, for labels that follow the loaded policies.
    pub fn clear(&self) {
        self.family.clear();
    }
}

struct Builder(Registry);

impl Builder {
    fn one<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.0.register(name, help, metric.clone());
        metric
    }

    fn by<M: Clone>(&mut self, name: &str, help: &str, new: fn() -> M, labels: &[(&'static str, &[&str])]) -> By<M>
    where
        Family<Labels, M, fn() -> M>: Metric,
    {
        let by =
            By { names: labels.iter().map(|(name, _)| *name).collect(), family: Family::new_with_constructor(new) };
        let series = labels.iter().fold(vec![Vec::new()], |rows: Vec<Vec<&str>>, (_, values)| {
            rows.iter().flat_map(|row| values.iter().map(move |value| [row.as_slice(), &[value]].concat())).collect()
        });
        for values in series {
            by.with(&values);
        }
        self.0.register(name, help, by.family.clone());
        by
    }
}
