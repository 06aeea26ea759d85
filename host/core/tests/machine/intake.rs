//! What becomes of a notice that has just come.

use ebbtide_core::notice::intake::{self, Home, Judgement, Ruling};

use crate::rig::*;

const NODE: Seen<()> = Seen::Present(());

fn word(ruling: &Ruling) -> &'static str {
    match ruling {
        Ruling::Record(entry) if entry.ignored => "kept",
        Ruling::Record(_) => "recorded",
        Ruling::Duplicate => "duplicate",
        Ruling::Stale(_) => "stale",
        Ruling::Ignored(_) => "ignored",
        Ruling::Another(_) => "another's",
        Ruling::CannotTell(_) => "held",
    }
}

/// The instance was launched at the rig's start.
fn judge(entry: Entry, owner: Owner, act: bool, node: Seen<()>, has_drain: bool) -> Judgement {
    let instance = Some(Instance { launched: at(0), ..Instance::default() });
    let arrival = Arrival { notice: entry.notice.clone(), instance, ..Arrival::default() };
    let decision =
        Decision { answer: Admission { owner, act, reason: "why".into() }, authors: vec![Author::default()] };
    intake::judge(entry, &arrival, node, has_drain.then_some((&Spec::default(), &Status::default())), decision)
}

#[test]
fn a_notice_is_anothers_only_if_its_account_or_region_is_known_to_differ() {
    let home = Home { account: Some("1"), region: Some("eu") };
    let cases = [
        (Some("1"), Some("eu"), home, false),
        (Some("2"), Some("eu"), home, true),
        (None, Some("us"), home, true),
        (None, None, home, false),
        (Some("2"), Some("us"), Home::default(), false),
    ];
    for (account, region, home, foreign) in cases {
        let notice =
            Notice { account: account.map(String::from), region: region.map(String::from), ..Notice::of(Spot) };
        assert_eq!(intake::screen(&notice.into(), home, None).as_ref().map(word), foreign.then_some("another's"));
    }
}

#[test]
fn a_copy_or_a_revision_of_a_known_notice_needs_no_policy() {
    let known = Entry { updated: Some(at(5)), ..maintenance(Fate::Reboot, 500).into() };
    let moved = |updated| Entry { updated: Some(at(updated)), ..maintenance(Fate::Reboot, 100).into() };
    let from_the_agent = Entry { notice: Notice { source: Source::Agent, ..moved(6).notice }, ..moved(6) };
    let cases = [
        (known.clone(), false, Some("duplicate")),
        (moved(4), false, Some("duplicate")),
        (from_the_agent, false, Some("duplicate")),
        (moved(6), false, Some("recorded")),
        (moved(6), true, Some("kept")),
        (Entry { withdrawn: true, ..known.clone() }, false, Some("recorded")),
        (Notice::of(Spot).into(), false, None),
    ];
    for (entry, ignored, ruling) in cases {
        let spec =
            Spec { notices: [("maintenance".into(), Entry { ignored, ..known.clone() })].into(), ..Spec::default() };
        let found = intake::screen(&entry, Home::default(), Some((&spec, &Status::default())));
        assert_eq!(found.as_ref().map(word), ruling, "{entry:?}");
    }
}

#[test]
fn the_policies_answer_and_the_facts_make_the_ruling() {
    use Owner::*;
    // The kind, the answer, the Node and whether there is a Drain; then the ruling and whether people are told.
    let cases = [
        (Spot, Ours, true, NODE, false, "recorded", false),
        (Rebalance, Ours, false, NODE, true, "ignored", true),
        (TerminationHook, Ours, false, NODE, false, "kept", true),
        (Running, Ours, false, NODE, true, "kept", false),
        (Running, Ours, false, NODE, false, "ignored", false),
        (Spot, Another, false, NODE, true, "another's", false),
        (Spot, Another, false, Seen::Absent, false, "another's", false),
        (Spot, Another, false, Seen::Unknown, false, "held", false),
        (TerminationHook, Another, false, Seen::Absent, true, "recorded", false),
        (Terminated, Another, false, Seen::Absent, true, "ignored", true),
        (Spot, CannotTell, false, Seen::Absent, false, "held", false),
        (Running, CannotTell, false, Seen::Unknown, false, "another's", false),
        (Running, CannotTell, false, NODE, true, "held", false),
        (Stopping, CannotTell, false, Seen::Absent, false, "another's", false),
        (Stopping, CannotTell, false, NODE, false, "held", false),
    ];
    for (index, (kind, owner, act, node, has_drain, ruling, told)) in cases.into_iter().enumerate() {
        let found = judge(Notice::of(kind.clone()).into(), owner, act, node, has_drain);
        let message = told.then(|| format!("{kind} notice ignored: why"));
        assert_eq!((word(&found.ruling), found.ignored), (ruling, message), "case {index}");
        assert!(!matches!(found.ruling, Ruling::Record(entry) if entry.admitted_by.is_empty()));
    }
}

#[test]
fn a_notice_from_before_the_launch_is_stale_unless_it_is_a_request_or_the_launchs_own() {
    for (kind, ruling) in [(Spot, "stale"), (Request, "recorded"), (LaunchHook, "recorded")] {
        let notice = Notice { time: at(0) - secs(1), ..Notice::of(kind) };
        assert_eq!(word(&judge(notice.into(), Owner::Ours, true, NODE, false).ruling), ruling);
    }
}

#[test]
fn a_withdrawal_is_kept_only_if_what_it_withdraws_may_still_come_and_be_acted_on() {
    for (source, act, ruling) in
        [(Source::Queue, true, "recorded"), (Source::Agent, true, "ignored"), (Source::Queue, false, "ignored")]
    {
        let entry = Entry { withdrawn: true, ..Notice { source, ..Notice::of(Maintenance) }.into() };
        let found = judge(entry, Owner::Ours, act, NODE, false);
        assert_eq!((word(&found.ruling), found.ignored), (ruling, None));
    }
}
