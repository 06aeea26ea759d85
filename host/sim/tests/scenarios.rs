//! What a scenario file may say, and what it is told if it cannot be meant.

use ebbtide_sim::Scenario;
use ebbtide_text::toml_file::TomlFile;

fn read(lines: &str) -> Result<Scenario, String> {
    let text = format!("[[notice]]\nkind = 'request'\n{lines}");
    Scenario::from_file(&TomlFile::from_bytes("it.toml", text.as_bytes()).unwrap()).map_err(|it| it.to_string())
}

fn kind(kind: &str) -> Result<String, String> {
    read(&format!("[[pod]]\nname = 'db'\nkind = '{kind}'")).map(|scenario| scenario.pod[0].kind.clone())
}

#[test]
fn a_slip_in_a_kind_is_named_with_its_line() {
    for (written, meant) in [
        ("StatefulSet.", "StatefulSet"),
        ("Stateful Set", "StatefulSet"),
        ("StatefullSet", "StatefulSet"),
        ("daemon-set", "DaemonSet"),
        ("Deploymnet", "Deployment"),
        ("ReplicaSets", "ReplicaSet"),
        ("Jobs", "Job"),
        ("sts", "StatefulSet"),
        ("apps/StatefulSet", "StatefulSet"),
    ] {
        let complaint = kind(written).unwrap_err();

        assert!(complaint.starts_with("it.toml:5: pod.0.kind: "), "{complaint}");
        assert!(
            complaint.contains(&format!("`{written}`")) && complaint.contains(&format!("`{meant}`")),
            "{complaint}"
        );
    }
}

#[test]
fn a_kind_may_be_an_operators_own_or_in_lower_case() {
    for own in ["StrimziPodSet", "CloneSet", "Cluster", "CronJob", "TFJob", "Pool", "Rollout", "RayDeployment"] {
        assert_eq!(kind(own).as_deref(), Ok(own));
    }
    for usual in ["DaemonSet", "ReplicaSet", "StatefulSet"] {
        assert_eq!(kind(&usual.to_lowercase()).as_deref(), Ok(usual));
    }
}

#[test]
fn a_word_that_would_do_nothing_is_refused() {
    for (lines, complaint) in [
        ("details = { terminat = 'true' }", "details.terminat: unknown value `terminat`; did you mean `terminate`?"),
        ("details = { max_failures = '1' }", "did you mean `max-failures`?"),
        ("details = { terminate = 'false' }", "details.terminate: `false` is not understood"),
        ("details = { parallel = 'two' }", "`two` is not understood: it takes a count"),
        ("details = { timeout = '3' }", "`3` is not understood: it takes a duration"),
        ("[[pod]]\nname = 'db'\nfrozen = true", "pod.0.frozen: means nothing without `budget`"),
        ("[[pod]]\nname = 'db'\nbudget_name = 'db'", "pod.0.budget_name: means nothing without `budget`"),
        ("[group.wrokers]", "no node is in the group `wrokers`"),
        ("[group.workers]\nmin_size = 2", "its size of 1 is not within"),
        ("[[fault]]\nread = 'budgets'\ndenied = true", "fault.0.denied: is not for this read"),
        ("[namespace.paymnets]", "no pod is in the namespace `paymnets`"),
        ("[[event]]\nkind = 'cancel'\nlasts = '5m'", "event.0.lasts: is not for cancel"),
        ("[[event]]\nkind = 'let-go'", "event.0.kind: let-go takes a `pod` or a `run`"),
        ("[[event]]\nkind = 'cancel'\nrun = 'tell'", "event.0.run: is only for let-go"),
        ("[[fault]]\nread = 'service'", "did you mean `services`?"),
        ("[[fault]]\nread = 'services'\ntakes = '1s'", "fault.0.takes: is only for a call"),
        ("[[fault]]\nread = 'services'\ncall = 'mark'", "fault.0.call: cannot go with `read`"),
        ("[[fault]]\ncall = 'mark'\ndenied = true", "fault.0.denied: is only for a read"),
    ] {
        let found = read(lines).unwrap_err();

        assert!(found.contains(complaint), "{lines}: {found}");
    }
}

#[test]
fn a_request_may_carry_details_for_a_policy_of_ones_own() {
    let scenario = read("details = { ticket = 'OPS-1', surge = 'auto', id = '1', roll = 'a' }").unwrap();

    assert_eq!(scenario.notice[0].details.len(), 4);
}
