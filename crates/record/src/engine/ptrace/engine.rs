//! The [`Engine`] without perf events, which passes orders to the sampler and its records to the sink.

use super::messages::{Message, Order};
use crate::engine::interface::Engine;
use crate::engine::losses::Losses;
use crate::engine::sink::RecordSink;
use crate::engine::tracer::Tracing;
use calor_target::{Child, proc};
use nix::poll::{PollFd, PollFlags, poll};
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, Receiver, Sender};

/// How long samples may wait to be unwound, in milliseconds.
const DRAIN_EVERY_MS: u8 = 4;

pub(super) struct PtraceEngine {
    /// `None` once the engine has stopped.
    tracing: Option<Tracing>,
    orders: Sender<Order>,
    messages: Receiver<Message>,
    losses: Losses,
    /// The processes that were running when the engine stopped.
    survivors: Vec<u32>,
}

impl PtraceEngine {
    pub fn new(tracing: Tracing, orders: Sender<Order>, messages: Receiver<Message>) -> Self {
        Self { tracing: Some(tracing), orders, messages, losses: Losses::default(), survivors: Vec::new() }
    }

    fn pass_on(&mut self, sink: &mut dyn RecordSink) {
        for message in self.messages.try_iter() {
            match message {
                Message::Record(record) => sink.push(record),
                Message::Usage(usage) => sink.account(usage),
                Message::Process(event) => sink.follow(event),
                Message::Untraceable => self.losses.untraceable += 1,
                Message::SparedWrite => self.losses.spared_write = true,
                Message::Overtaken => self.losses.was_overtaken = true,
                Message::HidesWakings => self.losses.hides_wakings = true,
                Message::Starved => self.losses.was_starved = true,
            }
        }
    }

    /// Gives an order, and waits for what comes of it.
    fn command(&mut self, order: Order, sink: &mut dyn RecordSink) {
        if let Some(tracing) = &self.tracing {
            self.orders.send(order).ok();
            let (reply, answer) = mpsc::channel();
            self.orders.send(Order::Confirm(reply)).ok();
            tracing.wake();
            answer.recv().ok();
        }
        self.pass_on(sink);
    }
}

impl Engine for PtraceEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>) -> bool {
        poll(&mut [PollFd::new(signals, PollFlags::POLLIN)], DRAIN_EVERY_MS) != Ok(0)
    }

    fn drain(&mut self, sink: &mut dyn RecordSink, child: Option<&mut Child>) {
        if let Some(child) = child
            && child.status().is_none()
            && !proc::is_running(child.pid())
        {
            // Its last CPU time can be read only until it is reaped.
            self.command(Order::MeasureAtExit, sink);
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

    fn stop(&mut self, sink: &mut dyn RecordSink) -> Option<Tracing> {
        self.pause(sink);
        self.survivors = self.processes();
        self.tracing.take()?.end()
    }

    fn contending_threads(&self) -> u64 {
        // No buffer overflows if the recorder's thread has to wait.
        0
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn measure(&mut self, sink: &mut dyn RecordSink, ends_profile: bool) {
        self.command(Order::Measure { ends_profile }, sink);
    }

    fn processes(&self) -> Vec<u32> {
        let Some(tracing) = &self.tracing else { return self.survivors.clone() };
        let (reply, answer) = mpsc::channel();
        self.orders.send(Order::Processes(reply)).ok();
        tracing.wake();
        answer.recv().unwrap_or_default()
    }
}
