//! The core's decisions in virtual time. There is a file for each step and each module, and one [`rig`] for all.

mod rig;

mod brakes;
mod briefing;
mod ceiling;
mod certainty;
mod doubts;
mod hooks;
mod instance;
mod notices;
mod overrides;
mod planner;
mod readmission;
mod retention;
mod round;
mod setbacks;
mod steps;
mod writer;
