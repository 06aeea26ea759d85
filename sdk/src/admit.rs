//! The first question: is this notice ours, and do we act on it?

use crate::{Instance, Node, Notice, Time};

words! {
    /// Whose instance a notice is about.
    pub enum Owner {
        /// Not known now. The message is kept and the question asked again.
        CannotTell = "cannot-tell",
        /// This cluster's.
        Ours = "ours",
        /// Somebody else's. Its hook is not answered, and on a shared queue its message stays.
        Another = "another",
    }
}

record! {
    /// What [`Policy::admit`](crate::Policy::admit) sees.
    #[derive(Default)]
    pub struct Arrival {
        /// The time of the decision.
        pub now: Time,
        /// The cluster's name, from the daemon's config.
        pub cluster: String,
        /// The news.
        pub notice: Notice,
        /// The instance's Node, if it has one here.
        pub node: Option<Node>,
        /// The instance. `None` means unknown, unless [`Arrival::instance_missing`] is set.
        pub instance: Option<Instance>,
        /// EC2 answered, and knows no such instance. It may be long gone, or very new.
        pub instance_missing: bool,
    }

    /// What [`Policy::admit`](crate::Policy::admit) answers.
    #[derive(Default)]
    pub struct Admission {
        /// Whose it is.
        pub owner: Owner,
        /// Whether a notice of ours is planned for. If not, it gets an Event and its hook is released.
        pub act: bool,
        /// Why.
        pub reason: String,
    }
}

impl Admission {
    /// Ours, and to be acted on.
    pub fn accept(&mut self, reason: impl Into<String>) {
        self.set(Owner::Ours, true, reason.into());
    }

    /// Ours, but not to be acted on.
    pub fn ignore(&mut self, reason: impl Into<String>) {
        self.set(Owner::Ours, false, reason.into());
    }

    /// Somebody else's.
    pub fn disown(&mut self, reason: impl Into<String>) {
        self.set(Owner::Another, false, reason.into());
    }

    /// Not known now; ask again.
    pub fn cannot_tell(&mut self, reason: impl Into<String>) {
        self.set(Owner::CannotTell, false, reason.into());
    }

    fn set(&mut self, owner: Owner, act: bool, reason: String) {
        *self = Self { owner, act, reason };
    }
}
