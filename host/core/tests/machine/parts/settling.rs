use crate::rig::*;

#[test]
fn pods_wait_for_the_settling_time_from_the_start_unless_they_are_in_haste() {
    for (kind, settling, evicted) in [(Request, 17, 17.0), (Spot, 500, 80.0)] {
        let mut rig = Rig::new(kind).target("front").plan(move |plan| plan.evict_after = secs(settling));
        assert_eq!((rig.run_to(10).times("deregister"), rig.message()), (vec![0.0], "waiting for the settling time"));
        rig.crash();
        assert_eq!(rig.run_to(100).times("evict"), [evicted]);
    }
}
