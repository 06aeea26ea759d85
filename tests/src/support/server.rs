//! Loopback ports, and servers that can be stopped and brought back on them.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::thread::JoinHandle;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;

/// Below the kernel's range for outgoing connections, which could otherwise take a port while its server is down.
const PORTS: Range<u16> = 12_000..30_000;

/// A storm opens thousands of connections at once, and one that finds the queue full is retried only after a second.
const BACKLOG: u32 = 4096;

/// A free loopback port that no other test, in any process, is given while this value lives.
#[derive(Debug)]
pub struct Port {
    /// The port number.
    pub number: u16,
    // The UDP port of the same number is the lock: it leaves TCP free, and the kernel releases it if we are killed.
    _claim: UdpSocket,
}

impl Port {
    /// Claims a port.
    pub fn free() -> Self {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        PORTS.into_iter().find_map(|_| claim(fastrand::u16(PORTS))).expect("a free loopback port")
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number)
    }
}

/// Work on a thread and runtime of its own: a test that blocks cannot stall it, and dropping this ends all its tasks.
pub(crate) struct Background {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn run(work: impl Future<Output: Send> + Send + 'static) -> Self {
        let stop = CancellationToken::new();
        let work = stop.clone().run_until_cancelled_owned(work);
        let thread = std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(work);
        });
        Self { stop, thread: Some(thread) }
    }

    /// Ends the work, without waiting for its thread.
    pub fn cancel(&self) {
        self.stop.cancel();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.cancel();
        // A panic there has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// An HTTP server whose stop also breaks its open connections, as a crash would.
pub(crate) struct Server {
    running: Mutex<Option<Background>>,
    router: Router,
    pub port: Port,
}

impl Server {
    pub fn start(port: Port, router: Router) -> Self {
        let server = Self { running: Mutex::default(), router, port };
        server.restart();
        server
    }

    pub fn stop(&self) {
        self.running.lock().take();
    }

    pub fn restart(&self) {
        self.stop();
        let (router, address) = (self.router.clone(), (Ipv4Addr::LOCALHOST, self.port.number).into());
        let (listening, started) = std::sync::mpsc::channel();
        let running = Background::run(async move {
            let socket = TcpSocket::new_v4().expect("a socket");
            socket.set_reuseaddr(true).expect("address reuse");
            // A child process that is just being spawned holds a copy of the last listener until it has started.
            crate::eventually("the server's port is free", || async { socket.bind(address) }).await;
            let listener = socket.listen(BACKLOG).expect("a listener").tap_io(|stream| drop(stream.set_nodelay(true)));
            let _ = listening.send(());
            axum::serve(listener, router).await
        });
        started.recv().expect("the server starts");
        *self.running.lock() = Some(running);
    }
}

/// A response that breaks the connection.
pub(crate) fn broken_connection() -> Response {
    Response::new(Body::from_stream(futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("reply lost"))])))
}

/// An HTTP client that ignores proxy settings and trusts only `certificate` (PEM), if any.
pub fn http_client(certificate: Option<&str>) -> reqwest::Client {
    let roots = certificate.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).expect("a certificate"));
    // The API server closes a connection that has been unused for its first 32 s, and a request could cross with that.
    let builder = reqwest::Client::builder().pool_idle_timeout(std::time::Duration::from_secs(10));
    builder.no_proxy().tls_certs_only(roots).build().expect("an HTTP client")
}
