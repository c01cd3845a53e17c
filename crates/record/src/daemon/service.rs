//! The side of the process in the background.

use super::is_same_user;
use super::protocol::{Answer, decode_order};
use calor_target::{Order, OrderError, Reply};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::socket::{Shutdown, shutdown};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

const MAX_REQUEST: u64 = 8192;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A service may run for weeks with no client to hear it, so it keeps only its latest text and reports.
const MAX_TEXT: usize = 1 << 20;
const MAX_REPORTS: usize = 100;
/// How long a service that has failed waits for a client to hear of it.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Holds what a service has to say until a client is there to hear it. Clones share it.
#[derive(Clone)]
pub struct Mailbox(Arc<Mutex<Pending>>);

struct Pending {
    /// The client that started the service, until it has been answered.
    starter: Option<UnixStream>,
    answer: Answer,
    /// Whether the work has failed, so that the next order is the last.
    has_failed: bool,
}

impl Mailbox {
    /// Lets the client that started the service return.
    pub fn ready(&self) {
        let starter = self.pending().starter.take();
        if let Some(starter) = starter {
            send(&starter, &self.take_answer());
        }
    }

    /// Has the next client print the report of the profile at this absolute path.
    pub fn add_report(&self, path: PathBuf) {
        let reports = &mut self.pending().answer.reports;
        if reports.len() == MAX_REPORTS {
            reports.remove(0);
        }
        reports.push(path);
    }

    /// Adds to the text for the next client.
    pub fn add_text(&self, bytes: &[u8]) {
        let text = &mut self.pending().answer.text;
        if text.len() > MAX_TEXT {
            let line_end = text[MAX_TEXT / 2..].iter().position(|&byte| byte == b'\n').unwrap_or(0);
            text.drain(..=MAX_TEXT / 2 + line_end);
        }
        text.extend(bytes);
    }

    fn take_answer(&self) -> Answer {
        std::mem::take(&mut self.pending().answer)
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Listens for orders, on a thread that blocks all signals.
pub struct Service {
    mailbox: Mailbox,
    orders: Option<Receiver<(Order, Reply)>>,
    listener: Weak<UnixListener>,
    /// Returns the client that has ordered the stop, if one has.
    thread: JoinHandle<Option<UnixStream>>,
    /// Is disconnected when that thread has ended.
    thread_ended: Receiver<()>,
}

impl Service {
    pub(super) fn start(
        listener: UnixListener,
        starter: UnixStream,
        describe: fn(&OrderError) -> String,
    ) -> io::Result<Self> {
        let pending = Pending { starter: Some(starter), answer: Answer::default(), has_failed: false };
        let mailbox = Mailbox(Arc::new(Mutex::new(pending)));
        let (sender, orders) = mpsc::channel();
        let server =
            Server { listener: Arc::new(listener), orders: sender, mailbox: mailbox.clone(), describe };
        let listener = Arc::downgrade(&server.listener);
        let (is_serving, thread_ended) = mpsc::channel();
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let thread = std::thread::Builder::new().name("control".into()).spawn(move || {
            let _is_serving = is_serving;
            server.run()
        });
        mask.thread_set_mask()?;
        Ok(Self { mailbox, orders: Some(orders), listener, thread: thread?, thread_ended })
    }

    /// Where the service's messages go.
    pub fn mailbox(&self) -> Mailbox {
        self.mailbox.clone()
    }

    /// The orders that clients give. Only the first call has them.
    pub fn take_orders(&mut self) -> Option<Receiver<(Order, Reply)>> {
        self.orders.take()
    }

    /// As [`finish`](Self::finish), but if no client is there to hear of the failure, it first waits for one. The
    /// message may say where a profile has gone, or that the file at its path is an old one.
    pub fn fail(mut self, status: u8) {
        self.orders = None;
        let mut pending = self.mailbox.pending();
        pending.has_failed = true;
        let has_client = pending.starter.is_some();
        drop(pending);
        if !has_client {
            self.thread_ended.recv_timeout(FAILURE_TIMEOUT).ok();
        }
        self.finish(status);
    }

    /// Frees the address, and then gives `status` to the clients that wait for the end. They may start a new
    /// service at once. The orders must have been dropped.
    pub fn finish(self, status: u8) {
        drop(self.orders);
        if let Some(listener) = self.listener.upgrade() {
            shutdown(listener.as_raw_fd(), Shutdown::Both).ok();
        }
        let stopper = self.thread.join().ok().flatten();
        let starter = self.mailbox.pending().starter.take();
        let answer = Answer { status, ..self.mailbox.take_answer() };
        for client in starter.iter().chain(&stopper) {
            send(client, &answer);
        }
    }
}

struct Server {
    listener: Arc<UnixListener>,
    orders: Sender<(Order, Reply)>,
    mailbox: Mailbox,
    describe: fn(&OrderError) -> String,
}

impl Server {
    /// Serves until the listener is shut down, or until a client orders the stop or comes after a failure. That
    /// client is returned, and gets its answer when everything has been written.
    fn run(self) -> Option<UnixStream> {
        loop {
            let client = match self.listener.accept() {
                Ok((client, _)) => client,
                Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => return None,
                Err(_) => continue,
            };
            let Some(order) = read_order(&client) else { continue };
            let is_stop = order == Order::Stop;
            let (reply, result) = mpsc::channel();
            self.orders.send((order, reply)).ok();
            if is_stop || self.mailbox.pending().has_failed {
                return Some(client);
            }
            let answer = match result.recv().unwrap_or(Err(OrderError::Ended)) {
                Ok(()) => self.mailbox.take_answer(),
                Err(cause) => Answer { status: 1, reports: Vec::new(), text: (self.describe)(&cause).into() },
            };
            send(&client, &answer);
        }
    }
}

fn read_order(client: &UnixStream) -> Option<Order> {
    if !is_same_user(client) {
        return None;
    }
    let mut request = Vec::new();
    client.set_read_timeout(Some(REQUEST_TIMEOUT)).ok()?;
    client.take(MAX_REQUEST).read_to_end(&mut request).ok()?;
    decode_order(&request)
}

fn send(mut client: &UnixStream, answer: &Answer) {
    client.write_all(&answer.encode()).ok();
    client.shutdown(std::net::Shutdown::Both).ok();
}
