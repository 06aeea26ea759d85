//! Connections over TLS, with a certificate that can be swapped.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Both are in PEM.
pub fn config(certificate: &str, key: &str) -> anyhow::Result<Arc<ServerConfig>> {
    let (certificate, key) =
        (CertificateDer::from_pem_slice(certificate.as_bytes())?, PrivateKeyDer::from_pem_slice(key.as_bytes())?);
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(vec![certificate], key)?))
}

/// Handshakes go on side by side, so a client that stalls keeps no other waiting.
pub struct TlsListener {
    tcp: TcpListener,
    config: watch::Receiver<Option<Arc<ServerConfig>>>,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    /// While there is no config, connections are closed at once.
    pub fn new(tcp: TcpListener, config: watch::Receiver<Option<Arc<ServerConfig>>>) -> Self {
        Self { tcp, config, handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(connection)) = ended { return connection },
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    let config = self.config.borrow().clone();
                    self.handshakes.spawn(async move {
                        stream.set_nodelay(true).ok()?;
                        let shaken = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config?).accept(stream)).await;
                        Some((shaken.ok()?.ok()?, peer))
                    });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
