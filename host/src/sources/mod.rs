//! Where notices come from. Every source yields [`Entry`](crate::record::Entry) values.

pub mod agent;
pub mod message;
