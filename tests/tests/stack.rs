//! The local stack itself: the AWS stand-in against the real SDK clients, and the played kubelet against the real
//! controllers.

#[path = "stack/aws.rs"]
mod aws;
#[path = "stack/cluster.rs"]
mod cluster;
