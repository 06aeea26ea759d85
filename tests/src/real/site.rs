//! A stack whose nodes are real.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;

use super::{GATEWAY, sandbox};
use crate::support::paths::app_binary;
use crate::{Cluster, Instance, Port, Process, Stack, command, eventually, has_condition, root};

/// The image of `tests/app`, which every node has.
pub const APP_IMAGE: &str = "localhost/test-app:1";

/// The control plane, the stand-in for AWS, and nodes that run containers. It derefs to its [`Stack`].
pub struct Site {
    /// The nodes, living or not.
    pub machines: Vec<Machine>,
    relays: Mutex<Vec<(Process, Port)>>,
    stack: Stack,
    out: PathBuf,
}

/// An instance and the processes of its node.
pub struct Machine {
    /// The Node's name, which is the instance's private DNS name.
    pub name: String,
    /// The instance as it was launched.
    pub instance: Instance,
    /// The name of its network namespace and of its link, and what the timeline calls it.
    pub link: String,
    process: Mutex<Option<Process>>,
}

fn ip(line: &str) {
    let output = Command::new("ip").args(line.split(' ')).output().expect("ip runs");
    assert!(output.status.success(), "ip {line}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Site {
    /// Starts up to nine nodes, and waits until they take pods. Each gets an image of every (program, tag) as well.
    pub async fn start(nodes: u8, programs: &[(&Path, &str)]) -> Self {
        let out = sandbox::inside().expect("real nodes run only in the sandbox");
        let stack = Stack::on(Cluster::for_real_nodes().await).await;
        stack.cluster.start_controllers();
        stack.aws.announce_state_changes();
        let mut images = Vec::new();
        for (number, (program, tag)) in [(app_binary(), APP_IMAGE)].iter().chain(programs).enumerate() {
            let archive = stack.dir().join(format!("image-{number}.tar"));
            let mut pack = command(root().join("tests/scripts/image"));
            pack.arg(program).arg(tag).arg(&archive);
            Process::start("image", pack, stack.dir()).finished().await.ok();
            images.push(archive);
        }
        let machines = (1..=nodes).map(|number| Machine::start(&stack, number, &images, &out)).collect();
        let site = Self { machines, relays: Mutex::default(), stack, out };
        for machine in &site.machines {
            eventually(&format!("{} takes pods", machine.link), || async {
                assert!(machine.process.lock().as_ref().is_some_and(Process::is_running), "{} died", machine.link);
                let node = site.cluster.find(&format!("nodes/{}", machine.name)).await;
                node.is_some_and(|node| has_condition(&node, "Ready") && node["spec"]["taints"].is_null())
            })
            .await;
        }
        site.cluster.until("serviceaccounts/default", |_| true).await;
        site
    }

    /// The directory that outlasts the sandbox.
    pub fn out(&self) -> &Path {
        &self.out
    }

    /// The machine that is this Node.
    pub fn machine(&self, node: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.name == node)
    }

    /// Lets pods reach a server on the sandbox's loopback, and returns the URL that they use.
    pub async fn expose(&self, url: &str) -> String {
        let port = Port::free();
        let address = format!("{GATEWAY}:{}", port.number);
        self.relay(command(app_binary()), &address, url, port).await
    }

    /// Makes such a server answer at this port of one node's own loopback, and returns the URL there.
    pub async fn expose_on(&self, machine: &Machine, port: u16, url: &str) -> String {
        let mut on_node = command("ip");
        on_node.args(["netns", "exec", &machine.link]).arg(app_binary());
        self.relay(on_node, &format!("127.0.0.1:{port}"), &self.expose(url).await, Port::free()).await
    }

    async fn relay(&self, mut app: Command, from: &str, to: &str, claim: Port) -> String {
        app.args(["relay", from, to.trim_start_matches("http://")]);
        let process = Process::start("relay", app, self.dir()).quiet();
        process.logged("listening").await;
        self.relays.lock().push((process, claim));
        format!("http://{from}")
    }
}

impl Machine {
    fn start(stack: &Stack, number: u8, images: &[PathBuf], out: &Path) -> Self {
        let instance = stack.aws.add_instance(Instance::new().ip(&format!("10.77.0.{number}")));
        let (name, link) = (instance.dns_name(), format!("node{number}"));
        ip(&format!("netns add {link}"));
        ip(&format!("link add {link} type veth peer name eth0 netns {link}"));
        ip(&format!("link set {link} master vpc up"));
        let server = stack.cluster.url().replace("127.0.0.1", GATEWAY);
        let mut node = sandbox::apart("ip");
        node.args(["netns", "exec", &link, "unshare", "--mount", "--pid", "--uts", "--ipc"]);
        node.args(["--fork", "--kill-child", "--mount-proc"]).arg(root().join("tests/scripts/node"));
        node.arg(number.to_string()).arg(&name).arg(format!("aws:///{}/{}", instance.zone, instance.id)).args(images);
        node.env("KUBECONFIG", stack.cluster.kubeconfig_for(&server, stack.cluster.admin_token()));
        node.env("CNI_PLUGINS", sandbox::kit().join("usr/lib/cni")).env("PAUSE_IMAGE", APP_IMAGE);
        let process = Process::start(&link, node, &out.join("logs")).quiet();
        Self { name, instance, link, process: Mutex::new(Some(process)) }
    }

    /// Whether it has power.
    pub fn is_on(&self) -> bool {
        self.process.lock().is_some()
    }

    /// Cuts the link first, so that no FIN or RST gets out, and then kills every process of the node.
    pub(super) fn power_off(&self) {
        if let Some(process) = self.process.lock().take() {
            ip(&format!("link delete {}", self.link));
            process.kill();
        }
    }
}

impl Deref for Site {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}
