//! A recorder or a count in the background, and the clients that give it orders.
//!
//! The service listens on a socket in the abstract namespace, which is no file and goes when the service does,
//! however it ends. Anyone can connect to such a socket or take its name, so both sides check that the other is
//! the same user.

mod protocol;
mod service;

pub use protocol::Answer;
pub use service::{Mailbox, Service};

use calor_target::{Order, OrderError};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, geteuid, setsid};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Why a service could not be started or reached.
#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    /// Another service has the address.
    #[error("another service is running under that name")]
    NameInUse,
    /// No service has the address.
    #[error("no service is running under that name")]
    NotRunning,
    /// Another user's process has the address.
    #[error("the name has been taken by another user")]
    OtherUser,
    /// The service was killed.
    #[error("the service in the background ended without an answer")]
    NoAnswer,
    /// A system call failed.
    #[error("cannot reach the service in the background: {0}")]
    System(io::Error),
}

impl From<io::Error> for DaemonError {
    fn from(cause: io::Error) -> Self {
        Self::System(cause)
    }
}

/// What a service does. Each kind has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceKind {
    /// It records.
    Record,
    /// It counts.
    Count,
}

/// Names one of this user's services.
#[derive(Clone, Copy, Debug)]
pub struct ServiceAddress<'a> {
    /// What the service does.
    pub kind: ServiceKind,
    /// The name that the user has given it.
    pub name: &'a str,
}

/// Which of the two processes [`ServiceAddress::start`] has returned in.
pub enum Forked {
    /// The one that called, once the service is [ready](Mailbox::ready) or has ended.
    Client(Answer),
    /// The new one, which has no terminal. It keeps only those standard streams that are files.
    Service(Service),
}

impl ServiceAddress<'_> {
    fn socket(&self) -> io::Result<SocketAddr> {
        let kind = match self.kind {
            ServiceKind::Record => "record",
            ServiceKind::Count => "stat",
        };
        SocketAddr::from_abstract_name(format!("calor/{}/{kind}/{}", geteuid(), self.name))
    }

    /// Takes the address, and forks. `describe` words the failure of an order for the client's standard error.
    ///
    /// No other thread may be running yet.
    #[allow(unsafe_code)]
    pub fn start(&self, describe: fn(&OrderError) -> String) -> Result<Forked, DaemonError> {
        let listener = match UnixListener::bind_addr(&self.socket()?) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Err(DaemonError::NameInUse),
            result => result?,
        };
        let (client, starter) = UnixStream::pair()?;
        // SAFETY: the process has one thread.
        if let ForkResult::Parent { .. } = unsafe { fork() }.map_err(io::Error::from)? {
            drop((listener, starter));
            return read_answer(client).map(Forked::Client);
        }
        drop(client);
        detach()?;
        Ok(Forked::Service(Service::start(listener, starter, describe)?))
    }

    /// Gives an order, and waits until it has been carried out. A path in it must be absolute.
    pub fn send(&self, order: &Order) -> Result<Answer, DaemonError> {
        let mut stream = UnixStream::connect_addr(&self.socket()?).map_err(|_| DaemonError::NotRunning)?;
        if !is_same_user(&stream) {
            return Err(DaemonError::OtherUser);
        }
        stream.write_all(&protocol::encode_order(order))?;
        stream.shutdown(std::net::Shutdown::Write)?;
        read_answer(stream)
    }
}

/// A command inherits the standard streams, so those that are files stay. The reader of a pipe would wait for the
/// service's end, and a terminal may close under the command.
fn detach() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    setsid()?;
    if !is_regular_file(io::stdin()) {
        dup2_stdin(&null)?;
    }
    if !is_regular_file(io::stdout()) {
        dup2_stdout(&null)?;
    }
    if !is_regular_file(io::stderr()) {
        dup2_stderr(&null)?;
    }
    Ok(())
}

fn is_regular_file(stream: impl AsFd) -> bool {
    let metadata = stream.as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    metadata.is_ok_and(|file| file.is_file())
}

fn is_same_user(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn read_answer(mut stream: UnixStream) -> Result<Answer, DaemonError> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok();
    Answer::decode(&bytes).ok_or(DaemonError::NoAnswer)
}
