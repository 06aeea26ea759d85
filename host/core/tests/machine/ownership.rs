//! Whose a lifecycle hook is.

use ebbtide_core::hook::{Definition, Ownership};

#[test]
fn a_hook_is_ours_by_the_configs_list_or_else_by_its_target_or_by_being_the_only_one() {
    let (queue, topic) = ("arn:aws:sqs:eu:1:ours", "arn:aws:sns:eu:1:ours");
    // The config's list, the hook's name, kind and target, and the kind of another hook of its group.
    let cases = [
        (None, "drain", true, queue, true, true),
        (None, "drain", true, topic, true, false),
        (None, "drain", true, "arn:aws:sqs:eu:1:theirs", true, false),
        (None, "drain", true, "", false, true),
        (None, "launch", false, queue, true, false),
        (None, "Terminate-LC-Hook", true, queue, false, false),
        (Some("launch"), "launch", false, "", true, true),
        (Some("other"), "drain", true, queue, false, false),
    ];
    for (listed, name, terminating, target, other_terminates, ours) in cases {
        let ownership = Ownership { names: listed.map(|name: &str| vec![name.into()]), queues: vec![":1:ours".into()] };
        let hook = Definition { name: name.into(), terminating, target: target.into(), ..Definition::default() };
        let all = [hook.clone(), Definition { terminating: other_terminates, ..Definition::default() }];
        assert_eq!(ownership.is_ours(&hook, &all), ours, "{listed:?}, {hook:?}");
    }
}
