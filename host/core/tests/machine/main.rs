//! The core's decisions in virtual time. There is a file for each step and each module, and one [`rig`] for all.

mod rig;

mod accounting;
mod brakes;
mod briefing;
mod carry;
mod ceiling;
mod certainty;
mod check;
mod doubts;
mod drainers;
mod fence;
mod heartbeat;
mod holds;
mod hooks;
mod horizon;
mod imports;
mod instance;
mod intake;
mod lookups;
mod merge;
mod notices;
mod outage;
mod overrides;
mod ownership;
mod parts;
mod planner;
mod preconditions;
mod readmission;
mod record;
mod retention;
mod rolls;
mod round;
mod setbacks;
mod webhook;
mod writer;
