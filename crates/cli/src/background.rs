//! `--control`: a recorder in the background, and the commands that reach it.
//!
//! It listens on a socket in the abstract namespace, which is no file and goes when the recorder does,
//! however it ends. Anyone can connect to such a socket or take its name, so both sides check that the
//! other is the same user. A request is a word. `output` may have a path after it, and is `output!` with
//! `--force`. An answer is a status, perhaps the path of a recording to report on, a NUL, and text for the user.
#![allow(unsafe_code)]

use crate::control::Word;
use crate::files::{cannot_write, unless_pipe_closed};
use crate::text::say;
use anyhow::{Context, Result, anyhow, bail, ensure};
use calor_output::Output;
use calor_profile::printable;
use calor_record::{Control, FlightPath, Order, Reply};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::socket::{Shutdown, getsockopt, shutdown, sockopt::PeerCredentials};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, geteuid, setsid};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const LONGEST_REQUEST: u64 = 8192;

/// Where a command's messages go: to standard error, or from the background to whoever waits for an answer.
#[derive(Default)]
pub struct Console(Option<Service>);

struct Service {
    /// The `prepare` that has not been answered yet.
    caller: Option<UnixStream>,
    orders: Option<Receiver<(Order, Reply)>>,
    stoppers: Receiver<UnixStream>,
    said: Vec<u8>,
    report: PathBuf,
    awaiting_start: AwaitingStart,
}

/// The file that takes the place of the old one when `start` comes, and no sooner.
#[derive(Clone, Default)]
struct AwaitingStart(Arc<Mutex<Option<Output>>>);

impl AwaitingStart {
    fn replace(&self, output: Option<Output>) -> Option<Output> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), output)
    }

    fn publish(&self) -> Result<(), String> {
        let Some(output) = self.replace(None) else { return Ok(()) };
        output.publish().map_err(|cause| format!("{}: {cause}", cannot_write(output.path())))
    }
}

impl Console {
    pub fn say(&mut self, message: &str) {
        writeln!(self, "calor: {}", printable(message)).ok();
    }

    /// The orders, if this is in the background. If it is `paused`, `start` publishes `output`.
    pub fn control(&mut self, paused: bool, output: Option<Output>) -> Option<Control> {
        let service = self.0.as_mut()?;
        service.awaiting_start.replace(output.filter(|_| paused));
        Some(Control { orders: service.orders.take()?, paused })
    }

    /// Lets `prepare` return.
    pub fn ready(&mut self) {
        if let Some((caller, service)) =
            self.0.as_mut().and_then(|service| Some((service.caller.take()?, service)))
        {
            answer(&caller, 0, Path::new(""), &std::mem::take(&mut service.said));
        }
    }

    /// Prints the report of a recording, or has `stop` do so.
    pub fn report(&mut self, path: &Path) -> Result<()> {
        match &mut self.0 {
            Some(service) => service.report = std::path::absolute(path)?,
            None => unless_pipe_closed(crate::commands::report::print_with_call_stacks(path))?,
        }
        Ok(())
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().map_or_else(|| io::stderr().write(bytes), |service| service.said.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One of a user's background recorders or counters.
pub struct Address<'a> {
    /// `record` or `stat`.
    pub command: &'a str,
    pub name: &'a str,
}

impl Address<'_> {
    fn socket(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("calor/{}/{}/{}", geteuid(), self.command, self.name))
    }

    fn activity(&self) -> &str {
        if self.command == "stat" { "counting" } else { "sampling" }
    }

    /// Runs `job` in a new process with no terminal, and returns when it is ready or has failed.
    pub fn prepare(&self, job: impl FnOnce(&mut Console) -> Result<u8>) -> Result<ExitCode> {
        let listener = match UnixListener::bind_addr(&self.socket()?) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                bail!(
                    "another {} service is running under the name {}; stop it, or give this one another --name",
                    self.activity(),
                    self.name
                )
            }
            result => result.context("cannot listen for --control")?,
        };
        let (ours, caller) = UnixStream::pair()?;
        // SAFETY: the process has one thread.
        if let ForkResult::Parent { .. } = unsafe { fork() }? {
            drop((listener, caller));
            return hear(ours, &format!("create control calor {} success.", self.activity()));
        }
        drop(ours);
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        setsid().and(dup2_stdin(&nothing)).and(dup2_stdout(&nothing)).and(dup2_stderr(&nothing))?;
        let ((order_sender, orders), (stopper_sender, stoppers)) = (mpsc::channel(), mpsc::channel());
        // Signals are for the recorder, so the listener's thread is born with all of them blocked.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let awaiting_start = AwaitingStart::default();
        let to_publish = awaiting_start.clone();
        let listener = Arc::new(listener);
        let open_listener = Arc::downgrade(&listener);
        let server = std::thread::spawn(move || serve(listener, &order_sender, &stopper_sender, &to_publish));
        mask.thread_set_mask()?;

        let service = Service {
            caller: Some(caller),
            orders: Some(orders),
            stoppers,
            said: Vec::new(),
            report: PathBuf::new(),
            awaiting_start: awaiting_start.clone(),
        };
        let mut console = Console(Some(service));
        let status = job(&mut console).map_or_else(
            |error| {
                console.say(&format!("{error:#}"));
                crate::status_of(&error)
            },
            |_| 0,
        );
        drop(awaiting_start.replace(None));
        if let Some(Service { caller, orders, stoppers, said, report, .. }) = console.0 {
            // Whoever hears the last answer may prepare again at once, so the name must be free by then.
            drop(orders);
            if let Some(listener) = open_listener.upgrade() {
                shutdown(listener.as_raw_fd(), Shutdown::Both).ok();
            }
            server.join().ok();
            caller
                .into_iter()
                .chain(stoppers.try_iter())
                .for_each(|stream| answer(&stream, status, &report, &said));
        }
        Ok(status.into())
    }

    /// Gives an order, and waits until it has been carried out.
    pub fn send(&self, word: Word, path: Option<&Path>, force: bool) -> Result<ExitCode> {
        let Ok(mut stream) = UnixStream::connect_addr(&self.socket()?) else {
            bail!(
                "this user has no {} service named {}: none was prepared, or it has ended with its target or its -d",
                self.activity(),
                self.name
            );
        };
        ensure!(
            is_same_user(&stream),
            "the name {} has been taken by another user; choose another --name",
            self.name
        );
        let path = path.map(std::path::absolute).transpose()?.unwrap_or_default();
        let separator: &[u8] = if force { b"! " } else { b" " };
        // As an `io::Error`, a closed socket would pass for a closed standard output, and so for success.
        stream
            .write_all(&[word.text().as_bytes(), separator, path.as_os_str().as_bytes()].concat())
            .map_err(|cause| anyhow!("the service in the background did not take the order: {cause}"))?;
        stream.shutdown(std::net::Shutdown::Write)?;
        hear(stream, &format!("{} {} success.", word.text(), self.activity()))
    }
}

fn is_same_user(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn answer(mut stream: &UnixStream, status: u8, report: &Path, said: &[u8]) {
    stream.write_all(&[&[status], report.as_os_str().as_bytes(), &[0], said].concat()).ok();
    stream.shutdown(std::net::Shutdown::Both).ok();
}

fn hear(mut stream: UnixStream, success: &str) -> Result<ExitCode> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok();
    let Some((&status, rest)) = bytes.split_first() else {
        say("the service in the background ended without an answer");
        return Ok(ExitCode::FAILURE);
    };
    let mut parts = rest.splitn(2, |&byte| byte == 0);
    let (report, said) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    io::stderr().write_all(said).ok();
    if !report.is_empty() {
        unless_pipe_closed(crate::commands::report::print_with_call_stacks(Path::new(OsStr::from_bytes(
            report,
        ))))?;
    }
    if status == 0 {
        writeln!(io::stdout(), "{success}")?;
    }
    Ok(status.into())
}

/// Ends after a `stop`, which is answered by the recorder itself when all is written, or when the listener is
/// shut down.
fn serve(
    listener: Arc<UnixListener>,
    orders: &Sender<(Order, Reply)>,
    stoppers: &Sender<UnixStream>,
    awaiting_start: &AwaitingStart,
) {
    let is_shut_down = |cause: &io::Error| cause.kind() == io::ErrorKind::InvalidInput;
    let callers = listener.incoming().take_while(|caller| !caller.as_ref().is_err_and(is_shut_down));
    let stopper = callers.flatten().filter(is_same_user).find(|stream| {
        let mut request = Vec::new();
        let heard = stream
            .set_read_timeout(Some(Duration::from_secs(2)))
            .and_then(|()| stream.take(LONGEST_REQUEST).read_to_end(&mut request));
        let mut parts = request.splitn(2, |&byte| byte == b' ');
        let order = match (parts.next().filter(|_| heard.is_ok()), parts.next()) {
            (Some(b"stop"), _) => return true,
            (Some(b"start" | b"resume"), _) => Order::Resume,
            (Some(b"pause"), _) => Order::Pause,
            (Some(word @ (b"output" | b"output!")), path) => {
                let to =
                    |path| FlightPath { path: OsStr::from_bytes(path).into(), force: word == b"output!" };
                Order::Save(path.filter(|path| !path.is_empty()).map(to))
            }
            _ => return false,
        };
        let published = if order == Order::Resume { awaiting_start.publish() } else { Ok(()) };
        let (reply, result) = mpsc::channel();
        orders.send((order, reply)).ok();
        match published.and(
            result.recv().unwrap_or(Err(calor_target::OrderError::Ended)).map_err(|cause| cause.to_string()),
        ) {
            Ok(()) => answer(stream, 0, Path::new(""), b""),
            Err(cause) => {
                answer(stream, 1, Path::new(""), format!("calor: {}\n", printable(&cause)).as_bytes())
            }
        }
        false
    });
    drop(listener);
    stopper.map(|stream| stoppers.send(stream));
    orders.send((Order::Stop, mpsc::channel().0)).ok();
}
