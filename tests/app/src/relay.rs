//! Makes a stand-in that listens on one network namespace's loopback reachable from another.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

#[derive(clap::Args)]
pub struct Args {
    from: SocketAddr,
    to: SocketAddr,
}

pub fn run(&Args { from, to }: &Args, until_stopped: impl FnOnce()) -> io::Result<()> {
    let listener = TcpListener::bind(from)?;
    println!("listening on {from}");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || {
                let Ok(server) = TcpStream::connect(to) else { return };
                thread::scope(|scope| {
                    scope.spawn(|| pour(&client, &server));
                    pour(&server, &client);
                });
            });
        }
    });
    until_stopped();
    Ok(())
}

fn pour(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let _ = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Write);
}
