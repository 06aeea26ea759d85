//! End-to-end tests, in one binary because linking is slow.

mod agent;
mod balancer_index;
