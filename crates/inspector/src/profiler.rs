//! Runs the engine's own profiler on every thread behind a debugger, those that start later too.

use crate::connection::{Connection, Incoming, Route, take};
use crate::{Endpoint, Error, InspectorWarning, RESPONSE_TIMEOUT};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// What Chromium runs scripts in.
const KINDS_WITH_SCRIPTS: [&str; 5] = ["page", "iframe", "worker", "shared_worker", "service_worker"];

/// What one thread did.
#[derive(Debug)]
pub struct ThreadProfile {
    /// `main`, or what the debugger calls the worker or the page.
    pub name: String,
    /// The value of a .cpuprofile.
    pub profile: Value,
}

struct Thread {
    route: Route,
    name: String,
    /// Chromium's pages may share one, and each would then get the same profile.
    isolate: Option<String>,
    is_profiled: bool,
    /// A worker of Node's that has finished waits until it is let go.
    is_exiting: bool,
}

/// A connection to one debugger.
pub struct Profiler {
    connection: Connection,
    interval: Duration,
    threads: Vec<Thread>,
    /// The calls whose answers matter, by their ids.
    awaited: HashMap<u64, (Route, &'static str)>,
    is_running: bool,
    has_ended: bool,
    profiles: Vec<(Option<String>, ThreadProfile)>,
    notes: Vec<InspectorWarning>,
}

impl Profiler {
    /// Connects, and gets ready to sample at this interval. The thread that owns the socket is called `name`, or
    /// else `main`.
    pub fn connect(endpoint: &Endpoint, name: Option<&str>, interval: Duration) -> Result<Self, Error> {
        let mut connection = Connection::open(endpoint)?;
        let enabled = connection.call("Profiler.enable", json!({}));
        // ArkTS has no workers behind the same socket.
        let is_arkts = enabled.as_ref().is_ok_and(|answer| answer["protocols"].is_array());
        if !is_arkts {
            let is_node =
                connection.call("NodeWorker.enable", json!({ "waitForDebuggerOnStart": true })).is_ok();
            let (method, params) = if is_node { wait_at_exit() } else { attach_to_all() };
            // A browser has pages, and no profiler of its own.
            if let (Err(_), Err(cause)) = (connection.call(method, params), &enabled) {
                return Err(Error::Broken(cause.to_string()));
            }
        }
        let (threads, awaited, profiles, notes) = Default::default();
        let mut profiler = Self {
            connection,
            interval,
            threads,
            awaited,
            is_running: false,
            has_ended: false,
            profiles,
            notes,
        };
        if enabled.is_ok() {
            profiler.add(Route::Direct, name.unwrap_or("main").into());
        }
        Ok(profiler)
    }

    /// Starts on every thread, and lets a program that waits for its debugger run.
    pub fn start(&mut self) -> Result<(), Error> {
        self.is_running = true;
        if self.threads.first().is_some_and(|thread| thread.route == Route::Direct) {
            self.connection.call("Profiler.setSamplingInterval", self.interval())?;
            self.connection.call("Profiler.start", json!({}))?;
            self.threads[0].is_profiled = true;
        }
        for index in 0..self.threads.len() {
            self.start_thread(index)?;
        }
        self.let_run()
    }

    /// Lets a program that waits for its debugger run.
    pub fn let_run(&mut self) -> Result<(), Error> {
        self.connection.send(&Route::Direct, "Runtime.runIfWaitingForDebugger", json!({})).map(drop)
    }

    /// Handles threads that start and end, for a few milliseconds. False once the program has ended.
    pub fn poll(&mut self) -> bool {
        if let Err(cause) = self.take_next() {
            self.lose_all(&cause);
        }
        !self.has_ended
    }

    /// The profiles since [`start`](Self::start), and a warning for each that was lost.
    pub fn stop(&mut self) -> (Vec<ThreadProfile>, Vec<InspectorWarning>) {
        self.is_running = false;
        if let Err(cause) = self.collect() {
            self.lose_all(&cause);
        }
        let mut profiles = std::mem::take(&mut self.profiles);
        let mut seen = std::collections::HashSet::new();
        profiles.sort_by_key(|(_, thread)| thread.profile["startTime"].as_u64());
        profiles.retain(|(isolate, _)| isolate.clone().is_none_or(|isolate| seen.insert(isolate)));
        (profiles.into_iter().map(|(_, profile)| profile).collect(), std::mem::take(&mut self.notes))
    }

    fn collect(&mut self) -> Result<(), Error> {
        for index in 0..self.threads.len() {
            if self.threads[index].is_profiled && !self.threads[index].is_exiting {
                self.ask(index, "Profiler.stop")?;
            }
        }
        let mut last_message = Instant::now();
        while self.threads.iter().any(|thread| thread.is_profiled) {
            if self.take_next()? {
                last_message = Instant::now();
            } else if last_message.elapsed() > RESPONSE_TIMEOUT {
                return Err(Error::Silent("Profiler.stop".into()));
            }
        }
        Ok(())
    }

    fn interval(&self) -> Value {
        json!({ "interval": self.interval.as_micros().max(1) as u64 })
    }

    fn add(&mut self, route: Route, name: String) {
        self.threads.push(Thread { route, name, isolate: None, is_profiled: false, is_exiting: false });
    }

    /// Calls a method on a thread. The response is handled when it comes.
    fn ask(&mut self, index: usize, method: &'static str) -> Result<(), Error> {
        let route = self.threads[index].route.clone();
        self.awaited.insert(self.connection.send(&route, method, json!({}))?, (route, method));
        Ok(())
    }

    fn start_thread(&mut self, index: usize) -> Result<(), Error> {
        if !std::mem::replace(&mut self.threads[index].is_profiled, true) {
            let (route, interval) = (&self.threads[index].route, self.interval());
            self.connection.send(route, "Profiler.enable", json!({}))?;
            self.connection.send(route, "Profiler.setSamplingInterval", interval)?;
            self.ask(index, "Profiler.start")?;
        }
        Ok(())
    }

    fn position(&self, route: &Route) -> Option<usize> {
        self.threads.iter().position(|thread| thread.route == *route)
    }

    /// Notes that a thread will give no profile, because of an error or else because it has ended.
    fn lose(&mut self, index: usize, cause: Option<&Error>) {
        let thread = &mut self.threads[index];
        if std::mem::take(&mut thread.is_profiled) {
            let name = thread.name.clone();
            self.notes.push(match cause {
                Some(cause) => InspectorWarning::Failed { name, cause: cause.to_string() },
                None => InspectorWarning::EndedEarly(name),
            });
        }
    }

    fn lose_all(&mut self, cause: &Error) {
        for index in 0..self.threads.len() {
            self.lose(index, Some(cause));
        }
        self.has_ended = true;
    }

    /// Handles the next message. False if none came.
    fn take_next(&mut self) -> Result<bool, Error> {
        let Some(incoming) = self.connection.next()? else { return Ok(false) };
        if let Some(id) = incoming.body["id"].as_u64() {
            if let Some((route, method)) = self.awaited.remove(&id) {
                self.on_response(&route, method, incoming)?;
            }
        } else {
            self.on_event(&incoming)?;
        }
        Ok(true)
    }

    fn on_response(&mut self, route: &Route, method: &str, answer: Incoming) -> Result<(), Error> {
        let Some(index) = self.position(route) else { return Ok(()) };
        let thread = &mut self.threads[index];
        match (method, answer.into_result(method)) {
            ("Runtime.getIsolateId", result) => {
                thread.isolate = result.ok().and_then(|it| it["id"].as_str().map(Into::into))
            }
            ("Profiler.stop", Ok(mut result)) => {
                let profile =
                    ThreadProfile { name: thread.name.clone(), profile: take(&mut result, "profile") };
                self.profiles.push((thread.isolate.clone(), profile));
                thread.is_profiled = false;
            }
            (_, Ok(_)) => {}
            (_, Err(cause)) => self.lose(index, Some(&cause)),
        }
        self.detach_if_done(index)
    }

    fn detach_if_done(&mut self, index: usize) -> Result<(), Error> {
        if let Thread { route: Route::NodeWorker(session), is_exiting: true, is_profiled: false, .. } =
            &self.threads[index]
        {
            self.connection.send(&Route::Direct, "NodeWorker.detach", json!({ "sessionId": session }))?;
            self.threads.remove(index);
        }
        Ok(())
    }

    fn on_event(&mut self, Incoming { route, body }: &Incoming) -> Result<(), Error> {
        let (params, text) = (&body["params"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let session = text(&params["sessionId"]);
        match &*text(&body["method"]) {
            "NodeWorker.attachedToWorker" => {
                let name = format!("worker {}", text(&params["workerInfo"]["workerId"]));
                self.on_new_thread(Route::NodeWorker(session), Some(name), wait_at_exit())
            }
            "Target.attachedToTarget" => {
                let (kind, url) = (text(&params["targetInfo"]["type"]), text(&params["targetInfo"]["url"]));
                let is_wanted = KINDS_WITH_SCRIPTS.contains(&&*kind) && !url.starts_with("chrome");
                let name = format!("{kind} {}", url.split(['?', '#']).next().unwrap_or_default());
                self.on_new_thread(Route::Session(session), is_wanted.then_some(name), attach_to_all())
            }
            "NodeRuntime.waitingForDisconnect" if *route == Route::Direct => {
                self.has_ended = true;
                Ok(())
            }
            "NodeRuntime.waitingForDisconnect" => {
                let Some(index) = self.position(route) else { return Ok(()) };
                self.threads[index].is_exiting = true;
                if self.threads[index].is_profiled && self.is_running {
                    self.ask(index, "Profiler.stop")
                } else {
                    self.detach_if_done(index)
                }
            }
            "NodeWorker.detachedFromWorker" | "Target.detachedFromTarget" => {
                let routes = [Route::NodeWorker(session.clone()), Route::Session(session)];
                if let Some(index) = routes.iter().find_map(|route| self.position(route)) {
                    self.lose(index, None);
                    self.threads.remove(index);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A new thread waits until it is on_event to run, even one that is not wanted.
    fn on_new_thread(
        &mut self,
        route: Route,
        name: Option<String>,
        (method, params): (&str, Value),
    ) -> Result<(), Error> {
        if let Some(name) = name {
            self.connection.send(&route, method, params)?;
            self.add(route.clone(), name);
            let index = self.threads.len() - 1;
            self.ask(index, "Runtime.getIsolateId")?;
            if self.is_running {
                self.start_thread(index)?;
            }
        }
        self.connection.send(&route, "Runtime.runIfWaitingForDebugger", json!({})).map(drop)
    }
}

/// Has a thread of Node's wait at its end, so that its profile can still be had.
fn wait_at_exit() -> (&'static str, Value) {
    ("NodeRuntime.notifyWhenWaitingForDisconnect", json!({ "enabled": true }))
}

fn attach_to_all() -> (&'static str, Value) {
    ("Target.setAutoAttach", json!({ "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true }))
}
