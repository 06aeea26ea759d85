//! Notices that are not acted on until something confirms them. Meanwhile policies do not see them, and a hook among
//! them is kept alive.

use ebbtide_sdk::{Duration, HookState, InstanceState, Notice};

use super::instance::InstanceWatch;
use crate::drain::base::{Facts, Outbox, Seen};
use crate::notice::{Power, Statuses, is_open};
use crate::record::{NoticeStatus, Over};

/// EC2 is eventually consistent, so it has to call the instance running this long after the notice came.
const CONTRADICTION_TIMEOUT: Duration = Duration::seconds(30);
/// A notice that nothing has confirmed by then is dropped, also with AWS out of reach.
const DOUBT_TIMEOUT: Duration = Duration::minutes(15);

pub fn any(statuses: &Statuses) -> bool {
    statuses.values().any(|notice| notice.doubted && notice.over.is_none())
}

/// Believes the notice if it is confirmed, and says why it is over if it is refuted.
pub fn resolve(
    notice: &Notice,
    status: &mut NoticeStatus,
    instance: &InstanceWatch,
    facts: &Facts,
    out: &mut Outbox,
) -> Option<Over> {
    let waits = match status.hook {
        Some(HookState::Waiting) => true,
        Some(HookState::Foreign) => instance.lifecycle().is_some_and(|state| state.ends_with(":Wait")),
        _ => false,
    };
    let ec2_says_up = matches!(instance.state(), Some(InstanceState::Running | InstanceState::Pending));
    // With EC2 silent, the kubelet's silence has to do. A hook needs Auto Scaling's word.
    let lifeless = notice.hook.is_none() && facts.view.node != Seen::Unknown && facts.node().is_none_or(|it| !it.ready);
    if waits || facts.power != Power::On || lifeless && !ec2_says_up && instance.await_look(facts, out) {
        status.doubted = false;
        None
    } else if !is_open(&status.hook) && instance.is_running_after(status.seen + CONTRADICTION_TIMEOUT) {
        Some(Over::Contradicted)
    } else {
        out.await_time(status.seen + DOUBT_TIMEOUT).then_some(Over::Expired)
    }
}
