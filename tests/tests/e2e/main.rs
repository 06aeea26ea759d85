//! End-to-end tests, in one binary because linking is slow.

mod action_recipes;
mod action_runs;
mod action_webhooks;
mod agent;
mod balancer_index;
mod load_balancers;
mod messages;
mod moto;
mod operating_manual;
mod operator;
mod parsers;
mod policy_authoring;
mod policy_reloading;
mod doctor;
mod enroll;
mod install;
mod packaging;
mod peers;
mod reference;
