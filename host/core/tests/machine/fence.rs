//! Fencing out an old leader.

use ebbtide_core::fence::{Fence, Refusal};

use crate::rig::*;

fn stored(leader: &str, revision: u64) -> Status {
    Status { leader: leader.into(), revision, ..Status::default() }
}

fn next(fence: &Fence) -> Status {
    let mut status = Status::default();
    fence.stamp(&mut status);
    status
}

#[test]
fn each_write_follows_the_one_before() {
    let mut fence = Fence::new("ours".into(), &stored("theirs", 7));
    assert_eq!(next(&fence), stored("ours", 8));
    fence.written();
    assert_eq!(next(&fence), stored("ours", 9));
}

#[test]
fn only_our_own_lost_write_lets_a_refused_one_go_on_top() {
    let cases = [
        (Some(stored("theirs", 7)), Refusal::Invalid, 8),
        (Some(stored("ours", 8)), Refusal::Behind, 9),
        (Some(stored("theirs", 8)), Refusal::Overtaken, 8),
        (Some(stored("ours", 9)), Refusal::Overtaken, 8),
        (Some(stored("", 0)), Refusal::Overtaken, 8),
        (None, Refusal::Overtaken, 8),
    ];
    for (found, refusal, revision) in cases {
        let mut fence = Fence::new("ours".into(), &stored("theirs", 7));
        assert_eq!((fence.refused(found.as_ref()), next(&fence).revision), (refusal, revision), "{found:?}");
    }
}
