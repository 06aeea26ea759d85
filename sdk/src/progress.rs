//! The parts of a policy's input that change as drains go on.

use std::cell::Cell;
use std::ops::Deref;

use crate::shapes::is_default;
use crate::{Drain, NoticeKind, Plan, Policy, Time};

thread_local! {
    static READ: Cell<bool> = const { Cell::new(false) };
}

/// A list that derefs to a slice. Reading it sets [`Plan::follow`], so a policy that goes by it is asked again whenever
/// it changes.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Followed<T>(pub(crate) Vec<T>);

impl<T> Deref for Followed<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        READ.set(true);
        &self.0
    }
}

impl<T> From<Vec<T>> for Followed<T> {
    fn from(items: Vec<T>) -> Self {
        Self(items)
    }
}

impl<T> Followed<T> {
    pub(crate) fn is_unset(&self) -> bool {
        self.0.is_empty()
    }
}

/// Calls [`Policy::plan`], and notes whether it has read a [`Followed`].
pub(crate) fn plan<P: Policy>(settings: &P::Settings, drain: &Drain, plan: &mut Plan) {
    READ.set(false);
    P::plan(settings, drain, plan);
    plan.follow |= READ.get();
}

record! {
    /// The pod that takes the place of one that has left.
    #[derive(Default)]
    pub struct Successor {
        /// Its name, in the same namespace.
        pub name: String,
        /// Empty until it is scheduled.
        #[serde(skip_serializing_if = "is_default")]
        pub node: String,
        /// Whether it is Ready.
        #[serde(skip_serializing_if = "is_default")]
        pub ready: bool,
    }

    /// Another drain of the cluster.
    #[derive(Default)]
    pub struct OtherDrain {
        /// Its EC2 instance id.
        pub instance_id: String,
        /// Its Node's name, if it has one.
        #[serde(skip_serializing_if = "is_default")]
        pub node: String,
        /// That Node's availability zone.
        #[serde(skip_serializing_if = "is_default")]
        pub zone: String,
        /// The kind of the notice that its plan answers.
        pub cause: NoticeKind,
        /// Such as `Queued`, `Draining` or `Completed`.
        pub phase: String,
        /// When it got its turn, if it has.
        #[serde(skip_serializing_if = "is_default")]
        pub started: Option<Time>,
        /// The groups that its plan names.
        #[serde(skip_serializing_if = "is_default")]
        pub groups: Vec<String>,
    }
}
