//! `--control` on this machine: what is printed around [`calor_record::daemon`].

use crate::console::Console;
use crate::control::{ControlRequest, Word};
use crate::hints;
use anyhow::{Result, anyhow};
use calor_profile::printable;
use calor_record::daemon::{Answer, DaemonError, Forked, ServiceAddress, ServiceKind};
use calor_target::{Order, OrderError, Reply, SavePath};
use std::io::{self, Write};
use std::sync::mpsc::Receiver;

/// The orders of a service's clients.
pub type Orders = Receiver<(Order, Reply)>;

/// Runs `job` here, or under `--control prepare` in the background. Gives any other order to the service that
/// runs already, with `save_to` for `output`. Returns Calor's status.
pub fn run(
    kind: ServiceKind,
    request: Option<ControlRequest<'_>>,
    save_to: Option<SavePath>,
    job: impl FnOnce(&Console, Option<Orders>) -> Result<u8>,
) -> Result<u8> {
    let Some(ControlRequest { word, name }) = request else { return job(&Console::Stderr, None) };
    let address = ServiceAddress { kind, name };
    let order = match word {
        Word::Prepare => return prepare(address, job),
        Word::Start | Word::Resume => Order::Resume,
        Word::Pause => Order::Pause,
        Word::Output => Order::Save(save_to),
        Word::Stop => Order::Stop,
    };
    let answer = address.send(&order).map_err(|error| explain(error, address))?;
    print(&answer, &format!("{} {} success.", word.text(), activity(kind)))
}

fn prepare(
    address: ServiceAddress<'_>,
    job: impl FnOnce(&Console, Option<Orders>) -> Result<u8>,
) -> Result<u8> {
    let mut service = match address.start(describe_failure).map_err(|error| explain(error, address))? {
        Forked::Service(service) => service,
        Forked::Client(answer) => {
            return print(&answer, &format!("create control calor {} success.", activity(address.kind)));
        }
    };
    let console = Console::Background(service.mailbox());
    let Err(error) = job(&console, service.take_orders()) else {
        service.finish(0);
        return Ok(0);
    };
    console.say(&hints::explain(&error));
    let status = hints::status_of(&error);
    service.fail(status);
    Ok(status)
}

/// hiperf's word, which its scripts look for.
fn activity(kind: ServiceKind) -> &'static str {
    match kind {
        ServiceKind::Record => "sampling",
        ServiceKind::Count => "counting",
    }
}

fn print(answer: &Answer, success: &str) -> Result<u8> {
    Console::Stderr.put(&answer.text);
    // A folder's limit may have had an early profile deleted by now.
    for path in answer.reports.iter().filter(|path| path.exists()) {
        super::ending::print_report(&Console::Stderr, path)?;
    }
    if answer.status == 0 {
        writeln!(io::stdout(), "{success}")?;
    }
    Ok(answer.status)
}

fn describe_failure(error: &OrderError) -> String {
    let text = match error {
        OrderError::NoWindow => "it was not prepared with --backtrack".into(),
        other => other.to_string(),
    };
    format!("calor: {}\n", printable(&text))
}

fn explain(error: DaemonError, ServiceAddress { kind, name }: ServiceAddress<'_>) -> anyhow::Error {
    let activity = activity(kind);
    match error {
        DaemonError::NameInUse => anyhow!(
            "another {activity} service is running under the name {name}; stop it, or give this one another --name"
        ),
        DaemonError::NotRunning => anyhow!(
            "this user has no {activity} service named {name}: none was prepared, or it has ended with its target or its -d"
        ),
        DaemonError::OtherUser => {
            anyhow!("the name {name} has been taken by another user; choose another --name")
        }
        DaemonError::NoAnswer | DaemonError::System(_) => error.into(),
    }
}
