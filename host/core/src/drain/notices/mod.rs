//! Following a Drain's notices, from when they are first seen until they are over.

pub mod doubts;
pub mod ending;
pub mod hooks;
pub mod instance;
pub mod readmission;
