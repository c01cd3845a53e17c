//! The recorder's end of the agents' socket and rings.
#![allow(unsafe_code)]

use calor_heap_agent::protocol::{Message, MessageSubject};
use calor_heap_agent::ring::{MAPPED_BYTES, Ring, State};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};
use nix::unistd::geteuid;
use rustix::fs::SealFlags;
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::ptr::NonNull;

/// Connections that have said nothing yet are dropped beyond this number, the oldest first.
const MAX_SILENT: usize = 256;

/// The ring of one process, from its exec or its fork on.
pub(super) struct AgentRing {
    pub ring: Ring,
    pub pid: u32,
    /// When the agent opened it.
    pub opened: u64,
    /// Whether the process numbers its threads as Calor does, which one in a pid namespace does not.
    pub has_own_thread_ids: bool,
    /// The head as of the last round. Entries before it are due, whatever their times say.
    pub seen_head: u64,
    /// The parts of `/proc/self/maps` that have come so far.
    pub maps: Vec<u8>,
    /// The entries that found no room, as far as they have been counted.
    pub counted_losses: u64,
    _mapping: MmapRaw,
}

impl AgentRing {
    fn map(file: &File, pid: u32, message: &Message) -> Option<Self> {
        // A file that shrank under its mapping would end the recorder with SIGBUS.
        let is_sealed = rustix::fs::fcntl_get_seals(file).ok()?.contains(SealFlags::SHRINK);
        if !is_sealed || file.metadata().ok()?.len() < MAPPED_BYTES as u64 {
            return None;
        }
        let mapping = MmapOptions::new().len(MAPPED_BYTES).map_raw(file).ok()?;
        // SAFETY: the mapping has that size, and is kept beside the only copy of the ring.
        let ring = unsafe { Ring::new(NonNull::new(mapping.as_mut_ptr())?) };
        Some(Self {
            ring,
            pid,
            opened: message.time,
            has_own_thread_ids: message.pid == pid,
            seen_head: 0,
            maps: Vec::new(),
            counted_losses: 0,
            _mapping: mapping,
        })
    }

    /// Tells the agent to do no more.
    pub fn dismiss(self) {
        self.ring.set_state(State::Dismissed);
    }
}

impl Drop for AgentRing {
    fn drop(&mut self) {
        if self.ring.state() != State::Dismissed {
            self.ring.set_state(State::Closed);
        }
    }
}

/// A message, and what came with it.
pub(super) struct Arrival {
    /// The sender, as Calor numbers processes.
    pub pid: u32,
    /// Whether the sender runs as another user than Calor.
    pub is_other_user: bool,
    pub message: Message,
    pub ring: Option<AgentRing>,
}

/// Takes the messages of agents off their socket.
#[derive(Default)]
pub(super) struct Mailbox {
    /// Connections whose message has not come yet.
    silent: Vec<UnixStream>,
}

impl Mailbox {
    /// The messages that have come since the last call, in the order of their times.
    pub fn receive(&mut self, listener: &UnixListener) -> Vec<Arrival> {
        while let Ok((stream, _)) = listener.accept() {
            self.silent.push(stream);
        }
        let mut arrivals = Vec::new();
        self.silent.retain(|stream| match read_message(stream) {
            Err(Errno::EAGAIN | Errno::EINTR) => true,
            result => {
                arrivals.extend(result.ok().flatten());
                false
            }
        });
        self.silent.drain(..self.silent.len().saturating_sub(MAX_SILENT));
        arrivals.sort_by_key(|arrival| arrival.message.time);
        arrivals
    }
}

/// `None` if the connection has ended without a message, as one does that only asks whether the recorder is there.
fn read_message(stream: &UnixStream) -> nix::Result<Option<Arrival>> {
    let (mut bytes, mut control) = ([0; Message::LEN], nix::cmsg_space!([RawFd; 1]));
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let received = recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let (len, mut files) = (received.bytes, Vec::new());
    for control in received.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = control {
            // SAFETY: the kernel has just made these descriptors, and nothing else has them.
            files.extend(descriptors.into_iter().map(|descriptor| unsafe { File::from_raw_fd(descriptor) }));
        }
    }
    let Some(message) = Message::decode(&bytes[..len]) else { return Ok(None) };
    let peer = getsockopt(stream, sockopt::PeerCredentials)?;
    let pid = peer.pid() as u32;
    let ring = match (message.subject, files.first()) {
        (MessageSubject::Started | MessageSubject::Forked, Some(file)) => AgentRing::map(file, pid, &message),
        _ => None,
    };
    Ok(Some(Arrival { pid, is_other_user: peer.uid() != geteuid().as_raw(), message, ring }))
}
