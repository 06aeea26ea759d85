//! The defaults of each kind of notice, with the settings laid over them.

use ebbtide_sdk::{Duration, HookResult, NoticeKind, OnTimeout, log};

use crate::settings::{Action, Settings, Tuning};

/// The time between a spot warning and the interruption.
pub const SPOT_WARNING: Duration = Duration::minutes(2);

/// The tuning in force for a kind. A key that is still `None` keeps the value that the SDK's plan starts with.
pub fn for_kind(settings: &Settings, kind: &NoticeKind) -> Tuning {
    let defaults = defaults(kind);
    let mut all = if *kind == NoticeKind::LaunchHook { Tuning::default() } else { settings.notice.all.clone() };
    // Advice is acted on only where its own table says so.
    all.action = all.action.filter(|_| defaults.action != Some(Action::Ignore));
    let shared = all.or(defaults);
    match settings.notice.of(kind) {
        Some(own) => own.or(shared),
        None => shared,
    }
}

/// Whether a key of its table means nothing for a kind of notice.
fn is_ignored(kind: &NoticeKind, key: &str) -> bool {
    use NoticeKind::*;
    let of_a_launch = [
        "action",
        "drain_timeout",
        "on_timeout",
        "expire_after",
        "priority",
        "max_parallel",
        "max_per_zone",
        "max_per_group",
        "max_share",
        "queue_timeout",
        "hook_result",
        "hook_result_on_failure",
        "labels",
        "annotations",
        "taints",
    ];
    // The node is the other tool's to end, and that tool has chosen when.
    let of_our_own = [
        "ahead",
        "await_replacement",
        "bypass_budgets",
        "join_wait",
        "max_parallel",
        "max_per_zone",
        "max_per_group",
        "max_share",
        "queue_timeout",
        "terminate_early",
    ];
    match kind {
        Eviction => of_our_own.contains(&key),
        LaunchHook => !of_a_launch.contains(&key),
        Request | TerminationHook => matches!(key, "ahead" | "terminate_early"),
        Rebalance => key == "ahead",
        Stopping | Terminated => {
            matches!(key, "ahead" | "terminate_early" | "drain_timeout" | "haste" | "bypass_budgets" | "join_wait")
        }
        _ => false,
    }
}

pub fn warn_of_ignored_keys(settings: &Settings) {
    for kind in NoticeKind::WORDS.iter().copied().map(NoticeKind::from) {
        for key in settings.notice.of(&kind).into_iter().flat_map(Tuning::keys).filter(|key| is_ignored(&kind, key)) {
            let instead = match (&kind, key) {
                (NoticeKind::Request, "terminate_early") => "; `ebbtide drain --surge` launches the replacement first",
                _ => "",
            };
            log::warn(format_args!("notice.{kind}.{key} has no effect on this kind of notice{instead}"));
        }
    }
}

fn defaults(kind: &NoticeKind) -> Tuning {
    let none = Tuning::default();
    // Long enough for EC2 to show an instance down. If it is still up by then, the notice came to nothing.
    let expire_after = Some(Duration::minutes(15));
    match kind {
        NoticeKind::Spot | NoticeKind::CapacityReclaim => Tuning {
            priority: Some(100),
            bypass_budgets: Some(true),
            haste: Some(SPOT_WARNING),
            join_wait: Some(Duration::minutes(1)),
            expire_after,
            ..none
        },
        NoticeKind::TerminationHook => Tuning {
            priority: Some(50),
            bypass_budgets: Some(true),
            join_wait: Some(Duration::minutes(1)),
            queue_timeout: Some(Duration::hours(2)),
            ..none
        },
        NoticeKind::Maintenance => Tuning {
            priority: Some(20),
            bypass_budgets: Some(true),
            haste: Some(Duration::minutes(10)),
            ahead: Some(Duration::hours(1)),
            max_parallel: Some(1),
            ..none
        },
        NoticeKind::Request => Tuning { priority: Some(10), ..none },
        // The annotations that ask for no disruption are meant for the drainer, which has decided already.
        NoticeKind::Eviction => Tuning {
            drain_timeout: Some(Duration::minutes(10)),
            respect_do_not_disrupt: Some(false),
            respect_safe_to_evict: Some(false),
            ..none
        },
        NoticeKind::Stopping | NoticeKind::Terminated => {
            Tuning { priority: Some(100), on_timeout: Some(OnTimeout::Complete), expire_after, ..none }
        }
        NoticeKind::Rebalance => Tuning {
            action: Some(Action::Ignore),
            max_share: Some(10),
            expire_after: Some(Duration::minutes(30)),
            ..none
        },
        NoticeKind::HealthIssue => Tuning {
            action: Some(Action::Ignore),
            max_share: Some(10),
            expire_after: Some(Duration::hours(24)),
            ..none
        },
        // A node that is not Ready after half an hour will not be, and Auto Scaling replaces an abandoned one.
        NoticeKind::LaunchHook => Tuning { hook_result_on_failure: Some(HookResult::Abandon), ..none },
        _ => Tuning { action: Some(Action::Ignore), ..none },
    }
}
