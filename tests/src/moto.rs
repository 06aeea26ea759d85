//! moto: someone else's reading of AWS, to check ours against.

use tempfile::TempDir;

use crate::support::paths::scratch;
use crate::support::process::command;
use crate::{Port, Process, aws, http_client, tool};

/// A `moto_server` on loopback, with the stand-in's account and region. It fires no hooks and never throttles.
pub struct Moto {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl Moto {
    /// Starts it, and waits until it answers.
    pub async fn start() -> Self {
        let (port, dir) = (Port::free(), scratch());
        let mut command = command(tool("moto_server"));
        command.args(["-H", "127.0.0.1", "-p", &port.number.to_string()]).envs(aws::environment(&port.url()));
        let process = Process::start("moto", command, dir.path()).quiet();
        process.serves(&http_client(None), &format!("{}/moto-api/data.json", port.url())).await;
        Self { _process: process, port, _dir: dir }
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// A configuration for SDK clients that talk to it.
    pub async fn sdk_config(&self) -> aws_config::SdkConfig {
        aws::sdk_config(&self.url()).await
    }
}
