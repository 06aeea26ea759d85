//! The control plane's four processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use rcgen::KeyPair;
use serde_json::json;
use tempfile::TempDir;

use crate::real::{API_SERVICE, GATEWAY};
use crate::support::paths::{scratch, tool};
use crate::support::process::{Process, command};
use crate::support::server::Port;

/// Plugins that no test needs, or that would wait for a controller which does not run here.
const PLUGINS_OFF: &str = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection,LimitRanger,\
    RuntimeClass,DefaultIngressClass,DefaultStorageClass,PersistentVolumeClaimResize,\
    CertificateApproval,CertificateSigning,CertificateSubjectRestriction";
const APIS_OFF: &str = "autoscaling/v1=false,autoscaling/v2=false,certificates.k8s.io/v1=false,node.k8s.io/v1=false";
/// etcd 3.4 cannot serve streaming lists, and while they are on, a plain watch from version 0 is taken for one.
const GATES: &str = "WatchList=false";
const CONTROLLERS: &str = "deployment,replicaset,disruption,daemonset,statefulset,job,namespace,garbagecollector";
/// Those that few tests need.
const FURTHER_CONTROLLERS: &str = "resourcequota,horizontalpodautoscaling,persistentvolume-binder";
/// Those that only real nodes need.
const NODE_CONTROLLERS: &str =
    "endpointslice,nodelifecycle,taint-eviction-controller,podgc,serviceaccount,root-ca-cert-publisher";

/// The defaults of 20 and 50 requests a second would make the controllers the slowest part of a storm.
const CLIENT_RATE: [&str; 2] = ["--kube-api-qps=2000", "--kube-api-burst=4000"];

/// Elliptic-curve keys, made once: left to itself, each API server would spend up to a second on RSA ones.
pub(super) struct Keys {
    pub certificate: String,
    private: String,
    public: String,
    pub admin_token: String,
}

pub(super) static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let names = ["127.0.0.1", "localhost", GATEWAY, API_SERVICE].map(String::from);
    let pair = rcgen::generate_simple_self_signed(names).expect("a certificate");
    let secret = KeyPair::generate().expect("a key").serialize_der();
    Keys {
        certificate: pair.cert.pem(),
        private: pair.signing_key.serialize_pem(),
        public: pair.signing_key.public_key_pem(),
        admin_token: hex::encode(<sha2::Sha256 as sha2::Digest>::digest(secret)),
    }
});

/// What the control plane's nodes are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nodes {
    Played,
    /// Played, with quotas, autoscalers and the binding of volumes.
    PlayedInFull,
    Real,
}

pub(super) struct Servers {
    // In the order in which they should go, and before the directory that they write to.
    scheduler: OnceLock<Process>,
    controllers: OnceLock<Process>,
    api: Mutex<Option<Process>>,
    etcd: Process,
    nodes: Nodes,
    api_flags: Vec<String>,
    api_port: Port,
    _etcd_ports: [Port; 2],
    dir: TempDir,
}

fn launch(name: &str, dir: &Path, flags: impl IntoIterator<Item: AsRef<str>>) -> Process {
    let mut command = command(tool(name));
    command.args(flags.into_iter().map(|flag| flag.as_ref().to_owned())).current_dir(dir);
    // Collecting garbage less often trades memory, of which tests need little, for start-up time.
    command.env_clear().env("GOGC", "400").env("GOMEMLIMIT", "2GiB");
    Process::start(name, command, dir).quiet()
}

impl Servers {
    /// Starts etcd; the API server is started by [`Self::start_api`].
    pub async fn new(nodes: Nodes, extra_flags: &[&str]) -> Self {
        let dir = scratch();
        let users = format!("{},admin,admin,system:masters\n", KEYS.admin_token);
        for (name, text) in
            [("tls.crt", &KEYS.certificate), ("tls.key", &KEYS.private), ("tls.pub", &KEYS.public), ("users", &users)]
        {
            fs::write(dir.path().join(name), text).expect("a key file");
        }
        let (api_port, etcd_ports) = (Port::free(), [Port::free(), Port::free()]);
        let [client, peer] = etcd_ports.each_ref().map(Port::url);
        // A lone member need not wait a second to elect itself.
        let etcd_flags = format!(
            "--data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} \
             --heartbeat-interval=20 --election-timeout=100"
        );
        let etcd = launch("etcd", dir.path(), etcd_flags.split(' '));
        let played = format!(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins={PLUGINS_OFF}"
        );
        let for_nodes = match nodes {
            Nodes::Played => format!("{played},ResourceQuota --runtime-config={APIS_OFF}"),
            Nodes::PlayedInFull => played,
            // As on EKS, the API server runs no kube-proxy, and calls a webhook's pods at their own addresses.
            Nodes::Real => format!(
                "--advertise-address={GATEWAY} --service-cluster-ip-range={API_SERVICE}/24 \
                 --kubelet-preferred-address-types=InternalIP --enable-aggregator-routing"
            ),
        };
        let api_flags = format!(
            "--etcd-servers={client} --secure-port={} {for_nodes} --cert-dir=. \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=users --authorization-mode=RBAC \
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=tls.pub \
             --service-account-signing-key-file=tls.key --profiling=false --allow-privileged \
             --feature-gates={GATES}",
            api_port.number
        );
        let servers = Self {
            scheduler: OnceLock::new(),
            controllers: OnceLock::new(),
            api: Mutex::default(),
            etcd,
            nodes,
            api_flags: api_flags.split(' ').chain(extra_flags.iter().copied()).map(String::from).collect(),
            api_port,
            _etcd_ports: etcd_ports,
            dir,
        };
        // An API server that finds etcd not yet listening backs off for a whole second.
        servers.etcd.serves(&crate::http_client(None), &format!("{client}/health")).await;
        servers
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port.number)
    }

    pub async fn start_api(&self) {
        self.stop_api();
        let api = launch("kube-apiserver", self.dir(), &self.api_flags);
        api.serves(&crate::http_client(Some(&KEYS.certificate)), &format!("{}/readyz", self.url())).await;
        *self.api.lock() = Some(api);
    }

    pub fn stop_api(&self) {
        self.api.lock().take();
    }

    pub fn start_controllers(&self) {
        let flags = match self.nodes {
            Nodes::Played => format!("--controllers={CONTROLLERS}"),
            Nodes::PlayedInFull => format!("--controllers={CONTROLLERS},{FURTHER_CONTROLLERS}"),
            Nodes::Real => {
                format!("--controllers={CONTROLLERS},{FURTHER_CONTROLLERS},{NODE_CONTROLLERS} --root-ca-file=tls.crt")
            }
        };
        let flags: Vec<_> = flags.split(' ').collect();
        self.controllers.get_or_init(|| self.launch_client("kube-controller-manager", &flags));
    }

    pub fn start_scheduler(&self) {
        self.scheduler.get_or_init(|| self.launch_client("kube-scheduler", &[]));
    }

    fn launch_client(&self, name: &str, flags: &[&str]) -> Process {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig(&self.url(), &KEYS.admin_token).display());
        launch(
            name,
            self.dir(),
            [&[&kubeconfig, "--secure-port=0", "--leader-elect=false"], &CLIENT_RATE[..], flags].concat(),
        )
    }

    pub fn kubeconfig(&self, server: &str, token: &str) -> PathBuf {
        let certificate = self.dir().join("tls.crt");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "local",
            "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": certificate}}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": "default"}}],
        });
        let file = tempfile::Builder::new().prefix("kubeconfig-").tempfile_in(self.dir()).expect("a kubeconfig");
        fs::write(&file, config.to_string()).expect("a kubeconfig");
        file.keep().expect("a kubeconfig").1
    }
}
