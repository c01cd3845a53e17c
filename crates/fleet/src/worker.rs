//! A thread that pushes the profiles of a folder as a recorder closes them.
//!
//! The recording never waits for it, and all that it has to do is on disk, in the [`outbox`].

use crate::{Error, PushBatch, PushOutcome, PushTarget, Pusher, outbox};
use calor_profile::Profile;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fmt, io, thread};

/// After a failure the pause doubles from this to [`MAX_BACKOFF`].
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// How long the last profiles may keep the recorder from ending.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// What a [`PushWorker`] has to tell.
#[derive(Debug)]
pub enum PushEvent {
    /// The server has the profile at this path.
    Pushed(PathBuf, PushOutcome),
    /// A push has failed, and the one before it had not.
    Failed {
        /// What went wrong.
        cause: Error,
        /// Where the profiles wait.
        folder: PathBuf,
    },
    /// Another attempt has failed.
    FailedAgain(Error),
    /// A push has worked after one that failed.
    Recovered,
    /// A profile cannot be read, for this reason. The next recorder tries it again.
    Unreadable(String),
    /// Expired rows cannot be dropped. That keeps nothing from being stored.
    CannotExpire(Error),
    /// The thread cannot be started.
    CannotStart(io::Error),
    /// The worker has ended, and some profiles still wait.
    Unsent {
        /// How many wait.
        count: usize,
        /// Where they wait.
        folder: PathBuf,
    },
}

impl PushEvent {
    /// Whether it belongs in a log, and not on the user's terminal.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Pushed(..) | Self::FailedAgain(_))
    }
}

impl fmt::Display for PushEvent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pushed(path, outcome) => write!(out, "{}: {outcome:?}", path.display()),
            Self::Failed { cause, folder } => {
                write!(out, "cannot push: {cause}. Profiles wait in {}", folder.display())
            }
            Self::FailedAgain(cause) => write!(out, "{cause}"),
            Self::Recovered => write!(out, "pushing works again, and the profiles that waited are sent"),
            Self::Unreadable(cause) => write!(out, "{cause}"),
            Self::CannotExpire(cause) => write!(out, "warning: cannot drop what has expired: {cause}"),
            Self::CannotStart(cause) => write!(out, "cannot push: {cause}"),
            Self::Unsent { count, folder } => write!(
                out,
                "{count} {} in {} not sent; the next recorder there or `calor push` makes up for that",
                if *count == 1 { "profile" } else { "profiles" },
                folder.display()
            ),
        }
    }
}

#[derive(PartialEq)]
enum Message {
    ProfileClosed,
    Shutdown,
}

type ReadProfile = Box<dyn Fn(&Path) -> Result<Profile, String> + Send>;
type OnEvent = Arc<dyn Fn(PushEvent) + Send + Sync>;

/// Tells a [`PushWorker`] that there is work, from any thread.
#[derive(Clone)]
pub struct Notifier(Sender<Message>);

impl Notifier {
    /// To be called when a profile in the folder is whole. It does not wait.
    pub fn profile_closed(&self) {
        self.0.send(Message::ProfileClosed).ok();
    }
}

/// Pushes the profiles that wait in a folder, and tries again with growing pauses while the server is away.
pub struct PushWorker {
    folder: PathBuf,
    on_event: OnEvent,
    messages: Sender<Message>,
    /// The thread's state, until it is started.
    unstarted: Option<PushLoop>,
    /// Disconnects when the thread has ended.
    ended: Receiver<()>,
}

impl PushWorker {
    /// `read` opens a profile with each of its samples, or says why it cannot. Nothing happens before
    /// [`start`](Self::start).
    pub fn new(
        target: PushTarget,
        folder: &Path,
        read: impl Fn(&Path) -> Result<Profile, String> + Send + 'static,
        on_event: impl Fn(PushEvent) + Send + Sync + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel();
        let (running, ended) = mpsc::channel();
        let on_event: OnEvent = Arc::new(on_event);
        let push_loop = PushLoop {
            target,
            folder: folder.into(),
            read: Box::new(read),
            on_event: on_event.clone(),
            messages: receiver,
            unreadable: HashSet::new(),
            has_warned_of_expiry: false,
            _running: running,
        };
        Self { folder: folder.into(), on_event, messages: sender, unstarted: Some(push_loop), ended }
    }

    /// A handle for whoever closes the profiles.
    pub fn notifier(&self) -> Notifier {
        Notifier(self.messages.clone())
    }

    /// Starts the thread, which inherits the caller's signal mask. A second call does nothing.
    pub fn start(&mut self) {
        let Some(push_loop) = self.unstarted.take() else { return };
        if let Err(cause) = thread::Builder::new().name("sender".into()).spawn(|| push_loop.run()) {
            (self.on_event)(PushEvent::CannotStart(cause));
        }
    }

    /// Makes a last attempt, and tells of the profiles that are left.
    pub fn finish(self) {
        drop(self.unstarted);
        self.messages.send(Message::Shutdown).ok();
        self.ended.recv_timeout(SHUTDOWN_TIMEOUT).ok();
        let count = outbox::waiting(&self.folder).map_or(0, |profiles| profiles.len());
        if count > 0 {
            (self.on_event)(PushEvent::Unsent { count, folder: self.folder });
        }
    }
}

struct PushLoop {
    target: PushTarget,
    folder: PathBuf,
    read: ReadProfile,
    on_event: OnEvent,
    messages: Receiver<Message>,
    unreadable: HashSet<PathBuf>,
    has_warned_of_expiry: bool,
    _running: Sender<()>,
}

impl PushLoop {
    fn run(mut self) {
        let mut backoff = self.attempt(None);
        loop {
            let is_shutting_down = self.wait(backoff);
            backoff = self.attempt(backoff);
            if is_shutting_down {
                return;
            }
        }
    }

    /// Pushes what waits. Takes the pause after the last attempt if that failed, and returns the one after this.
    fn attempt(&mut self, backoff: Option<Duration>) -> Option<Duration> {
        match (self.push_waiting(), backoff) {
            (Ok(()), None) => None,
            (Ok(()), Some(_)) => {
                (self.on_event)(PushEvent::Recovered);
                None
            }
            (Err(cause), None) => {
                (self.on_event)(PushEvent::Failed { cause, folder: self.folder.clone() });
                Some(FIRST_BACKOFF)
            }
            (Err(cause), Some(backoff)) => {
                (self.on_event)(PushEvent::FailedAgain(cause));
                Some(MAX_BACKOFF.min(2 * backoff))
            }
        }
    }

    /// Waits for a message, or until the pause is over. True if the recording has ended.
    fn wait(&self, backoff: Option<Duration>) -> bool {
        // A fleet that lost its server at one moment must not come back to it at one moment.
        let timeout = backoff.map_or(Duration::MAX, |backoff| backoff.mul_f64(0.5 + fastrand::f64() / 2.0));
        match self.messages.recv_timeout(timeout) {
            Ok(first) => {
                first == Message::Shutdown || self.messages.try_iter().any(|next| next == Message::Shutdown)
            }
            Err(cause) => cause == RecvTimeoutError::Disconnected,
        }
    }

    /// It connects even with nothing to send, so that a wrong URL shows at the start.
    fn push_waiting(&mut self) -> Result<(), Error> {
        let mut pusher = Pusher::connect(&self.target.address, &self.target.access)?;
        if !self.has_warned_of_expiry
            && let Some(cause) = pusher.expiry_error.take()
        {
            (self.on_event)(PushEvent::CannotExpire(cause));
            self.has_warned_of_expiry = true;
        }
        let mut waiting = outbox::waiting(&self.folder).map_err(Error::Outbox)?;
        waiting.retain(|path| !self.unreadable.contains(path));
        let batches = waiting.into_iter().filter_map(|path| match read_batch(&self.read, &path) {
            Ok(batch) => Some((path, batch)),
            // The folder's limit may have removed it meanwhile.
            Err(_) if !path.exists() => None,
            Err(cause) => {
                (self.on_event)(PushEvent::Unreadable(cause));
                self.unreadable.insert(path);
                None
            }
        });
        pusher.push(batches, self.target.retention_days, |path, outcome| {
            outbox::remove(&path);
            (self.on_event)(PushEvent::Pushed(path, outcome));
        })
    }
}

fn read_batch(read: &ReadProfile, path: &Path) -> Result<PushBatch, String> {
    PushBatch::of_file(path, &read(path)?, &[]).map_err(|cause| cause.to_string())
}
