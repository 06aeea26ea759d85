//! What is shipped, under real kubelets: an image of the binary, installed by the Helm chart. Each test runs in a sandbox
//! of its own, and is skipped where the machine cannot make one.

use std::time::Duration;

use ebbtide_tests::real::{APP_IMAGE, Machine, Outcome, Site, Trial, Workload, sandbox};
use ebbtide_tests::*;

/// Pods that start slowly, on a machine that is busy.
const DRAIN_TIMEOUT: Duration = secs(300);

async fn site() -> Site {
    Site::start(3, &[(binary(), "localhost/ebbtide:test")]).await
}

/// Installs the chart, and waits until every pod of it is Ready.
async fn install(site: &Site, mut values: Value, pods: usize) {
    let image = json!({"repository": "localhost/ebbtide", "tag": "test", "pullPolicy": "Never"});
    merge(&mut values, json!({"cluster": CLUSTER, "image": image}));
    let (chart, file) = (root().join("config/chart"), site.write("values.json", values.to_string()));
    let (chart, file) = (chart.to_str().unwrap(), file.to_str().unwrap());
    site.cluster.helm(&["install", "ebbtide", chart, "-n", NAMESPACE, "-f", file]).await.ok();
    all_ready(site, pods).await;
}

/// Waits until the chart has this many Ready pods, none of which has had to restart, and returns them.
async fn all_ready(site: &Site, count: usize) -> Vec<Value> {
    eventually("ebbtide's pods are Ready", || async {
        let pods =
            site.cluster.list(&format!("{NAMESPACE}:pods?labelSelector=app.kubernetes.io/instance=ebbtide")).await;
        let statuses: Vec<_> = pods.iter().map(|pod| pod["status"]["containerStatuses"][0].clone()).collect();
        if let Some(place) = statuses.iter().position(|status| status["restartCount"].as_u64() > Some(0)) {
            panic!("a pod restarted: {}\n{}", statuses[place], log(site, &pods[place]).await);
        }
        let ready = pods.len() == count && statuses.iter().all(|status| status["ready"] == true);
        if ready { Ok(pods) } else { Err(json!(statuses).to_string()) }
    })
    .await
}

async fn log(site: &Site, pod: &Value) -> String {
    let name = pod["metadata"]["name"].as_str().unwrap();
    let (_, log) = site.cluster.call("GET", &format!("{NAMESPACE}:pods/{name}/log"), &Value::Null).await;
    log.as_str().map_or_else(|| log.to_string(), String::from)
}

async fn leaders_machine(site: &Site) -> &Machine {
    let leader = eventually("a replica leads", || site.leader()).await;
    let pods = site.cluster.list(&format!("{NAMESPACE}:pods")).await;
    let pod = pods.iter().find(|pod| leader.contains(pod["metadata"]["name"].as_str().unwrap()));
    site.machine(pod.expect("the leader is a pod")["spec"]["nodeName"].as_str().unwrap()).unwrap()
}

async fn deploy<'a>(site: &'a Site, leaving: &'a Machine, names: &[&str]) -> Trial<'a> {
    let workloads: Vec<_> = names.iter().map(|name| Workload::named(name).unwrap()).collect();
    Trial::deploy(site, leaving, &workloads).await
}

fn assert_harmless(site: &Site, outcome: &Outcome) {
    let timeline = std::fs::read_to_string(site.out().join("timeline.txt")).unwrap();
    assert_eq!(outcome.unrecovered, None, "{timeline}");
    for (name, harm) in &outcome.workloads {
        assert!(harm.sent > 0 && harm.failed == 0, "{name}: {} of {} failed\n{timeline}", harm.failed, harm.sent);
    }
}

#[tokio::test]
async fn the_chart_drains_its_leaders_node_with_no_failed_request() {
    sandbox::test(async {
        let site = site().await;
        let aws = site.expose(&site.aws.url()).await;
        let moved = |text: String| text.replace(&site.aws.url(), &aws);
        let environment = site.aws.environment().into_iter();
        let inventory = Receiver::start();
        let address = site.expose(&inventory.url()).await.replace("http://", "");
        let job = json!({"type": "job", "image": APP_IMAGE, "args": ["call", address, "/remove/$(EBBTIDE_INSTANCE_ID)"]});
        let values = json!({
            "queueUrl": moved(site.aws.queue_url(QUEUE)),
            "extraEnv": environment.map(|(name, value)| json!({"name": name, "value": moved(value)})).collect::<Value>(),
            "config": {"actions": {"inventory": job}},
            "settings": {"run": {"inventory": {"stage": "post-drain", "action": "inventory", "blocking": true}}},
        });
        install(&site, values, 2).await;
        let (leaving, first_leader) = (leaders_machine(&site).await, site.leader().await);
        let id = &leaving.instance.id;
        // The last three lose requests, or hold the hook, unless the chart's rights and admission policy allow relabelling.
        let trial = deploy(&site, leaving, &["away", "web", "pair-pdb", "single-gitops", "single-pdb", "ip"]).await;

        let scale_in = async {
            site.aws.scale_in(id);
            within(DRAIN_TIMEOUT, "the instance goes", || async { !leaving.is_on() }).await;
        };
        assert_harmless(&site, &trial.measure(scale_in).await);

        site.aws.released(id).await;
        let runs = &site.phase(id, "Completed").await["status"]["runs"];
        assert!(runs.to_string().contains(r#""ok":true"#), "{runs}");
        let calls: Vec<_> = inventory.requests().into_iter().map(|request| request.target).collect();
        assert_eq!(calls, [format!("/remove/{id}")], "the Job's container ran once");
        site.cluster.gone(&format!("nodes/{}", leaving.name)).await;
        assert_ne!(site.leader().await, first_leader);
        for pod in all_ready(&site, 2).await {
            let log = log(&site, &pod).await;
            assert!(!log.to_lowercase().contains("forbidden"), "the chart's rights fall short:\n{log}");
        }
    })
    .await;
}

#[tokio::test]
async fn the_agents_daemon_set_reports_a_spot_warning_from_its_own_node() {
    const METADATA_PORT: u16 = 1338;
    sandbox::test(async {
        let site = site().await;
        let (mut services, mut endpoint) = (Vec::new(), String::new());
        for machine in &site.machines {
            let service = Imds::start(&machine.instance);
            endpoint = site.expose_on(machine, METADATA_PORT, &service.url()).await;
            services.push(service);
        }
        let no_metadata = json!([{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]);
        let agent = json!({"enabled": true, "extraArgs": ["--endpoint", endpoint]});
        install(&site, json!({"agent": agent, "extraEnv": no_metadata}), 2 + site.machines.len()).await;
        let leaving = &site.machines[2];
        let trial = deploy(&site, leaving, &["web"]).await;

        let interrupt = async {
            services[2].spot_warning(secs(120));
            site.phase(&leaving.instance.id, "Completed").await;
            // Without AWS rights, only the exclusion label takes the node out of its load balancer.
            eventually("nothing depends on the node", || async { trial.is_vacated(leaving) }).await;
            site.aws.set_state(&leaving.instance.id, "terminated");
        };
        assert_harmless(&site, &trial.measure(interrupt).await);

        assert_eq!(site.drains().await.len(), 1);
        assert!(services.iter().all(|service| !service.requests().is_empty()), "each agent reads its own node's");
    })
    .await;
}

#[tokio::test]
async fn the_charts_two_pods_protect_kubectls_drain_of_the_leaders_node_through_their_service() {
    sandbox::test(async {
        let site = site().await;
        install(&site, json!({"extraEnv": [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]}), 2).await;
        let (leaving, first_leader) = (leaders_machine(&site).await, site.leader().await);
        let trial = deploy(&site, leaving, &["away", "web", "single", "single-pdb", "pair", "nosleep"]).await;

        let drain = async {
            let kubectl = Tool::Kubectl.drain(&site, &leaving.name);
            within(DRAIN_TIMEOUT, "kubectl ends", || async { !kubectl.is_running() }).await;
            kubectl.succeeds().await;
            assert!(kubectl.log().contains("ebbtide holds default/single-"), "{}", kubectl.log());
            // Without AWS rights, only the exclusion label takes the node out of its load balancer.
            eventually("nothing depends on the node", || async { trial.is_vacated(leaving) }).await;
            site.phase(&leaving.instance.id, "Completed").await;
            site.aws.set_state(&leaving.instance.id, "terminated");
        };
        assert_harmless(&site, &trial.measure(drain).await);

        assert_ne!(site.leader().await, first_leader);
        for pod in all_ready(&site, 2).await {
            let log = log(&site, &pod).await;
            assert!(!log.to_lowercase().contains("forbidden"), "the chart's rights fall short:\n{log}");
        }
    })
    .await;
}
