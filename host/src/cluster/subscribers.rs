//! Which drains to wake when a budget or a volume changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// Where something has changed.
pub enum Place<'a> {
    Namespace(&'a str),
    Node(&'a str),
    Anywhere,
    /// No drain waits for a change of this kind.
    Nowhere,
}

/// The drains that are watching their pods.
pub struct Subscribers {
    drains: Mutex<Vec<Arc<Subscriber>>>,
    /// Whether there is any.
    pub any: watch::Sender<bool>,
    /// Hears of every change.
    changed: watch::Sender<()>,
}

struct Subscriber {
    node: String,
    /// Where its node has or had pods.
    namespaces: Mutex<BTreeSet<String>>,
    wake: Arc<Notify>,
}

/// One drain's place among the subscribers, until it is dropped.
pub struct Subscription(Arc<Subscribers>, Arc<Subscriber>);

impl Subscribers {
    pub fn new(changed: watch::Sender<()>) -> Self {
        Self { drains: Mutex::default(), any: watch::Sender::new(false), changed }
    }

    pub fn subscribe(self: &Arc<Self>, node: &str, wake: Arc<Notify>) -> Subscription {
        let subscriber = Arc::new(Subscriber { node: node.into(), namespaces: Mutex::default(), wake });
        self.update(|drains| drains.push(subscriber.clone()));
        Subscription(self.clone(), subscriber)
    }

    fn update(&self, change: impl FnOnce(&mut Vec<Arc<Subscriber>>)) {
        let mut drains = self.drains.lock();
        change(&mut drains);
        let any = !drains.is_empty();
        self.any.send_if_modified(|before| std::mem::replace(before, any) != any);
    }

    pub fn wake(&self, place: Place) {
        let is_concerned = |drain: &&Arc<Subscriber>| match place {
            Place::Namespace(namespace) => drain.namespaces.lock().contains(namespace),
            Place::Node(node) => drain.node == node,
            Place::Anywhere => true,
            Place::Nowhere => false,
        };
        self.drains.lock().iter().filter(is_concerned).for_each(|drain| drain.wake.notify_one());
        self.changed.send_replace(());
    }
}

impl Subscription {
    pub fn add_namespace(&self, namespace: &str) {
        self.1.namespaces.lock().insert(namespace.into());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.update(|drains| drains.retain(|drain| !Arc::ptr_eq(drain, &self.1)));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_drain_is_woken_only_for_its_own_node_and_namespaces_and_only_while_subscribed() {
        let (subscribers, wake) = (Arc::new(Subscribers::new(watch::Sender::new(()))), Arc::new(Notify::new()));
        let is_woken_by = |place| {
            subscribers.wake(place);
            wake.notified().now_or_never().is_some()
        };
        let subscription = subscribers.subscribe("a", wake.clone());
        subscription.add_namespace("shop");

        assert_eq!([Place::Namespace("shop"), Place::Node("a"), Place::Anywhere].map(is_woken_by), [true; 3]);
        assert_eq!([Place::Namespace("a"), Place::Node("b"), Place::Nowhere].map(is_woken_by), [false; 3]);
        assert!(*subscribers.any.borrow());

        drop(subscription);
        assert!(!is_woken_by(Place::Anywhere) && !*subscribers.any.borrow());
    }
}
