//! Finds processes by name.

use crate::{Error, proc};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(20);
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);

/// Looks for processes by name: that of the process, or the first word of its command line with or without
/// its folder.
#[derive(Debug)]
pub struct AppSearch {
    names: Vec<String>,
    /// The processes that do not count, because they ran before the search began.
    ignored: Vec<u32>,
    timeout: Duration,
}

impl AppSearch {
    /// With `restart`, only processes that start from now on will do.
    pub fn new(names: Vec<String>, restart: bool) -> Self {
        let mut search = Self { names, ignored: Vec::new(), timeout: TIMEOUT };
        if restart {
            search.ignored = search.scan().concat();
            search.timeout = RESTART_TIMEOUT;
        }
        search
    }

    /// Looks every `interval` until each name has a process. If it has to wait, it first calls `on_waiting` with
    /// its timeout.
    pub fn wait(&self, interval: Duration, on_waiting: impl FnOnce(Duration)) -> Result<Vec<u32>, Error> {
        let (start, mut on_waiting) = (Instant::now(), Some(on_waiting));
        loop {
            let found = self.scan();
            let Some(missing) = found.iter().position(Vec::is_empty) else { return Ok(found.concat()) };
            if start.elapsed() >= self.timeout {
                return Err(Error::NoApp { name: self.names[missing].clone(), waited: self.timeout });
            }
            if let Some(on_waiting) = on_waiting.take() {
                on_waiting(self.timeout);
            }
            std::thread::sleep(interval);
        }
    }

    /// The processes of each name. Those of other users are passed over, unless this user may look at them.
    fn scan(&self) -> Vec<Vec<u32>> {
        let mut found = vec![Vec::new(); self.names.len()];
        for pid in proc::processes().filter(|pid| *pid != std::process::id() && !self.ignored.contains(pid)) {
            let Some((program, stat)) = proc::program(pid).zip(proc::Stat::of_process(pid)) else { continue };
            let spellings = [&*program, program.rsplit('/').next().unwrap_or_default(), &stat.name];
            for (name, pids) in self.names.iter().zip(&mut found) {
                if spellings.contains(&name.as_str())
                    && std::fs::read_link(format!("/proc/{pid}/exe")).is_ok()
                {
                    pids.push(pid);
                }
            }
        }
        found
    }
}
