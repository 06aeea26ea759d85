//! When a failing policy is set aside, and when it is not.

use std::time::{Duration, Instant};

use super::*;
use crate::breaker::{Breaker, SET_ASIDE_FOR, ask_without};

/// A chain whose policy runs these instructions in `plan`, but only for a [`crowded`] drain.
fn failing_when_crowded(instructions: &str) -> Chain {
    let module =
        running("plan", &format!("(if (i32.gt_u (local.get $n) (i32.const 20000)) (then {instructions}))"), "");
    load(&[("mine.wasm", &module)]).unwrap()
}

fn crowded(instance: &str) -> Drain {
    let drain = Drain { instance_id: instance.into(), ..drain() };
    drain.with_pod(Pod::named("large").with_label("padding", &"x".repeat(20_000)))
}

#[test]
fn a_policy_that_loops_for_three_nodes_is_set_aside_still_fails_and_is_tried_again_later() {
    let (chain, breaker, start) = (failing_when_crowded("(loop (br 0))"), Breaker::default(), Instant::now());
    let is_set_aside = |drain: &Drain, after| !breaker.ask(&chain, drain, start + after).set_aside.is_empty();
    for instance in ["i-1", "i-2", "i-3"] {
        assert!(!is_set_aside(&crowded(instance), Duration::ZERO));
    }

    let asked = breaker.ask(&chain, &drain(), start);
    says(asked.decision.failure().unwrap().error.as_ref().unwrap(), "is set aside");
    assert_eq!(ask_without(&chain, &drain(), &asked.set_aside).0, asked.decision);
    assert_eq!(breaker.ask(&chain, &Arrival::of(NoticeKind::Spot), start).decision.failure(), None);

    assert!(is_set_aside(&drain(), SET_ASIDE_FOR - Duration::from_millis(1)));
    assert!(!is_set_aside(&crowded("i-4"), SET_ASIDE_FOR), "one trial, which fails");
    assert!(is_set_aside(&drain(), SET_ASIDE_FOR));
    assert!(!is_set_aside(&drain(), 2 * SET_ASIDE_FOR), "another, which succeeds");
    assert!(!is_set_aside(&drain(), 2 * SET_ASIDE_FOR));
}

#[test]
fn one_bad_node_cheap_failures_or_failures_between_successes_do_not_spread_to_other_nodes() {
    let three = ["i-1", "i-2", "i-3"].map(crowded);
    for (instructions, drains) in [
        ("(loop (br 0))", vec![crowded("i-1"); 3]),
        ("(loop (br 0))", vec![crowded("i-1"), crowded("i-2"), drain(), crowded("i-3")]),
        ("unreachable", three.to_vec()),
    ] {
        let (chain, breaker, now) = (failing_when_crowded(instructions), Breaker::default(), Instant::now());
        let failed = drains.iter().filter(|drain| breaker.ask(&chain, *drain, now).decision.failure().is_some());
        assert_eq!(failed.count(), 3);
        assert_eq!(breaker.ask(&chain, &drain(), now).decision.failure(), None);
    }
}
