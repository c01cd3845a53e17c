//! What passes between the engine, on the recorder's thread, and the sampler.

use crate::engine::sink::ProcessEvent;
use calor_resolve::{Record, ShortCopy, Usage};
use std::sync::mpsc::Sender;

/// What the engine asks of the sampler.
pub(super) enum Order {
    Pause,
    Resume,
    /// See [`Engine::measure`](crate::engine::Engine::measure).
    Measure {
        ends_profile: bool,
    },
    /// The same, but in full however long it takes, since the command is about to be reaped.
    MeasureAtExit,
    /// Has more of a thread's stack copied.
    Short(ShortCopy),
    /// Asks for the processes that still run.
    Processes(Sender<Vec<u32>>),
    /// Asks for a sign that the earlier orders have been carried out.
    Confirm(Sender<()>),
}

/// What the sampler tells the engine.
pub(super) enum Message {
    Record(Record<'static>),
    Usage(Usage),
    Process(ProcessEvent),
    /// A thread has used CPU time, and may not be traced.
    Untraceable,
    /// The sampler has waited long for a CPU, while it had threads to look at.
    Starved,
    /// A thread has gone without stops for long, for the sake of a sibling's stalled write.
    SparedWrite,
    /// See [`Overtakings`](super::fairness::Overtakings).
    Overtaken,
    /// See [`Wakings::are_many`](super::wakings::Wakings::are_many).
    HidesWakings,
}

/// The sampler's end of the channel. The engine outlives the sampler, so nothing that is sent is lost.
pub(super) struct Outbox(pub Sender<Message>);

impl Outbox {
    pub fn record(&self, record: Record<'static>) {
        self.0.send(Message::Record(record)).ok();
    }

    pub fn usage(&self, usage: Usage) {
        self.0.send(Message::Usage(usage)).ok();
    }

    pub fn process(&self, event: ProcessEvent) {
        self.0.send(Message::Process(event)).ok();
    }

    pub fn starved(&self) {
        self.0.send(Message::Starved).ok();
    }

    pub fn spared_write(&self) {
        self.0.send(Message::SparedWrite).ok();
    }

    pub fn overtaken(&self) {
        self.0.send(Message::Overtaken).ok();
    }

    pub fn hides_wakings(&self) {
        self.0.send(Message::HidesWakings).ok();
    }

    pub fn untraceable(&self) {
        self.0.send(Message::Untraceable).ok();
    }
}
