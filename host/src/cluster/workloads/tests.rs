use std::sync::Arc;

use ebbtide_core::drain::{Lookup, Origin, Workload};
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::index::Subscription;
use super::members::OwnedPod;
use super::namespace::{Controllers, Namespace};
use crate::cluster::api::ApiError;
use crate::cluster::cache::State;
use crate::cluster::on_demand::{Wakers, Watched};

const DB: &str = "shop/StatefulSet/db";
const BUILT_IN: &str = "apps/v1 StatefulSet db";
const KAFKA: &str = "shop/StrimziPodSet/kafka";
const STRIMZI: &str = "core.strimzi.io/v1beta2 StrimziPodSet kafka";

/// A namespace whose pods and StatefulSets have been listed.
struct Shop(Namespace);

impl Shop {
    fn new() -> Self {
        let shop = Self(Namespace::new("shop", Wakers::default()));
        shop.0.pods.set_state(State::Synced);
        shop.stateful_sets().cache.set_state(State::Synced);
        shop
    }

    fn stateful_sets(&self) -> &Controllers {
        &self.0.controllers[1]
    }

    fn scale_db(&self, replicas: u32) {
        self.control(1, "db", json!({"replicas": replicas}));
    }

    /// Stores a controller. `kind` is its place among the built-in kinds.
    fn control(&self, kind: usize, name: &str, spec: Value) {
        let object = json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec});
        let all = &self.0.controllers[kind];
        all.cache.insert(&format!("shop/{name}"), "1", all.describe(serde_json::from_value(object).unwrap()));
    }

    /// `owner` is `API_VERSION KIND NAME`. Each of `fields` is a JSON pointer and its value.
    fn put(&self, name: &str, owner: &str, fields: &[(&str, Value)]) {
        let owner = Vec::from_iter(owner.split(' '));
        let owner = json!({"apiVersion": owner[0], "kind": owner[1], "name": owner[2], "controller": true});
        let mut pod = json!({
            "metadata": {
                "namespace": "shop", "name": name, "uid": name, "ownerReferences": [owner], "deletionTimestamp": null,
                "labels": {}, "annotations": {},
            },
            "spec": {"restartPolicy": "Always"},
            "status": {"phase": "Running"},
        });
        fields.iter().for_each(|(pointer, value)| *pod.pointer_mut(pointer).unwrap() = value.clone());
        self.0.pods.insert(name, "1", OwnedPod::read(serde_json::from_value(pod).unwrap()).map(Arc::new));
    }

    fn subscribe(&self, key: &str) -> Subscription {
        self.0.subscribe(key, &Arc::default())
    }

    #[track_caller]
    fn get(&self, key: &str) -> Arc<Workload> {
        self.0.get(key).loaded().flatten().unwrap()
    }

    /// Its origin, how many pods it wants, and how many members it has.
    #[track_caller]
    fn counts(&self, key: &str) -> (Origin, u32, usize) {
        let workload = self.get(key);
        (workload.origin, workload.wanted, workload.members.len())
    }
}

fn terminating() -> (&'static str, Value) {
    ("/metadata/deletionTimestamp", json!("2026-03-10T14:00:00Z"))
}

fn forbidden() -> State {
    State::Failed(ApiError { code: 403, message: "forbidden".into(), throttled: false })
}

#[test]
fn an_operators_workload_wants_its_long_running_pods_that_have_not_finished() {
    let shop = Shop::new();
    let _subscription = shop.subscribe(KAFKA);
    assert_eq!(shop.counts(KAFKA), (Origin::Pods, 0, 0));

    shop.put("running", STRIMZI, &[]);
    shop.put("terminating", STRIMZI, &[terminating()]);
    shop.put("failed", STRIMZI, &[("/status/phase", json!("Failed"))]);
    shop.put("backup", STRIMZI, &[("/spec/restartPolicy", json!("OnFailure"))]);
    shop.put("other", "core.strimzi.io/v1beta2 StrimziPodSet zookeeper", &[]);

    assert_eq!(shop.counts(KAFKA), (Origin::Pods, 2, 1));
}

#[test]
fn only_a_built_in_controller_can_be_gone() {
    for (owner, expected) in [(BUILT_IN, None), ("apps.kruise.io/v1beta1 StatefulSet db", Some(Origin::Pods))] {
        let shop = Shop::new();
        let _subscription = shop.subscribe(DB);
        let origin = || shop.0.get(DB).map(|found| found.map(|it| it.origin));

        shop.put("db-0", owner, &[]);
        assert_eq!(origin(), Lookup::Loaded(expected), "{owner}");

        shop.0.pods.remove("db-0");
        assert_eq!(origin(), Lookup::Loaded(expected), "{owner}, with no pod");
    }
}

#[test]
fn a_controller_that_may_not_be_read_leaves_the_pods_and_pods_that_may_not_leave_nothing() {
    let shop = Shop::new();
    let _subscription = shop.subscribe(DB);
    shop.scale_db(3);
    shop.put("db-0", BUILT_IN, &[]);
    assert_eq!(shop.counts(DB), (Origin::Controller, 3, 1));

    shop.stateful_sets().cache.set_state(forbidden());
    assert_eq!(shop.counts(DB), (Origin::Denied, 1, 1));

    shop.stateful_sets().cache.set_state(State::NotListed);
    assert_eq!(shop.0.get(DB), Lookup::Loading);

    shop.stateful_sets().cache.set_state(State::Synced);
    shop.0.pods.set_state(forbidden());
    assert_eq!(shop.0.get(DB), Lookup::Loading);
}

#[test]
fn a_workload_is_the_same_arc_until_it_changes() {
    let shop = Shop::new();
    let _subscription = shop.subscribe(DB);
    shop.scale_db(3);
    shop.put("db-0", BUILT_IN, &[terminating()]);
    let first = shop.get(DB);

    shop.put("kafka-0", STRIMZI, &[]);
    shop.0.pods.remove("db-0");
    assert!(Arc::ptr_eq(&first, &shop.get(DB)));

    shop.scale_db(4);
    assert_eq!(shop.counts(DB), (Origin::Controller, 4, 0));
}

#[test]
fn a_drain_is_woken_only_for_its_own_workloads_and_only_while_subscribed() {
    let (shop, wake) = (Shop::new(), Arc::new(Notify::new()));
    let is_woken = || wake.notified().now_or_never().is_some();
    let (subscription, _another_drains) = (shop.0.subscribe(DB, &wake), shop.subscribe(KAFKA));
    assert!(is_woken());

    shop.put("kafka-0", STRIMZI, &[]);
    assert!(!is_woken());
    shop.put("db-0", BUILT_IN, &[]);
    assert!(is_woken());
    shop.scale_db(3);
    assert!(is_woken());

    drop(subscription);
    shop.put("db-1", BUILT_IN, &[]);
    assert!(!is_woken());
    assert_eq!(shop.0.get(DB), Lookup::Loading);
}

#[test]
fn news_of_pods_wakes_a_drain_once_until_they_are_read_and_not_at_all_without_their_controller() {
    let (shop, wake) = (Shop::new(), Arc::new(Notify::new()));
    let _subscription = shop.0.subscribe(DB, &wake);
    let is_woken_by = |pod: &str, owner: &str| {
        wake.notified().now_or_never();
        shop.put(pod, owner, &[]);
        wake.notified().now_or_never().is_some()
    };
    shop.put("db-0", BUILT_IN, &[]);
    assert_eq!((shop.0.get(DB), is_woken_by("db-1", BUILT_IN)), (Lookup::Loaded(None), false));

    shop.scale_db(5);
    shop.get(DB);
    assert_eq!([is_woken_by("db-2", BUILT_IN), is_woken_by("db-3", BUILT_IN)], [true, false]);
    // That changes which controller speaks for them.
    assert!(is_woken_by("db-4", "apps.kruise.io/v1 StatefulSet db"));
}

#[test]
fn a_stateful_sets_pods_outside_its_numbers_are_spare() {
    let shop = Shop::new();
    let _subscription = shop.subscribe(DB);
    ["db-1", "db-2"].into_iter().for_each(|name| shop.put(name, BUILT_IN, &[]));
    for (replicas, start, spare) in
        [(3, 0, [false; 2]), (2, 1, [false; 2]), (2, 2, [true, false]), (2, 0, [false, true])]
    {
        shop.control(1, "db", json!({"replicas": replicas, "ordinals": {"start": start}}));
        assert_eq!(
            Vec::from_iter(shop.get(DB).members.values().map(|it| it.is_spare)),
            spare,
            "{replicas} from {start}"
        );
    }
}

#[test]
fn a_deployment_is_shrinking_while_its_only_replica_set_has_too_many_pods() {
    let (shop, key) = (Shop::new(), "shop/Deployment/web");
    let _subscription = shop.subscribe(key);
    shop.0.controllers[0].cache.set_state(State::Synced);
    shop.control(0, "web", json!({"replicas": 1}));
    let of_set = |hash: &str| ("/metadata/labels", json!({"pod-template-hash": hash}));
    let note = json!({"ebbtide.dev/relabelled": "pod-template-hash=a", "ebbtide.dev/relabelled-from": "web-a"});
    shop.put("first", "apps/v1 ReplicaSet web-a", &[of_set("a")]);
    for (owner, field, is_shrinking) in [
        ("apps/v1 ReplicaSet web-a", of_set("a"), true),
        ("apps/v1 ReplicaSet web-b", of_set("b"), false),
        ("apps/v1 Deployment web", ("/metadata/annotations", note), false),
    ] {
        shop.put("second", owner, &[field]);
        assert_eq!((shop.counts(key).2, shop.get(key).is_shrinking), (2, is_shrinking), "{owner}");
    }
}
