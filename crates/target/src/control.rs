//! Orders to a recording or a count that is under way.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};

/// An order to a recording or a count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Start, or go on after a pause.
    Resume,
    /// Take no samples for now.
    Pause,
    /// Write out a flight recorder's window, to this file or else to its usual one.
    Save(Option<SavePath>),
    /// End the recording or the counting.
    Stop,
}

/// Where a flight recorder writes its window. The path is not reserved beforehand, since one may run for weeks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavePath {
    /// The file.
    pub path: PathBuf,
    /// Whether it may replace a file that is no profile.
    pub force: bool,
}

/// Why an order was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    /// [`Order::Save`] went to a recording that writes as it goes.
    #[error("it is not a flight recorder")]
    NoWindow,
    /// [`Order::Pause`] or [`Order::Save`] went to a count.
    #[error("a count can only be started and stopped")]
    NotForCounts,
    /// The recording or the count ended first.
    #[error("it has just ended")]
    Ended,
    /// The order failed, for the reason given.
    #[error("{0}")]
    Failed(String),
}

/// Is told once an order has been carried out, or why it was not.
pub type Reply = Sender<Result<(), OrderError>>;

/// The receiving end of orders.
#[derive(Debug)]
pub struct Control {
    /// The orders. They are looked for ten times a second or more.
    pub orders: Receiver<(Order, Reply)>,
    /// Whether to wait for [`Order::Resume`] first.
    pub paused: bool,
}
