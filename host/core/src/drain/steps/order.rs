//! The order of a drain. At each step of the machine, the list of the round's state is polled from the top. It is left
//! as soon as a step moves the round on to the state of another list.
//!
//! A step that stands in several lists has one memory for all of them.

use super::Role::{Aside, Essential, Gate, Hold, Next, Optional};
use super::{
    Listed, actions, annotate, balancers, confirm, cordon, informed, last_target, marks, node, node_deletion, own_pod,
    pods, relabel, release, replacement, request, room, settling, spared, standby, step, terminate, turn, verdict,
    volumes,
};

/// Before any other list, until the drain has finished.
pub const UNFINISHED: &[Listed] =
    &[step::<actions::Resume>(Aside), step::<request::Check>(Gate), step::<actions::Received>(Gate)];

pub const WAITING: &[Listed] = &[
    step::<turn::Turn>(Essential),
    step::<marks::Apply>(Aside),
    step::<standby::Ahead>(Aside),
    step::<relabel::Restore>(Aside),
];

pub const DRAINING: &[Listed] = &[
    step::<request::Check>(Gate),
    step::<standby::AwaitReplacement>(Gate),
    step::<verdict::StopIfFailed>(Aside),
    step::<actions::PreDrain>(Gate),
    step::<verdict::StopIfFailed>(Aside),
    step::<cordon::AwaitOwn>(Hold),
    step::<cordon::AwaitOthers>(Hold),
    step::<settling::Await>(Hold),
    step::<replacement::Await>(Hold),
    step::<turn::Yield>(Hold),
    step::<informed::Await>(Hold),
    step::<room::Await>(Hold),
    step::<annotate::Apply>(Aside),
    step::<node::Await>(Essential),
    step::<pods::Evict>(Essential),
    step::<relabel::Restore>(Aside),
    step::<verdict::NoteEmptied>(Aside),
    step::<last_target::Keep>(Aside),
    step::<balancers::Exclude>(Aside),
    step::<marks::Apply>(Aside),
    step::<spared::LookUp>(Aside),
    step::<balancers::Deregister>(Aside),
    step::<terminate::Early>(Aside),
    step::<actions::PostEvict>(Optional),
    // Again, because a drain with no pod left must not end on an outdated plan either.
    step::<informed::Await>(Optional),
    step::<volumes::AwaitDetach>(Optional),
    step::<actions::PostDrain>(Optional),
    step::<verdict::StopIfFailed>(Aside),
    step::<marks::AwaitPatch>(Optional),
    step::<balancers::AwaitDrained>(Optional),
    step::<standby::AwaitWorkloads>(Optional),
    step::<confirm::AwaitFreshRead>(Optional),
    step::<verdict::Conclude>(Aside),
];

pub const RELEASING: &[Listed] = &[
    step::<last_target::Keep>(Aside),
    step::<marks::Apply>(Aside),
    step::<spared::LookUp>(Aside),
    step::<balancers::Deregister>(Aside),
    step::<relabel::Restore>(Aside),
    step::<actions::PreRelease>(Next),
    // Something may have registered a target again while those ran.
    step::<balancers::AwaitDrained>(Next),
    step::<request::CheckVolumesAgain>(Next),
    step::<terminate::AfterDrain>(Next),
    step::<own_pod::AwaitOtherHooks>(Next),
    step::<release::AnswerHooks>(Aside),
];

/// In place of [`RELEASING`] when an action has failed the drain, and AWS is not taking the instance.
pub const ABORTING: &[Listed] = &[step::<relabel::Restore>(Aside), step::<release::AnswerHooks>(Aside)];

pub const FINISHED: &[Listed] = &[
    step::<actions::Final>(Aside),
    step::<relabel::Restore>(Aside),
    step::<last_target::Keep>(Aside),
    step::<marks::Apply>(Aside),
    step::<spared::LookUp>(Aside),
    step::<balancers::Deregister>(Aside),
    step::<own_pod::Evict>(Aside),
    step::<node_deletion::Delete>(Aside),
    step::<release::EndLaunch>(Aside),
];

/// In place of any of the last four while a brake holds the drain: nothing that would take the node further out.
pub const HELD: &[Listed] = &[step::<actions::Final>(Aside), step::<relabel::Restore>(Aside)];

pub const ALL: [&[Listed]; 7] = [UNFINISHED, WAITING, DRAINING, RELEASING, ABORTING, FINISHED, HELD];
