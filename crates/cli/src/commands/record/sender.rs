//! The thread of `record --push`. The recording never waits for it, and all it has to do is on disk.

use crate::commands::push;
use crate::files::server::counted;
use crate::text::say;
use anyhow::Result;
use calor_fleet::{Access, Address, Pusher, outbox};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

/// After a failure the pause doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// How long the last profiles may keep Calor from ending.
const FAREWELL: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
enum News {
    Closed,
    Ended,
}

pub(super) struct Sender {
    folder: PathBuf,
    news: mpsc::Sender<News>,
    /// Until it is started.
    worker: Option<Worker>,
    /// Hangs up when the worker has ended.
    done: Receiver<()>,
}

struct Worker {
    address: Address,
    access: Access,
    folder: PathBuf,
    retention: u16,
    news: Receiver<News>,
    /// These are tried again at the next start.
    unreadable: HashSet<PathBuf>,
    has_warned_of_expiry: bool,
    _done: mpsc::Sender<()>,
}

impl Sender {
    pub fn new(url: &str, folder: &Path, retention: u16) -> Result<Self> {
        let (address, access) = push::server(url)?;
        let ((teller, news), (_done, done)) = (mpsc::channel(), mpsc::channel());
        let (folder, unreadable) = (folder.to_owned(), HashSet::new());
        let worker = Worker {
            address,
            access,
            folder: folder.clone(),
            retention,
            news,
            unreadable,
            has_warned_of_expiry: false,
            _done,
        };
        Ok(Self { folder, news: teller, worker: Some(worker), done })
    }

    /// To be called when a profile has been closed.
    pub fn bell(&self) -> impl Fn() + Send + use<> {
        let news = self.news.clone();
        move || _ = news.send(News::Closed)
    }

    pub fn start(&mut self) {
        let spawn = |worker: Worker| std::thread::Builder::new().name("sender".into()).spawn(|| worker.run());
        if let Some(Err(cause)) = self.worker.take().map(spawn) {
            say(&format!("cannot push: {cause}"));
        }
    }

    /// Makes a last attempt, and says what is left.
    pub fn finish(self) {
        drop(self.worker);
        self.news.send(News::Ended).ok();
        self.done.recv_timeout(FAREWELL).ok();
        if let Ok(left @ 1..) = outbox::waiting(&self.folder).map(|profiles| profiles.len()) {
            let (left, folder) = (counted(left as u64, "profile"), self.folder.display());
            say(&format!(
                "{left} in {folder} not sent; the next recorder there or `calor push` makes up for that"
            ));
        }
    }
}

impl Worker {
    fn run(mut self) {
        let (mut pause, mut is_last) = (None::<Duration>, false);
        loop {
            pause = match (self.send(), pause) {
                (Ok(()), None) => None,
                (Ok(()), Some(_)) => {
                    say("pushing works again, and the profiles that waited are sent");
                    None
                }
                (Err(cause), None) => {
                    say(&format!("cannot push: {cause:#}. Profiles wait in {}", self.folder.display()));
                    Some(PAUSES[0])
                }
                (Err(cause), Some(pause)) => {
                    log::info!(target: "Push", "{cause:#}");
                    Some((2 * pause).min(PAUSES[1]))
                }
            };
            if is_last {
                return;
            }
            // A fleet that lost its server at one moment does not come back to it at one moment.
            let patience = pause.map_or(Duration::MAX, |pause| pause.mul_f64(0.5 + fastrand::f64() / 2.0));
            is_last = match self.news.recv_timeout(patience) {
                Ok(news) => self.news.try_iter().chain([news]).any(|news| news == News::Ended),
                Err(cause) => cause == RecvTimeoutError::Disconnected,
            };
        }
    }

    /// It connects even with nothing to send, so that a wrong URL shows at the start.
    fn send(&mut self) -> Result<()> {
        let pusher = Pusher::connect(&self.address, &self.access)?;
        if let Some(cause) = pusher.expiry_error.as_ref().filter(|_| !self.has_warned_of_expiry) {
            say(&format!("warning: cannot drop what has expired: {cause}"));
            self.has_warned_of_expiry = true;
        }
        let parcels = outbox::waiting(&self.folder)?.into_iter().filter_map(|path| {
            match (!self.unreadable.contains(&path)).then(|| push::pack(&path, &[]))? {
                Ok(parcel) => return Some((path, parcel)),
                Err(cause) if path.exists() => say(&format!("{cause:#}")),
                Err(_) => return None,
            }
            self.unreadable.insert(path);
            None
        });
        Ok(pusher.push(parcels, self.retention, |path, outcome| {
            log::info!(target: "Push", "{}: {outcome:?}", path.display());
            outbox::remove(&path);
        })?)
    }
}
