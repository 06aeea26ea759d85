//! How a status names things outside it.

use ebbtide_sdk::{Node, Target};

use super::plain::stored;

stored! {
    /// The Node that the marks are on.
    pub struct NodeRef {
        pub name: String,
        pub uid: String,
        pub boot_id: String,
    }

    /// An instance's place in a load balancer.
    #[derive(Eq, Hash, PartialOrd, Ord)]
    pub struct TargetRef {
        /// A target group's ARN, or a classic load balancer's name.
        pub balancer: String,
        ..
        /// A classic load balancer has none.
        pub port: Option<u16>,
    }
}

impl From<&Node> for NodeRef {
    fn from(node: &Node) -> Self {
        Self { name: node.name.clone(), uid: node.uid.clone(), boot_id: node.boot_id.clone() }
    }
}

impl NodeRef {
    /// The id of the request that drains this Node as [`Status::surplus`].
    pub fn surplus_request(&self) -> String {
        format!("surplus-{}", self.uid)
    }
}

impl From<&Target> for TargetRef {
    fn from(target: &Target) -> Self {
        Self { balancer: target.balancer.clone(), port: target.port }
    }
}
