//! AWS Health events. One event keeps its key through pages, reschedules and its closing.

use std::collections::BTreeMap;

use ebbtide_sdk::{Fate, Notice, NoticeKind};

use super::{Fields, MAX_INSTANCES, Message, Parsed, is_instance_id, key};
use crate::record::Entry;

pub(super) fn parse(event: Fields, base: Notice) -> Parsed {
    let detail = event.child("detail");
    let code = detail.text("eventTypeCode").unwrap_or_default();
    let other = || Ok(Message::Other(format!("Health event {code}")));
    let base = match (detail.raw("service"), detail.raw("eventTypeCategory")) {
        // An end of support names whole fleets, and its date is only the earliest at which anything may happen to them.
        _ if code.contains("PLANNED_LIFECYCLE") => return other(),
        (Some("EC2"), Some("scheduledChange")) => Notice {
            kind: NoticeKind::Maintenance,
            fate: maintenance_fate(&code),
            deadline: detail.time("startTime"),
            window_end: detail.time("endTime").filter(|end| Some(*end) >= detail.time("startTime")),
            ..base
        },
        (Some("EC2"), Some("issue")) => Notice { kind: NoticeKind::HealthIssue, ..base },
        _ => return other(),
    };
    let instances = instances(event)?;
    if instances.is_empty() {
        return other();
    }
    let closed = detail.raw("statusCode") == Some("closed");
    if base.kind == NoticeKind::Maintenance && base.deadline.is_none() && !closed {
        return Err("scheduled maintenance without a readable startTime".into());
    }
    let notice = Notice {
        key: key::hashed("health", detail.raw("eventArn").ok_or("eventArn is missing")?),
        // The envelope of a backup copy names the region that delivered it, and an organisation's names its own account.
        account: detail.text("affectedAccount").or(base.account),
        region: detail.text("eventRegion").or(base.region),
        details: [("code".into(), code)].into(),
        ..base
    };
    let entry = |(id, resolved): (&str, bool)| Entry {
        withdrawn: closed || resolved,
        updated: detail.time("lastUpdatedTime"),
        ..Notice { instance_id: id.into(), ..notice.clone() }.into()
    };
    Ok(Message::Notices(instances.into_iter().map(entry).collect()))
}

/// The instances that the event names, each with whether it is in the clear.
fn instances(event: Fields<'_>) -> Result<BTreeMap<&str, bool>, String> {
    let entities = event.child("detail").list("affectedEntities");
    let named = entities.iter().map(Fields).filter_map(|entity| {
        Some((entity.raw("entityValue")?, matches!(entity.raw("status"), Some("RESOLVED" | "UNIMPAIRED"))))
    });
    let resources = if entities.is_empty() { event.list("resources") } else { &[] };
    let instances: BTreeMap<_, _> = named
        .chain(resources.iter().filter_map(|resource| Some((resource.as_str()?, false))))
        .map(|(name, resolved)| (name.rsplit_once(":instance/").map_or(name, |(_, id)| id), resolved))
        .filter(|(id, _)| is_instance_id(id))
        .collect();
    if instances.len() > MAX_INSTANCES {
        return Err(format!("names more than {MAX_INSTANCES} instances"));
    }
    Ok(instances)
}

/// What maintenance does to an instance, from a Health event's code or the metadata service's. Both lists are open.
pub fn maintenance_fate(code: &str) -> Fate {
    let code = code.to_ascii_lowercase();
    // Retirement stops an instance with an EBS root and terminates any other, so it is taken as the milder of the two.
    let words =
        [("termination", Fate::Terminate), ("retirement", Fate::Stop), ("stop", Fate::Stop), ("reboot", Fate::Reboot)];
    words.into_iter().find(|(word, _)| code.contains(word)).map_or(Fate::Unknown, |(_, fate)| fate)
}
