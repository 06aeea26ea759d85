//! What policies are told of the instance's end.

use crate::rig::*;

#[test]
fn policies_are_shown_how_sure_and_how_near_the_end_is() {
    use Certainty::{Ends, Interrupted, Stays};
    let drill = Notice { details: [(DRILL.into(), "true".into())].into(), ..Notice::of(Spot) };
    let cases = [
        (vec![Notice::of(Request)], Stays, None),
        (vec![Notice::of(Rebalance)], Stays, None),
        (vec![Notice::of(Spot)], Ends, Some(120)),
        (vec![Notice::of(TerminationHook)], Ends, None),
        (vec![drill], Interrupted, Some(120)),
        (vec![maintenance(Fate::Reboot, 9_000)], Interrupted, Some(9_000)),
        (vec![maintenance(Fate::Stop, 9_000)], Ends, Some(9_000)),
        (vec![maintenance(Fate::Stop, 9_000), Notice::of(Request)], Stays, Some(9_000)),
        (vec![Notice::of(Request), Notice::of(TerminationHook)], Ends, None),
    ];
    for (notices, certainty, deadline) in cases {
        let mut rig = Rig::default().slow("evict", 100);
        // Each is planned for before the next comes.
        for (second, notice) in notices.iter().enumerate() {
            rig.record(notice.clone());
            rig.run_to(second as u32 + 1);
        }
        let horizon = &rig.briefing().horizon;
        assert_eq!((&horizon.certainty, horizon.deadline), (&certainty, deadline.map(at)), "{notices:?}");
    }
}

#[test]
fn a_plan_that_is_made_without_the_api_server_is_shown_it_too() {
    let horizon = ebbtide_core::notice::outage::horizon(&Notice::of(Spot), at(5));
    assert_eq!((horizon.certainty, horizon.deadline), (Certainty::Ends, Some(at(120))));
}
