//! Never two Kafka brokers down, whichever nodes and workloads they belong to.
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

struct Quorum;

fn is_broker(pod: &Pod) -> bool {
    pod.has_label("app.kubernetes.io/name", "kafka")
}

impl Policy for Quorum {
    type Settings = ();

    fn plan(_: &(), drain: &Drain, plan: &mut Plan) {
        for pod in drain.pods().filter(|pod| is_broker(pod)) {
            // Nodes with brokers take turns, and each keeps its turn until its brokers are Ready elsewhere.
            plan.limit("kafka", 1);
            // On this node, a broker waits until the one before it is back.
            plan.pod(pod).one_at_a_time_in("kafka");
            if let Some(away) = drain.left.iter().find(|left| is_broker(left) && !left.is_back()) {
                plan.pod(pod).hold(format!("{} is not Ready yet", away.name));
            }
        }
    }
}

export!(Quorum);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_is_held_until_the_one_before_it_is_ready() {
        let broker = |name| Pod::named(name).with_label("app.kubernetes.io/name", "kafka");
        let hold = |left: Pod| {
            let drain = Drain::caused_by(NoticeKind::Request).with_pod(broker("kafka-1")).with_left(left);
            let plan = testing::plan::<Quorum>(&(), &drain);
            assert!(plan.follow && plan.groups["kafka"].limit == 1);
            plan.pods["default/kafka-1"].hold.clone()
        };

        assert_eq!(hold(broker("kafka-0")).as_deref(), Some("kafka-0 is not Ready yet"));
        assert!(hold(broker("kafka-0").with_successor(false)).is_some());
        assert_eq!([broker("kafka-0").with_successor(true), Pod::named("web")].map(hold), [None, None]);
    }
}
