//! The eviction webhook's plumbing: its certificate, its registration, and the API server's reviews.

pub mod certificate;
pub mod probe;
pub mod registration;
pub mod review;
pub mod tls;
