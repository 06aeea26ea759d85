//! `[[rule]]`.

use ebbtide_policy_default::{Bundled, Settings};
use ebbtide_sdk::*;

use crate::plan;

fn drain() -> Drain {
    let pods = [
        Pod::named("shop/web").with_controller("Deployment", "web").with_label("tier", "front"),
        Pod::named("shop/db").with_controller("StatefulSet", "db").with_label("tier", "data").with_label("disk", "ssd"),
        Pod::named("pay/ledger").with_controller("StatefulSet", "ledger").with_label("tier", "data"),
        Pod::named("pay/bare"),
        Pod::named("ops/logs").with_controller("DaemonSet", "logs"),
    ];
    pods.into_iter().fold(Drain::caused_by(NoticeKind::Spot), Drain::with_pod).with_namespace_label("pay", "pci", "yes")
}

#[test]
fn a_rule_matches_the_pods_that_fit_all_of_its_keys() {
    let all = ["ops/logs", "pay/bare", "pay/ledger", "shop/db", "shop/web"];
    for (keys, matched) in [
        ("", &all[..]),
        ("namespace = 'shop'", &["shop/db", "shop/web"]),
        ("namespace = 'sho'", &[]),
        ("namespace_labels = { pci = 'yes' }", &["pay/bare", "pay/ledger"]),
        ("namespace_labels = { pci = 'no' }", &[]),
        ("labels = { tier = 'data' }", &["pay/ledger", "shop/db"]),
        ("labels = { tier = 'data', disk = 'ssd' }", &["shop/db"]),
        ("owner = 'statefulset'", &["pay/ledger", "shop/db"]),
        ("owner = 'StatefulSet/db'", &["shop/db"]),
        ("owner = 'Deployment/db'", &[]),
        ("owner = 'StatefulSet'\nnamespace_labels = { pci = 'yes' }", &["pay/ledger"]),
        ("notices = ['request', 'spot']", &all),
        ("notices = ['request']", &[]),
    ] {
        let plan = plan(&format!("[[rule]]\nwave = 7\n{keys}"), &drain());
        let found = Vec::from_iter(plan.pods.iter().filter(|(_, how)| how.wave == 7).map(|(key, _)| key.as_str()));
        assert_eq!(found, matched, "{keys}");
    }
}

#[test]
fn a_rule_by_namespace_labels_holds_the_pods_whose_namespace_is_unread() {
    let held = |keys: &str| {
        let plan = plan(&format!("[[rule]]\nwave = 7\n{keys}"), &drain());
        Vec::from_iter(plan.pods.into_iter().filter(|(_, how)| how.hold.is_some()).map(|(key, _)| key))
    };

    assert_eq!(held("namespace_labels = { pci = 'yes' }"), ["shop/db", "shop/web"]);
    assert_eq!(held("namespace = 'pay'"), [""; 0]);
}

#[test]
fn each_key_does_what_its_annotation_does() {
    for (key, value) in [
        ("wave", "'first'"),
        ("wave", "'last'"),
        ("wave", "-7"),
        ("evict", "false"),
        ("grace", "'5s'"),
        ("wait", "'2m'"),
        ("one_at_a_time", "'brokers'"),
        ("replace_first", "true"),
        ("pace", "false"),
        ("max_unavailable", "2"),
        ("traffic_first", "'9s'"),
        ("local_traffic", "true"),
    ] {
        let how = |text: &str, drain: &Drain| {
            let mut how = plan(text, drain).pods["shop/web"].clone();
            how.reason.clear();
            how
        };
        let mut annotated = drain();
        let annotation = format!("ebbtide.dev/{}", key.replace('_', "-"));
        annotated.pods[0].annotations.insert(annotation, value.trim_matches('\'').into());

        let by_rule = how(&format!("[[rule]]\n{key} = {value}"), &drain());

        assert_eq!(by_rule, how("", &annotated), "{key}");
        assert_ne!(by_rule, how("", &drain()), "{key}");
    }
}

#[test]
fn a_later_rule_overrides_an_earlier_one_and_an_annotation_overrides_both() {
    let rules = "rule = [{ wave = 1, grace = '5s' }, { namespace = 'shop', wave = 2 }]";
    let drain = drain().with_pod(Pod::named("shop/own").with_annotation("ebbtide.dev/wave", "3"));

    let pods = plan(rules, &drain).pods;

    let found = ["pay/bare", "shop/web", "shop/own"].map(|key| (pods[key].wave, pods[key].reason.as_str()));
    assert_eq!(found, [(1, "rule 1"), (2, "rule 2"), (3, "annotation")]);
    assert!(pods.values().all(|how| how.grace == Some(Duration::seconds(5))));
}

#[test]
fn only_evict_changes_whether_a_pod_stays() {
    for (rules, stay) in [
        ("{ wave = 'last' }", [true, false]),
        ("{ evict = true }", [false, false]),
        ("{ evict = false, wave = 1 }", [true, true]),
        ("{ evict = false }, { wave = 1 }", [true, true]),
    ] {
        let pods = plan(&format!("rule = [{rules}]"), &drain()).pods;
        assert_eq!([pods["ops/logs"].stay, pods["shop/web"].stay], stay, "{rules}");
    }
}

#[test]
fn a_run_is_for_each_pod_that_leaves_or_else_once_for_the_node() {
    let drain = drain().with_left(Pod::named("old/gone"));
    for (keys, run, planned) in [
        (
            "owner = 'StatefulSet'",
            "'pre-evict'",
            &[("a/pre-evict/pay/ledger", true), ("a/pre-evict/shop/db", true)][..],
        ),
        ("owner = 'Deployment'", "'post-evict', blocking = false", &[("a/post-evict/shop/web", false)]),
        ("owner = 'DaemonSet'", "'pre-evict'", &[]),
        ("owner = 'Deployment'", "'pre-evict', notices = ['request']", &[]),
        ("namespace = 'shop'", "'pre-drain'", &[("rule-1", false)]),
        ("namespace = 'old'", "'post-drain', blocking = true", &[("rule-1", true)]),
        ("namespace = 'none'", "'pre-drain'", &[]),
    ] {
        let runs = plan(&format!("[[rule]]\n{keys}\nrun = {{ action = 'a', stage = {run} }}"), &drain).runs;
        let found = Vec::from_iter(runs.iter().map(|(name, run)| (name.as_str(), run.blocking)));
        assert_eq!(found, planned, "{keys}, {run}");
    }
}

#[test]
fn pods_beyond_the_hosts_limit_on_runs_get_a_warning_instead() {
    let pods = (0..257).map(|number| Pod::named(&format!("pod-{number}")));
    let drain = pods.fold(Drain::caused_by(NoticeKind::Spot), Drain::with_pod);

    let plan = plan("rule = [{ run = { action = 'a', stage = 'pre-evict' } }]", &drain);

    assert_eq!((plan.runs.len(), plan.pods.values().filter(|how| !how.warning.is_empty()).count()), (256, 1));
}

#[test]
fn a_mistake_is_refused_and_named() {
    let mut setup = Setup::default();
    setup.actions.get_or_insert_default().push("a".into());
    for (text, complaint) in [
        ("rule = [{ wave = 'soon' }]", "\"first\", \"last\" or a whole number"),
        ("rule = [{ wave = 3_000_000_000 }]", "\"first\", \"last\" or a whole number"),
        ("rule = [{ label = {} }]", "unknown field `label`"),
        ("rule = [{}, { namespace = ' ' }]", "rule.1.namespace: is empty"),
        ("rule = [{ notices = ['spott'] }]", "rule.0.notices: unknown variant `spott`"),
        ("rule = [{ run = { action = 'b', stage = 'pre-evict' } }]", "rule.0.run.action: "),
        ("rule = [{ run = { action = 'a', stage = 'evict' } }]", "rule.0.run.stage: "),
        ("run.mine = { action = 'a', stage = 'pre-evict' }", "run.mine.stage: is for the `run` of a [[rule]]"),
    ] {
        let parsed = toml::from_str::<Settings>(text).map_err(|error| error.message().to_owned());
        let error = parsed.and_then(|settings| Bundled::validate(&settings, &setup)).unwrap_err();
        assert!(error.contains(complaint), "{text}: {error}");
    }
}
