//! Sampling without perf events. A thread of Calor's looks in `/proc` for threads that are running, stops each
//! for a moment, and copies its registers and its stack. A sample weighs the CPU time that the thread has used
//! since its last. Threads that are blocked are left alone.
//!
//! Between two stops a thread is as a rule not traced, so nothing tells of new threads, programs and mappings.
//! They are found by looking too.

mod fairness;
mod family;
mod newcomers;
mod process;
mod sampler;
mod start;
mod thread;
mod wall_time;

pub(super) use start::start;

use super::interface::Engine;
use super::losses::Losses;
use super::tracer::Tracing;
use crate::engine::sink::RecordSink;
use crate::proc;
use calor_resolve::{Record, ShortCopy, Usage};
use calor_target::Child;
use nix::poll::{PollFd, PollFlags, poll};
use sampler::Sampler;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, Receiver, Sender};

/// How long samples may wait to be unwound, in milliseconds.
const DRAIN_EVERY_MS: u8 = 4;

/// What the engine asks of the sampler.
enum Order {
    Pause,
    Resume,
    /// See [`Engine::measure`].
    Measure {
        is_thorough: bool,
    },
    Short(ShortCopy),
    /// Asks for the processes that still run. The answer also says that earlier orders have been carried out.
    Processes(Sender<Vec<u32>>),
}

/// What the sampler tells the engine.
enum Message {
    Record(Record<'static>),
    Usage(Usage),
    /// A thread has used CPU time, and may not be traced.
    Untraceable,
}

/// The sampler's end of the channel. The engine outlives the sampler, so nothing that is sent is lost.
struct Outbox(Sender<Message>);

impl Outbox {
    fn record(&self, record: Record<'static>) {
        self.0.send(Message::Record(record)).ok();
    }

    fn usage(&self, usage: Usage) {
        self.0.send(Message::Usage(usage)).ok();
    }

    fn untraceable(&self) {
        self.0.send(Message::Untraceable).ok();
    }
}

struct PtraceEngine {
    tracing: Tracing<Sampler>,
    orders: Sender<Order>,
    messages: Receiver<Message>,
    losses: Losses,
    /// The processes that were running when the engine stopped.
    survivors: Option<Vec<u32>>,
}

impl PtraceEngine {
    fn pass_on(&mut self, sink: &mut dyn RecordSink) {
        for message in self.messages.try_iter() {
            match message {
                Message::Record(record) => sink.push(record),
                Message::Usage(usage) => sink.account(usage),
                Message::Untraceable => self.losses.untraceable += 1,
            }
        }
    }

    /// Gives an order, and waits for what comes of it.
    fn command(&mut self, order: Order, sink: &mut dyn RecordSink) {
        self.orders.send(order).ok();
        self.processes();
        self.pass_on(sink);
    }
}

impl Engine for PtraceEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>) -> bool {
        poll(&mut [PollFd::new(signals, PollFlags::POLLIN)], DRAIN_EVERY_MS) != Ok(0)
    }

    fn drain(&mut self, sink: &mut dyn RecordSink, child: Option<&mut Child>) {
        if let Some(child) = child.filter(|child| child.status().is_none() && !proc::is_running(child.pid()))
        {
            // Its last CPU time can be read only until it is reaped.
            self.command(Order::Measure { is_thorough: false }, sink);
            child.poll();
        }
        self.pass_on(sink);
        for short in sink.take_short_copies() {
            self.orders.send(Order::Short(short)).ok();
        }
    }

    fn pause(&mut self, sink: &mut dyn RecordSink) {
        self.command(Order::Pause, sink);
    }

    fn resume(&mut self, sink: &mut dyn RecordSink) {
        self.command(Order::Resume, sink);
    }

    fn stop(&mut self, sink: &mut dyn RecordSink) {
        self.pause(sink);
        self.survivors = Some(self.processes());
        self.tracing.finish();
    }

    fn contending_threads(&self) -> u64 {
        // No buffer overflows if the recorder's thread has to wait.
        0
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn measure(&mut self, sink: &mut dyn RecordSink, is_thorough: bool) {
        self.command(Order::Measure { is_thorough }, sink);
    }

    fn processes(&self) -> Vec<u32> {
        if let Some(survivors) = &self.survivors {
            return survivors.clone();
        }
        let (reply, answer) = mpsc::channel();
        self.orders.send(Order::Processes(reply)).ok();
        self.tracing.wake();
        answer.recv().unwrap_or_default()
    }
}
