//! Reading and writing a Drain that people or a later release have written.

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn unknown_fields_and_words_survive_a_step_and_a_write() {
    let mut rig = Rig::new(Request).blocked("web");
    let mut raw = stored::write_status(&rig.run_to(10).stored);
    raw["later"] = json!({"a": [1]});
    raw["times"]["thawed"] = json!(["x"]);
    raw["notices"]["request"]["mood"] = json!("calm");
    raw["conditions"].as_array_mut().unwrap().push(json!({"type": "Later", "status": "True"}));
    rig.stored = stored::read_status(raw.clone());
    rig.crash();
    rig.spec.cancel = true;

    let written = stored::write_status(&rig.run_to(20).stored);
    for path in ["/later", "/times/thawed", "/notices/request/mood"] {
        assert_eq!(written.pointer(path), raw.pointer(path), "{path}");
    }
    assert_eq!((&written["phase"], rig.stored.is("Later"), rig.node().cordoned), (&json!("Cancelled"), true, false));
}

#[test]
fn an_unknown_field_goes_with_its_parent() {
    let mut status = stored::read_status(json!({"notices": {"a": {"mood": "calm"}}}));
    status.notices.clear();
    assert_eq!(stored::write_status(&status)["notices"], json!({}));
}

#[test]
fn a_part_that_cannot_be_read_is_set_aside_and_what_is_to_be_undone_is_kept() {
    let cases = [
        (json!({"podsLeft": "many"}), "podsLeft", json!("many")),
        (json!({"times": {"started": 5}}), "times.started", json!(5)),
        (json!({"timeline": [{}, 7]}), "timeline.[1]", json!(7)),
        (json!({"plan": {"evict": "no"}}), "plan", json!({"evict": "no"})),
    ];
    for (mut raw, path, part) in cases {
        raw["marks"] = json!({"cordon": true});
        let status = stored::read_status(raw);
        assert_eq!(
            (status.unreadable.clone(), status.changes.marks.cordon, status.plan.is_none()),
            ([(path.into(), part)].into(), true, true)
        );
        assert_eq!(stored::read_status(stored::write_status(&status)), status);
    }
    assert_eq!(stored::read_status(json!("nonsense")), Status::default());
}

#[test]
fn after_thirty_two_bad_parts_a_whole_field_is_set_aside() {
    for (bad, kept) in [(32, 1), (33, 0)] {
        let mut setbacks: Value = (0..bad).map(|index| (index.to_string(), json!(index))).collect();
        setbacks["good"] = json!("text");
        assert_eq!(stored::read_status(json!({"setbacks": setbacks})).journal.setbacks.len(), kept);
    }
}

#[test]
fn an_unknown_phase_is_worked_out_from_the_times() {
    let cases = [
        ("planned", None, Phase::Pending),
        ("queued", None, Phase::Queued),
        ("started", None, Phase::Draining),
        ("drained", None, Phase::Releasing),
        ("finished", None, Phase::Completed),
        ("finished", Some("late"), Phase::Failed),
        ("restoring", None, Phase::Restoring),
        ("restored", None, Phase::Cancelled),
    ];
    for (time, failure, phase) in cases {
        let status = stored::read_status(json!({"phase": "Thawing", "times": {time: at(0)}, "failure": failure}));
        assert_eq!((status.phase, &status.unreadable["phase"]), (phase, &json!("Thawing")));
    }
}

#[test]
fn a_bad_entry_of_the_spec_is_named_and_the_rest_is_read() {
    let notices = json!({"bad": {"details": {"terminate": true}}, "good": {"kind": "from-the-future"}});
    let raw = json!({"notices": notices, "cancel": true, "extend": {"a": {"time": "1m"}, "b": 1}, "letGo": {"c": {}}});
    let (spec, complaints) = stored::read_spec("i-1", &raw);
    let notice = &spec.notices["good"].notice;
    assert_eq!(
        (notice.key.as_str(), notice.instance_id.as_str(), notice.kind.as_str()),
        ("good", "i-1", "from-the-future")
    );
    assert_eq!((spec.notices.len(), spec.cancel, spec.extend.len(), spec.let_go.len()), (1, true, 1, 1));
    assert_eq!(
        Vec::from_iter(complaints.iter().map(|it| it.split(':').next().unwrap())),
        ["spec.notices.bad", "spec.extend.b"]
    );
    assert_eq!(stored::read_spec("i-1", &Value::Null), (Spec::default(), vec![]));
}

#[test]
fn what_has_its_usual_value_is_not_written() {
    assert_eq!(json!(Spec { cancel: true, ..Spec::default() }), json!({"notices": {}, "cancel": true}));
}

#[test]
fn only_a_new_notice_that_is_acted_on_clears_a_cancellation() {
    let spot = || Entry::from(Notice::of(Spot));
    let clears =
        |entry| merge::patch(&Spec::default(), &Status::default(), &entry).unwrap().unwrap().get("cancel").is_some();
    assert_eq!(
        [spot(), Entry { ignored: true, ..spot() }, Entry { withdrawn: true, ..spot() }].map(clears),
        [true, false, false]
    );
}

#[test]
fn a_revision_removes_the_details_that_it_lacks() {
    let with =
        |name: &str| Entry::from(Notice { details: [(name.into(), "true".into())].into(), ..Notice::of(Request) });
    let spec = Spec { notices: [("request".into(), with("hold"))].into(), ..Spec::default() };
    let patch = merge::patch(&spec, &Status::default(), &with("terminate")).unwrap().unwrap();
    assert_eq!(patch["notices"]["request"]["details"], json!({"hold": null, "terminate": "true"}));
}
