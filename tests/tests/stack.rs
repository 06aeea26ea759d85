//! The local stack itself: the AWS stand-in against the real SDK clients, the played kubelet against the real
//! controllers, and the programs that measure on it.

#[path = "stack/aws.rs"]
mod aws;
#[path = "stack/cluster.rs"]
mod cluster;
#[path = "stack/measuring.rs"]
mod measuring;
