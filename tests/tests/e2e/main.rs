//! End-to-end tests, in one binary because linking is slow.

mod balancer_index;
