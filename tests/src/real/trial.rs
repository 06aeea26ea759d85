//! Workloads under load while nodes leave.

use std::fs;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::front::Front;
use super::observer::{Observer, now};
use super::outcome::{self, Harm, Outcome};
use super::workloads::Route;
use super::{Machine, Site, Workload, sandbox};
use crate::support::paths::app_binary;
use crate::{Process, eventually, millis, secs, within};

/// Load runs this long before the notice, and after the recovery.
const MARGIN: Duration = secs(5);
/// Kubernetes alone takes about two minutes to replace the pods of a node that died.
const RECOVERY_TIMEOUT: Duration = secs(240);
const DEPLOY_TIMEOUT: Duration = secs(300);

/// The node that is going to leave, and the rest.
pub(super) struct Layout<'a> {
    pub leaving: &'a Machine,
    /// At least two.
    pub staying: Vec<&'a Machine>,
}

/// Workloads that are Ready behind their load balancers.
pub struct Trial<'a> {
    /// Where they run.
    pub site: &'a Site,
    pub(super) layout: Layout<'a>,
    pub(super) workloads: Vec<Workload>,
    pub(super) observer: Observer,
    pub(super) front: Mutex<Front<'a>>,
}

impl<'a> Trial<'a> {
    /// Starts the workloads, with pods on `leaving` as each of them asks.
    pub async fn deploy(site: &'a Site, leaving: &'a Machine, workloads: &[Workload]) -> Self {
        let layout = Layout { leaving, staying: site.machines.iter().filter(|it| it.name != leaving.name).collect() };
        for workload in workloads {
            for object in workload.companions().into_iter().chain([workload.controller(&layout)]) {
                site.cluster.create(object).await;
            }
        }
        let observer = Observer::default();
        let placed = async {
            for workload in workloads {
                within(DEPLOY_TIMEOUT, &format!("{} is Ready where it should be", workload.name), || async {
                    let (pods, mut wanted) = (observer.pods_of(workload), workload.nodes(&layout));
                    let mut ready: Vec<_> = pods.iter().filter(|it| it.state == "ready").map(|it| &*it.node).collect();
                    ready.sort_unstable();
                    wanted.sort_unstable();
                    let endpoints = observer.endpoints.lock().get(workload.name).map(|ready| ready.len());
                    if ready == wanted && endpoints == Some(wanted.len()) { Ok(()) } else { Err(pods) }
                })
                .await;
            }
        };
        tokio::select! {
            () = placed => {}
            () = observer.watch(site) => {}
        }
        let front = Mutex::new(Front::start(site, workloads, &layout).await);
        Self { site, layout, workloads: workloads.into(), observer, front }
    }

    /// Takes an instance out of all its target groups.
    pub fn deregister(&self, machine: &Machine) {
        for (group, port) in self.site.aws.registrations(&machine.instance.id) {
            self.site.aws.deregister(&group, &machine.instance.id, port);
        }
    }

    /// Whether a node has no pod of a workload left, and is in no target group, not even to drain.
    pub fn is_vacated(&self, machine: &Machine) -> bool {
        let empty = self.observer.pods.lock().values().all(|pod| pod.node != machine.name);
        empty && !self.front.lock().holds(&machine.instance.id)
    }

    /// Adds a line to the timeline.
    pub fn note(&self, text: &str) {
        self.observer.note(text.into());
    }

    /// Sends requests from before `event` begins until the workloads have recovered from it, and counts.
    ///
    /// Meanwhile a node loses its power as soon as its instance stops running. `event` should end at that moment.
    pub async fn measure(&self, event: impl Future<Output = ()>) -> Outcome {
        tokio::select! {
            outcome = self.count(event) => outcome,
            _ = async { tokio::join!(self.observer.watch(self.site), self.play_cloud()) } => unreachable!(),
        }
    }

    async fn count(&self, event: impl Future<Output = ()>) -> Outcome {
        eventually("the workloads are at rest", || async { self.unrest().map_or(Ok(()), Err) }).await;
        *self.observer.least_ready.lock() = self.workloads.iter().map(|it| (it.name.into(), it.replicas())).collect();
        let mut load = sandbox::apart(app_binary());
        load.arg("load").args(self.workloads.iter().map(|workload| workload.port().to_string()));
        let load = Process::start("load", load, self.site.dir()).quiet();
        sleep(MARGIN).await;

        let (began, mut load_average) = (now(), 0.0_f64);
        let keep_watch = async {
            loop {
                load_average = load_average.max(outcome::load_average());
                sleep(secs(1)).await;
            }
        };
        tokio::select! {
            () = event => {}
            () = keep_watch => {}
        }
        let duration = now() - began;
        let unrecovered = self.recovery().await;
        sleep(MARGIN).await;

        let requests = load.terminate().await.ok();
        let harm = |workload: &Workload| {
            let least_ready = self.observer.least_ready.lock()[workload.name];
            (workload.name.to_owned(), Harm::count(&requests, workload.port(), began, least_ready))
        };
        let workloads = self.workloads.iter().map(harm).collect();
        self.keep_records(&requests, began);
        Outcome { duration, load_average, unrecovered, workloads }
    }

    /// Waits for it, and says what is still wrong if it does not come.
    async fn recovery(&self) -> Option<String> {
        let limit = Instant::now() + RECOVERY_TIMEOUT;
        loop {
            sleep(millis(500)).await;
            let unrest = self.unrest();
            if unrest.is_none() || Instant::now() > limit {
                return unrest;
            }
        }
    }

    /// At rest, a workload has just the pods that it wants, Ready and owned, and requests go only where they are served.
    fn unrest(&self) -> Option<String> {
        let is_on = |node: &str| self.site.machine(node).is_some_and(Machine::is_on);
        self.workloads.iter().find_map(|workload| {
            let pods = self.observer.pods_of(workload);
            let sound = pods.iter().all(|pod| pod.state == "ready" && !pod.orphan && is_on(&pod.node));
            if !sound || pods.len() != workload.replicas() {
                return Some(format!("{} has the pods {pods:?}", workload.name));
            }
            let serves = |id: &&str| {
                let node = self.site.machines.iter().find(|it| it.instance.id == *id).map(|it| it.name.as_str());
                match workload.route {
                    Route::Cluster => node.is_some_and(is_on),
                    Route::Local => pods.iter().any(|pod| Some(&*pod.node) == node),
                    Route::Ip => self.observer.endpoints.lock().get(workload.name).is_some_and(|it| it.contains(*id)),
                }
            };
            let front = self.front.lock();
            let targets = front.in_use(workload);
            let sound = !targets.is_empty() && targets.iter().all(serves);
            (!sound).then(|| format!("{} has the targets {targets:?}", workload.name))
        })
    }

    /// Writes `requests.csv`, and `timeline.txt` with the failed requests among what the cluster did.
    fn keep_records(&self, requests: &str, began: f64) {
        let mut lines = self.observer.timeline.lock().clone();
        for workload in &self.workloads {
            let failed = outcome::requests(requests, workload.port()).filter(|request| !request.is_ok());
            lines.extend(failed.map(|it| (it.sent, format!("{}: a request FAILS with {}", workload.name, it.status))));
        }
        lines.retain(|(at, _)| *at > began - MARGIN.as_secs_f64());
        lines.sort_by(|a, b| a.0.total_cmp(&b.0));
        let timeline: String = lines.iter().map(|(at, text)| format!("{:6.1} {text}\n", at - began)).collect();
        for (name, text) in [("requests.csv", requests), ("timeline.txt", &timeline)] {
            fs::write(self.site.out().join(name), text).expect("the record is written");
        }
    }
}
