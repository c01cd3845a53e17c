//! Stores profiles so that each counts once, and whole or not at all.
//!
//! ClickHouse has no transactions. So each attempt marks its samples with a random `batch`, and writes the
//! profile's receipt only when all else is stored. Readers take one receipt for each profile, and only the
//! samples of its batch. What an interrupted or a duplicate attempt left is never read, and expires.

use crate::client::Client;
use crate::entries::{DICTIONARIES, Receipt, Total};
use crate::error::first_success;
use crate::schema::{Schema, has_replicas};
use crate::wire::{Row, Wire};
use crate::{Access, Address, Error, Parcel, Selection};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(120);
/// How long a replica may take to show what was pushed.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);
/// So many profiles' ids fit into the text of one query.
const MOST_IDS: usize = 1000;
/// Profiles are sent together until they take this many bytes, as each insert costs the server some files.
const LOAD: usize = 8 << 20;

/// What became of a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// It is there now.
    Stored {
        /// How many samples it has.
        samples: u64,
    },
    /// It was there already, and keeps the labels that it had.
    Known,
}

/// A connection to a database whose tables are there.
pub struct Pusher<'a> {
    /// The hosts that have answered, in the order of the URL.
    clients: Vec<Client<'a>>,
    has_replicas: bool,
    today: u16,
    /// Why expired rows could not be dropped, if they could not. That keeps nothing from being stored.
    pub expiry_error: Option<Error>,
}

impl Address {
    /// Refuses an address that selects profiles, as a place to push to.
    pub fn check_for_pushing(&self) -> Result<(), Error> {
        let cause = "since, until and label in a URL are for reading; --label labels what is pushed";
        if self.selection == Selection::default() { Ok(()) } else { Err(Error::Usage(cause.into())) }
    }
}

/// The schema of one server, which is made if need be.
fn prepare(client: &Client<'_>) -> Result<Schema, Error> {
    let Address { cluster, hosts, .. } = client.address;
    let schema = match Schema::read(client) {
        Err(Error::NoTables) if hosts.len() > 1 && cluster.is_none() => Schema::default(),
        Err(Error::NoTables) => Schema::create(client)?,
        other => other?,
    };
    let made_for = match &*schema.cluster {
        "" => "a single server".into(),
        name => format!("the cluster {name}"),
    };
    Err(Error::Usage(match cluster {
        Some(name) if *name != schema.cluster => format!("the tables on {} are for {made_for}", client.host),
        None if hosts.len() > 1 && schema.cluster.is_empty() => {
            "several hosts must be one cluster; name it with ?cluster=NAME".into()
        }
        _ => return Ok(schema),
    }))
}

impl<'a> Pusher<'a> {
    /// Makes the tables on each host that lacks them. A host that fails is left out, unless all do.
    pub fn connect(address: &'a Address, access: &'a Access) -> Result<Self, Error> {
        let mut pusher = Self { clients: Vec::new(), has_replicas: false, today: 0, expiry_error: None };
        let mut first_error = None;
        for client in Client::each(address, access) {
            match client.and_then(|client| pusher.add(client)) {
                Err(error) if error.is_about_one_host() => first_error = first_error.or(Some(error)),
                result => result?,
            }
        }
        match first_error {
            Some(error) if pusher.clients.is_empty() => Err(error),
            _ => Ok(pusher),
        }
    }

    fn add(&mut self, client: Client<'a>) -> Result<(), Error> {
        let schema = prepare(&client)?;
        if self.clients.is_empty() {
            self.today = schema.today;
            self.has_replicas = has_replicas(&client, &schema.cluster)?;
        }
        if let Err(error) = schema.drop_expired(&client) {
            self.expiry_error.get_or_insert(error);
        }
        self.clients.push(Client { patience: PATIENCE, ..client });
        Ok(())
    }

    /// Stores the profiles that are not there yet, for `days` more days after this one. After an error, each
    /// is either whole or absent, and all may be pushed again.
    /// `on_done` is given what came with each parcel.
    pub fn push<T>(
        &self,
        parcels: impl Iterator<Item = (T, Parcel)>,
        days: u16,
        mut on_done: impl FnMut(T, Pushed),
    ) -> Result<(), Error> {
        let (mut parcels, mut current) = (parcels.peekable(), 0);
        while parcels.peek().is_some() {
            let (mut tickets, mut load, mut size) = (Vec::new(), Vec::new(), 0);
            while size < LOAD
                && load.len() < MOST_IDS
                && let Some((ticket, parcel)) = parcels.next()
            {
                size += parcel.size();
                tickets.push(ticket);
                load.push(parcel);
            }
            // A host that has failed is tried again only after the others.
            let hosts = (0..self.clients.len()).cycle().skip(current).take(self.clients.len());
            let outcomes = first_success(hosts.map(|host| {
                current = host;
                self.push_load(&self.clients[host], &load, days)
            }))?;
            for (ticket, outcome) in tickets.into_iter().zip(outcomes) {
                on_done(ticket, outcome);
            }
        }
        Ok(())
    }

    /// The hosts beside `client` that must have a row before it counts as stored. An insert that fails may have
    /// reached some replicas and not others, and each host answers from its own.
    fn witnesses(&self, client: &Client<'_>) -> impl Iterator<Item = &Client<'a>> {
        self.clients.iter().filter(|other| self.has_replicas && other.host != client.host)
    }

    fn push_load(&self, client: &Client<'_>, parcels: &[Parcel], days: u16) -> Result<Vec<Pushed>, Error> {
        let mut stored = stored_samples(client, parcels.iter())?;
        for witness in self.witnesses(client) {
            let Ok(theirs) = stored_samples(witness, parcels.iter()) else { continue };
            stored.retain(|id, samples| theirs.get(id).is_some_and(|theirs| theirs >= samples));
        }
        let (mut outcomes, mut new) = (Vec::new(), Vec::new());
        for parcel @ Parcel { receipt, .. } in parcels {
            let is_known = stored.get(&receipt.id).is_some_and(|&samples| samples >= receipt.samples);
            outcomes.push(if is_known { Pushed::Known } else { Pushed::Stored { samples: receipt.samples } });
            if !is_known {
                stored.insert(receipt.id, receipt.samples);
                new.push(parcel);
            }
        }
        let expires = self.today.saturating_add(days).saturating_add(1);
        // Entries outlive the samples that refer to them. Rounding up lets one copy serve for many days.
        let step = days.clamp(8, 4096).next_power_of_two();
        self.store_entries(client, &new, expires.checked_next_multiple_of(step).unwrap_or(u16::MAX))?;

        let (mut totals, mut receipts) = (Vec::new(), Vec::new());
        for parcel in &new {
            // Its keys come from the system, whereas a generator's seed could be the same on two machines.
            let batch = RandomState::new().hash_one(parcel.receipt.id);
            parcel.totals.iter().for_each(|total| (expires, Total { batch, ..*total }).put(&mut totals));
            (expires, Receipt { batch, ..parcel.receipt.clone() }).put(&mut receipts);
        }
        client.insert("samples", &format!("expires, {}", Total::names()), &totals)?;
        client.insert("profiles", &format!("expires, {}", Receipt::names()), &receipts)?;
        if self.has_replicas && !new.is_empty() {
            for replica in &self.clients {
                await_receipts(replica, &new)?;
            }
        }
        Ok(outcomes)
    }

    /// Sends the entries that the servers lack, or would drop before `expires`.
    fn store_entries(&self, client: &Client<'_>, parcels: &[&Parcel], expires: u16) -> Result<(), Error> {
        let entries: FxHashMap<_, _> = parcels.iter().flat_map(|parcel| &parcel.entries.0).collect();
        let ids: Vec<_> = entries.keys().map(|&&id| id).collect();
        let look_up = |name| {
            let table = client.table(name);
            format!("SELECT id FROM {table} WHERE id IN wanted AND expires >= toDate({expires})")
        };
        let query = DICTIONARIES.map(|dictionary| look_up(dictionary.name)).join(" UNION ALL ");
        let mut known: Vec<u64> = client.select_among(&query, &ids)?;
        for witness in self.witnesses(client) {
            known = witness.select_among(&query, &known).unwrap_or(known);
        }
        let known: FxHashSet<u64> = known.into_iter().collect();
        let mut rows = DICTIONARIES.map(|_| Vec::new());
        for (&id, (kind, bytes)) in entries.into_iter().filter(|(id, _)| !known.contains(id)) {
            (expires, id).put(&mut rows[*kind]);
            rows[*kind].extend(bytes);
        }
        for (dictionary, rows) in DICTIONARIES.iter().zip(rows) {
            let columns: String = dictionary.columns.iter().map(|(name, _)| format!(", {name}")).collect();
            client.insert(dictionary.name, &format!("expires, id{columns}"), &rows)?;
        }
        Ok(())
    }
}

/// The number of samples that a server has of each of these profiles that it knows.
fn stored_samples<'a>(
    client: &Client<'_>,
    parcels: impl Iterator<Item = &'a Parcel> + Clone,
) -> Result<FxHashMap<u128, u64>, Error> {
    let id = |it: &Parcel| format!("'{}'", hex::encode_upper(it.receipt.id.to_le_bytes()));
    let earliest = parcels.clone().map(|it| if it.is_dated { it.receipt.first } else { 0 }).min();
    let rows = client.select(&format!(
        "SELECT id, max(samples) FROM {} WHERE last >= toDateTime({}) AND expires > today() \
         AND hex(id) IN ({}) GROUP BY id",
        client.table("profiles"),
        earliest.unwrap_or(0),
        parcels.map(id).collect::<Vec<_>>().join(", "),
    ))?;
    Ok(rows.into_iter().collect())
}

/// Returns once a reader that asks this replica would see the profiles. One that cannot be asked serves no reader.
fn await_receipts(replica: &Client<'_>, parcels: &[&Parcel]) -> Result<(), Error> {
    let start = Instant::now();
    while let Ok(stored) = stored_samples(replica, parcels.iter().copied()) {
        let is_there =
            |it: &&Parcel| stored.get(&it.receipt.id).is_some_and(|&count| count >= it.receipt.samples);
        if parcels.iter().all(is_there) {
            break;
        } else if start.elapsed() > REPLICA_TIMEOUT {
            return Err(Error::NotReplicated(replica.host.into()));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
