//! End-to-end tests, in one binary because linking is slow.

mod action_recipes;
mod action_runs;
mod action_webhooks;
mod agent;
mod balancer_index;
mod doctor;
mod enroll;
mod install;
mod load_balancers;
mod messages;
mod moto;
mod operating_manual;
mod operator;
mod packaging;
mod parsers;
mod peers;
mod policy_authoring;
mod policy_reloading;
mod reference;
mod rounds;
mod seeded;
mod simulating;
mod stored_drains;
