//! Orders to a recording or a count that is under way.

use crate::FlightPath;
use std::sync::mpsc::{Receiver, Sender};

/// What to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Start, or go on after a pause.
    Resume,
    /// Take no samples for now.
    Pause,
    /// Write out a flight recorder's history, to this file or the usual one.
    Output(Option<FlightPath>),
    /// End.
    Stop,
}

/// Told once an order has been carried out, or why it was not.
pub type Reply = Sender<Result<(), String>>;

/// The receiving end of orders.
#[derive(Debug)]
pub struct Control {
    /// They are looked for at least every 20 ms.
    pub orders: Receiver<(Order, Reply)>,
    /// Whether to wait for [`Order::Resume`] first.
    pub paused: bool,
}
