//! Work on several cores whose results are taken in order.

use std::sync::mpsc::sync_channel;
use std::thread;

/// One thread takes all the results, and more workers than this would only wait for it.
const MAX_WORKERS: usize = 4;

/// Calls `work` for each item on other threads, and `take` for each result on this one. A worker runs at most two
/// items ahead, which bounds the memory.
pub(crate) fn map_in_order<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
    mut take: impl FnMut(&T, R),
) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let workers = cores.min(MAX_WORKERS).min(items.len());
    if workers <= 1 {
        for item in items {
            take(item, work(item));
        }
        return;
    }
    thread::scope(|scope| {
        let mut results = Vec::new();
        for first in 0..workers {
            let (sender, receiver) = sync_channel(1);
            let work = &work;
            let worker = move || {
                for item in items[first..].iter().step_by(workers) {
                    if sender.send(work(item)).is_err() {
                        break;
                    }
                }
            };
            // If the thread cannot be started, its channel is closed, and its items are done below.
            thread::Builder::new().spawn_scoped(scope, worker).ok();
            results.push(receiver);
        }
        for (item, receiver) in items.iter().zip(results.iter().cycle()) {
            take(item, receiver.recv().unwrap_or_else(|_| work(item)));
        }
    });
}
