//! The load balancer index against the AWS stand-in, with no cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ebbtide::internals::{Balancers, LoadBalancers, Watch, now};
use ebbtide_core::drain::{Interest, Membership};
use ebbtide_core::record::TargetRef;
use ebbtide_tests::*;
use futures::future::{join_all, try_join_all};
use tokio::sync::Notify;

/// One instance's use of the index. It looks again only when woken, as a drain does.
struct Drain {
    index: Balancers,
    id: String,
    wake: Arc<Notify>,
    watch: Watch,
}

impl Drain {
    fn new(index: &Balancers, id: &str) -> Self {
        let wake = Arc::new(Notify::new());
        Self { index: index.clone(), id: id.into(), watch: index.watch(id, wake.clone()), wake }
    }

    async fn until(&self, test: impl Fn(&Membership) -> bool) -> Membership {
        loop {
            let view = self.index.view(&self.id);
            if test(&view) {
                return view;
            }
            let woken = tokio::time::timeout(PATIENCE, self.wake.notified()).await;
            woken.unwrap_or_else(|_| panic!("not woken since {view:?}"));
        }
    }

    async fn scan(&self) -> Membership {
        let since = Some(now() + millis(1).into());
        self.watch.set(Interest { scan_since: since, ..Interest::default() });
        self.until(|view| view.scanned >= since).await
    }

    async fn recheck(&self) -> Membership {
        let since = Some(now() + millis(1).into());
        self.watch.set(Interest { recheck_since: since, ..Interest::default() });
        self.until(|view| view.rechecked >= since).await
    }

    fn targets(&self) -> Vec<TargetRef> {
        let targets = self.index.view(&self.id).targets.into_iter();
        targets.map(|target| TargetRef { balancer: target.balancer, port: target.port }).collect()
    }

    async fn deregister(&self) {
        try_join_all(self.targets().iter().map(|target| self.index.deregister(&self.id, target))).await.unwrap();
    }

    async fn gone(&self) {
        self.until(|view| view.targets.is_empty()).await;
    }
}

async fn start_with(aws: &Aws, config: LoadBalancers) -> Balancers {
    Balancers::start(&aws.sdk_config().await, &config, Arc::new(|| true))
}

async fn start(aws: &Aws) -> Balancers {
    start_with(aws, LoadBalancers::default()).await
}

fn instance(aws: &Aws) -> String {
    aws.add_instance(Instance::new()).id
}

fn draining(view: &Membership) -> Vec<bool> {
    view.targets.iter().map(|target| target.draining).collect()
}

#[tokio::test]
async fn without_load_balancers_a_scan_is_two_listings() {
    let aws = Aws::start();
    let drain = Drain::new(&start(&aws).await, &instance(&aws));
    drain.until(|view| view.scanned.is_some()).await;

    drain.scan().await;

    assert_eq!((aws.calls("elb:*").len(), aws.calls("elbv2:*").len()), (2, 2));
}

#[tokio::test]
async fn health_zones_and_settings_are_read_only_where_a_watched_instance_is() {
    let aws = Aws::start();
    let (id, far) = (instance(&aws), aws.add_instance(Instance::new().zone("us-east-1b")).id);
    aws.add_balancer(Balancer::classic("ours").target(&id).target(&far));
    aws.add_balancer(Balancer::classic("theirs").target(&far).target(&instance(&aws)));
    let index = start(&aws).await;
    let unread = eventually("it is listed", || async { index.view(&id).targets.pop() }).await;
    assert_eq!((unread.healthy, unread.health_unknown, unread.healthy_others), (false, true, 0));

    let read = Drain::new(&index, &id).recheck().await.targets.remove(0);

    assert_eq!((read.healthy, read.health_unknown, read.healthy_others, read.zone), (true, false, 1, None));
    assert!(!aws.calls("*").iter().any(|call| call.mentions("theirs")));
}

#[tokio::test]
async fn every_port_is_found_deregistered_and_watched_until_it_has_drained() {
    let aws = Aws::start();
    let (id, other, sick) = (instance(&aws), instance(&aws), instance(&aws));
    let shared = Balancer::target_group("web").delay(3).target(&other).target_on(&other, 443).target(&sick);
    aws.add_balancer(shared.target_on(&id, 80).target_on(&id, 443));
    aws.set_healthy("web", &sick, false);
    aws.add_balancer(Balancer::classic("old").delay(2).target(&id));
    aws.add_balancer(Balancer::target_group("doomed").delay(3_600).target(&id));
    let drain = Drain::new(&start(&aws).await, &id);

    drain.scan().await;
    let found = drain.recheck().await.targets;
    let found: Vec<_> = found.iter().map(|target| (target.port, target.healthy, target.healthy_others)).collect();
    assert_eq!(found, [(Some(80), true, 0), (Some(80), true, 1), (Some(443), true, 1), (None, true, 0)]);

    aws.remove_balancer("doomed");
    drain.deregister().await;
    drain.gone().await;

    assert!(aws.drained_at(&id).unwrap() <= std::time::Instant::now());
    assert_eq!(aws.registrations(&other).len(), 2);
    // The scan's reads, the recheck, one after the write and one once the delay is over: nothing is polled in between.
    assert!(aws.calls("elbv2:DescribeTargetHealth").iter().filter(|call| call.mentions("/web/")).count() <= 6);
}

#[tokio::test]
async fn a_read_that_began_before_a_write_does_not_undo_it() {
    let aws = Aws::start();
    let id = instance(&aws);
    aws.add_balancer(Balancer::target_group("web").delay(3_600).target(&id));
    let drain = Drain::new(&start(&aws).await, &id);
    drain.scan().await;

    let held = aws.fail("elbv2:DescribeTargetHealth", Fault::hang().times(1));
    let (view, ()) = tokio::join!(drain.recheck(), async {
        held.struck(1).await;
        drain.deregister().await;
        assert_eq!(draining(&drain.index.view(&id)), [true]);
        // The held read will now answer as it would have before the write.
        aws.register("web", &id, Balancer::PORT);
        aws.fail("elbv2:DescribeTargetHealth", Fault::hang());
        held.clear();
    });

    assert_eq!(draining(&view), [true]);
}

#[tokio::test]
async fn a_target_that_is_registered_again_is_noticed_while_draining_and_afterwards() {
    let aws = Aws::start();
    let (early, late) = (instance(&aws), instance(&aws));
    aws.add_balancer(Balancer::target_group("slow").delay(3_600).target(&early));
    aws.add_balancer(Balancer::classic("slow-classic").delay(3_600).target(&early));
    aws.add_balancer(Balancer::target_group("quick").target(&late));
    aws.add_balancer(Balancer::classic("quick-classic").target(&late));
    let index = start(&aws).await;
    let (early, late) = (Drain::new(&index, &early), Drain::new(&index, &late));
    early.scan().await;
    tokio::join!(early.deregister(), late.deregister());
    late.gone().await;

    for (name, drain) in [("slow", &early), ("slow-classic", &early), ("quick", &late), ("quick-classic", &late)] {
        aws.register(name, &drain.id, Balancer::PORT);
    }

    assert_eq!(draining(&late.recheck().await), [false, false]);
    early.until(|view| draining(view) == [false, false]).await;

    // Without a recheck, for as long as the drain says that it is leaving.
    let leaving = late.targets().into_iter().map(|target| target.balancer).collect();
    late.watch.set(Interest { leaving, ..Interest::default() });
    late.deregister().await;
    late.gone().await;
    ["quick", "quick-classic"].iter().for_each(|name| aws.register(name, &late.id, Balancer::PORT));
    late.until(|view| draining(view) == [false, false]).await;
}

#[tokio::test]
async fn draining_that_somebody_else_began_is_waited_for() {
    let aws = Aws::start();
    let (inherited, labelled) = (instance(&aws), instance(&aws));
    aws.add_balancer(Balancer::classic("old").delay(4).target(&inherited).target(&labelled));
    aws.deregister("old", &inherited, Balancer::PORT);
    let index = start(&aws).await;
    let (inherited, labelled) = (Drain::new(&index, &inherited), Drain::new(&index, &labelled));
    labelled.scan().await;

    // No listing shows either of them now.
    aws.deregister("old", &labelled.id, Balancer::PORT);
    inherited.watch.set(Interest { leaving: ["old".into(), "deleted".into()].into(), ..Interest::default() });
    labelled.scan().await;

    let waits = [inherited, labelled].map(async |drain| {
        drain.gone().await;
        assert!(aws.drained_at(&drain.id).unwrap() <= std::time::Instant::now());
    });
    join_all(waits).await;
}

#[tokio::test]
async fn an_instance_that_ec2_has_forgotten_does_not_end_the_draining_of_another() {
    let aws = Aws::start();
    let (forgotten, other) = (instance(&aws), instance(&aws));
    aws.add_balancer(Balancer::classic("old").delay(3_600).target(&forgotten).target(&other));
    let index = start(&aws).await;
    let drains = [&forgotten, &other].map(|id| Drain::new(&index, id));
    join_all(drains.iter().map(Drain::scan)).await;
    aws.fail("elb:DescribeInstanceHealth", Fault::error(400, "InvalidInstance").containing(&forgotten));
    // Without its delay, a balancer is polled throughout.
    aws.fail("elb:DescribeLoadBalancerAttributes", Fault::error(403, "AccessDenied"));

    join_all(drains.iter().map(Drain::deregister)).await;

    drains[0].gone().await;
    assert_eq!(draining(&index.view(&other)), [true]);
}

#[tokio::test]
async fn waiting_writes_share_requests_and_an_invalid_instance_spoils_none() {
    let aws = Aws::start();
    let mut ids: Vec<_> = (0..49).map(|_| instance(&aws)).collect();
    aws.add_balancer(ids.iter().fold(Balancer::classic("old"), |balancer, id| balancer.target(id)));
    ids.insert(20, Instance::new().id);
    aws.fail("elb:Deregister*", Fault::throttle().times(2));
    let (index, old) = (start(&aws).await, TargetRef { balancer: "old".into(), port: None });

    try_join_all(ids.iter().map(|id| index.deregister(id, &old))).await.unwrap();

    assert!(ids.iter().all(|id| aws.registrations(id).is_empty()));
    assert!(aws.calls("elb:Deregister*").len() <= 16, "{}", aws.calls("elb:Deregister*").len());
}

#[tokio::test]
async fn a_write_that_fails_or_may_not_be_made_leaves_the_target_registered() {
    let aws = Aws::start();
    let id = instance(&aws);
    aws.add_balancer(Balancer::target_group("web").target_on(&id, 8443));
    let leads = Arc::new(AtomicBool::new(false));
    let may_act = Arc::new({
        let leads = leads.clone();
        move || leads.load(Ordering::SeqCst)
    });
    let index = Balancers::start(&aws.sdk_config().await, &LoadBalancers::default(), may_act);
    let drain = Drain::new(&index, &id);
    drain.scan().await;
    let target = drain.targets().remove(0);

    assert_eq!(index.deregister(&id, &target).await.unwrap_err().code, "NotSent");
    assert_eq!(aws.writes().len(), 0);

    leads.store(true, Ordering::SeqCst);
    aws.fail("elbv2:Deregister*", Fault::error(403, "AccessDenied").times(1));
    assert_eq!(index.deregister(&id, &target).await.unwrap_err().code, "AccessDenied");
    assert_eq!(draining(&index.view(&id)), [false]);

    drain.deregister().await;
    index.register(&id, &target).await.unwrap();
    assert_eq!((aws.registrations(&id), draining(&index.view(&id))), (vec![("web".into(), 8443)], vec![false]));
}

#[tokio::test]
async fn failing_reads_count_as_neither_scanned_nor_gone_and_are_reported() {
    let aws = Aws::start();
    let id = instance(&aws);
    aws.add_balancer(Balancer::target_group("web").target(&id));
    aws.fail("elb:*", Fault::error(403, "AccessDenied"));
    let index = start_with(&aws, LoadBalancers { classic: false, ..Default::default() }).await;
    let drain = Drain::new(&index, &id);
    drain.scan().await;

    let denied = aws.fail("elbv2:DescribeTargetHealth", Fault::error(403, "AccessDenied"));
    drain.deregister().await;
    let since = Some(now() + millis(1).into());
    drain.watch.set(Interest { scan_since: since, ..Interest::default() });
    let problem = eventually("a problem is reported", || async { index.problem() }).await;

    assert!(problem.contains("/web/") && problem.contains("AccessDenied"), "{problem}");
    assert_eq!(draining(&index.view(&id)), [true]);
    assert!(index.view(&id).scanned < since);
    denied.clear();
    drain.gone().await;
    eventually("the problem has passed", || async { index.problem().is_none() }).await;
    assert_eq!(aws.calls("elb:*").len(), 0);
}

#[tokio::test]
async fn ip_groups_are_read_only_for_addresses_and_never_written() {
    let aws = Aws::start();
    let id = instance(&aws);
    aws.add_balancer(Balancer::ip_target_group("pods").delay(1).target("10.1.0.1").target("10.1.0.2"));
    let index = start(&aws).await;
    let drain = Drain::new(&index, &id);
    drain.scan().await;
    assert_eq!(aws.calls("elbv2:DescribeTargetHealth").len(), 0);

    drain.watch.set(Interest { addresses: ["10.1.0.1".into(), "10.1.0.9".into()].into(), ..Interest::default() });
    let view = drain.until(|view| view.addresses.is_some()).await;
    assert_eq!(view.addresses, Some(["10.1.0.1".into()].into()));

    let arn = aws.calls("elbv2:DescribeTargetHealth")[0].params["TargetGroupArn"].as_str().unwrap().into();
    index.deregister(&id, &TargetRef { balancer: arn, port: Some(80) }).await.unwrap();
    aws.deregister("pods", "10.1.0.1", Balancer::PORT);
    drain.until(|view| view.addresses == Some([].into())).await;
    assert!(!aws.calls("*").iter().any(|call| call.mentions(&id)));
}
