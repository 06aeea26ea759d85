//! moto: someone else's reading of AWS, to check ours against.

use tempfile::TempDir;

use crate::support::paths::scratch;
use crate::support::process::command;
use crate::{Output, Port, Process, aws, binary, http_client, tool};

/// A `moto_server` on loopback, with the stand-in's account and region. It fires no hooks and never throttles.
pub struct Moto {
    _process: Process,
    port: Port,
    dir: TempDir,
}

impl Moto {
    /// Starts it, and waits until it answers.
    pub async fn start() -> Self {
        let (port, dir) = (Port::free(), scratch());
        let mut command = command(tool("moto_server"));
        command.args(["-H", "127.0.0.1", "-p", &port.number.to_string()]).envs(aws::environment(&port.url()));
        let process = Process::start("moto", command, dir.path()).quiet();
        process.serves(&http_client(None), &format!("{}/moto-api/data.json", port.url())).await;
        Self { _process: process, port, dir }
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// Runs `ebbtide ARGS…` to its end, with no cluster and with this as its AWS. Auto Scaling is at its own URL, because
    /// moto does not store where a hook sends its messages.
    pub async fn cli(&self, auto_scaling: &str, args: &[&str]) -> Output {
        let mut command = command(binary());
        command.args(args).env_clear().env("HOME", self.dir.path()).envs(aws::environment(&self.url()));
        command.env("AWS_ENDPOINT_URL_AUTO_SCALING", auto_scaling);
        Process::start("ebbtide-cli", command, self.dir.path()).finished().await
    }

    /// A configuration for SDK clients that talk to it.
    pub async fn sdk_config(&self) -> aws_config::SdkConfig {
        aws::sdk_config(&self.url()).await
    }
}
