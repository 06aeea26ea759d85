//! Tests of the commands that need no cluster, in one binary because linking is slow.

mod imports;
mod policy;
