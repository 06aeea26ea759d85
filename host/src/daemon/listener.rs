//! The sockets of the daemon's HTTP servers.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// The API server opens a connection for each eviction that it has under way.
const BACKLOG: u32 = 4_096;

/// Listens on the address. `[::]` takes IPv4 too, and on a kernel without IPv6 it takes only that.
pub fn bind(mut address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address.is_ipv6().then(TcpSocket::new_v6) {
        None => TcpSocket::new_v4()?,
        Some(Ok(socket)) => {
            // The default depends on the host's net.ipv6.bindv6only.
            SockRef::from(&socket).set_only_v6(false)?;
            socket
        }
        Some(Err(_)) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            TcpSocket::new_v4()?
        }
        Some(Err(error)) => return Err(error),
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn the_default_address_answers_in_each_family_that_the_host_has() {
        let listener = bind((crate::config::Config::default().server.listen.ip(), 0).into()).unwrap();
        let port = listener.local_addr().unwrap().port();

        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        let has_ipv6 = std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        assert_eq!(TcpStream::connect((Ipv6Addr::LOCALHOST, port)).is_ok(), has_ipv6);
    }
}
