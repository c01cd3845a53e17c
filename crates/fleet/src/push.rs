//! Stores profiles so that each counts once, and whole or not at all.
//!
//! ClickHouse has no transactions. So each attempt marks its samples with a random `batch`, and writes the
//! profile's own row only when all else is stored. Readers take one such row for each profile, and only the
//! samples of its batch. What an interrupted or a duplicate attempt left is never read, and expires.

use crate::client::Client;
use crate::entries::{DICTIONARIES, ProfileRow, SampleRow};
use crate::error::first_success;
use crate::schema::{Schema, has_replicas};
use crate::wire::{Row, RowBinary};
use crate::{Access, DatabaseUrl, Error, ProfileSelection, PushBatch};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a replica may take to show what was pushed.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);
/// So many profiles' ids fit into the text of one query.
const MAX_PROFILES_PER_INSERT: usize = 1000;
/// Profiles are sent together until they take this many bytes, as each insert costs the server some files.
const INSERT_BYTES: usize = 8 << 20;
/// Of two copies with as many samples, readers take the higher `batch`. Only a renamed copy has this bit.
const RENAMED_BIT: u64 = 1 << 63;

/// What became of a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushOutcome {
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

/// Where profiles are pushed to, and for how long they are kept there.
#[derive(Clone)]
pub struct PushTarget {
    /// The database.
    pub address: DatabaseUrl,
    /// The credentials.
    pub access: Access,
    /// For how many days after that of the push.
    pub retention_days: u16,
}

impl PushTarget {
    /// The database at a URL, with the credentials in the environment. It does not connect yet.
    pub fn new(url: &str, retention_days: u16) -> Result<Self, Error> {
        let address: DatabaseUrl = url.parse()?;
        if address.selection != ProfileSelection::default() {
            let cause = "since, until and label in a URL are for reading; --label labels what is pushed";
            return Err(Error::Usage(cause.into()));
        }
        Ok(Self { address, access: Access::from_environment()?, retention_days })
    }
}

/// The schema of one server, which is made if need be.
fn prepare(client: &Client<'_>) -> Result<Schema, Error> {
    let DatabaseUrl { cluster, hosts, .. } = client.address;
    let schema = match Schema::read(client) {
        Err(Error::NoTables) if hosts.len() > 1 && cluster.is_none() => Schema::default(),
        Err(Error::NoTables) => Schema::create(client)?,
        other => other?,
    };
    let made_for = match &*schema.cluster {
        "" => "a single server".into(),
        name => format!("the cluster {name}"),
    };
    if cluster.as_ref().is_some_and(|name| *name != schema.cluster) {
        return Err(Error::Usage(format!("the tables on {} are for {made_for}", client.host)));
    }
    if hosts.len() > 1 && schema.cluster.is_empty() {
        return Err(Error::Usage("several hosts must be one cluster; name it with ?cluster=NAME".into()));
    }
    Ok(schema)
}

impl<'a> Pusher<'a> {
    /// Makes the tables on each host that lacks them. A host that fails is left out, unless all do.
    pub fn connect(address: &'a DatabaseUrl, access: &'a Access) -> Result<Self, Error> {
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
        self.clients.push(Client { timeout: STATEMENT_TIMEOUT, ..client });
        Ok(())
    }

    /// Stores the profiles that are not there yet, for `days` more days after this one. After an error, each
    /// is either whole or absent, and all may be pushed again.
    /// `on_done` is given the key that came with each batch, such as its file's path.
    pub fn push<K>(
        &self,
        batches: impl Iterator<Item = (K, PushBatch)>,
        days: u16,
        mut on_done: impl FnMut(K, PushOutcome),
    ) -> Result<(), Error> {
        let mut batches = batches.peekable();
        let mut current_host = 0;
        while batches.peek().is_some() {
            let (mut keys, mut group, mut size) = (Vec::new(), Vec::new(), 0);
            while size < INSERT_BYTES
                && group.len() < MAX_PROFILES_PER_INSERT
                && let Some((key, batch)) = batches.next()
            {
                size += batch.size();
                keys.push(key);
                group.push(batch);
            }
            // A host that has failed is tried again only after the others.
            let hosts = (0..self.clients.len()).cycle().skip(current_host).take(self.clients.len());
            let outcomes = first_success(hosts.map(|host| {
                current_host = host;
                self.push_group(&self.clients[host], &group, days)
            }))?;
            for (key, outcome) in keys.into_iter().zip(outcomes) {
                on_done(key, outcome);
            }
        }
        Ok(())
    }

    /// The hosts beside `client` that must have a row before it counts as stored. An insert that fails may have
    /// reached some replicas and not others, and each host answers from its own.
    fn other_replicas(&self, client: &Client<'_>) -> impl Iterator<Item = &Client<'a>> {
        self.clients.iter().filter(|other| self.has_replicas && other.host != client.host)
    }

    fn push_group(
        &self,
        client: &Client<'_>,
        batches: &[PushBatch],
        days: u16,
    ) -> Result<Vec<PushOutcome>, Error> {
        let mut stored = stored_samples(client, batches.iter())?;
        for replica in self.other_replicas(client) {
            let Ok(theirs) = stored_samples(replica, batches.iter()) else { continue };
            stored.retain(|id, samples| theirs.get(id).is_some_and(|theirs| theirs >= samples));
        }
        let (mut outcomes, mut new) = (Vec::new(), Vec::new());
        for batch @ PushBatch { profile, .. } in batches {
            let is_known = !batch.is_renamed
                && stored.get(&profile.id).is_some_and(|&samples| samples >= profile.samples);
            outcomes.push(if is_known {
                PushOutcome::Known
            } else {
                PushOutcome::Stored { samples: profile.samples }
            });
            if !is_known {
                stored.insert(profile.id, profile.samples);
                new.push(batch);
            }
        }
        let expires = self.today.saturating_add(days).saturating_add(1);
        // Entries outlive the samples that refer to them. Rounding up lets one copy serve for many days.
        let step = days.clamp(8, 4096).next_power_of_two();
        self.store_entries(client, &new, expires.checked_next_multiple_of(step).unwrap_or(u16::MAX))?;

        let (mut sample_rows, mut profile_rows) = (Vec::new(), Vec::new());
        for batch in &new {
            // The keys of this hasher come from the system, whereas a generator's seed could be the same on two machines.
            let random = RandomState::new().hash_one(batch.profile.id);
            let attempt = if batch.is_renamed { random | RENAMED_BIT } else { random & !RENAMED_BIT };
            for row in &batch.samples {
                (expires, SampleRow { batch: attempt, ..*row }).put(&mut sample_rows);
            }
            (expires, ProfileRow { batch: attempt, ..batch.profile.clone() }).put(&mut profile_rows);
        }
        client.insert("samples", &format!("expires, {}", SampleRow::names()), &sample_rows)?;
        client.insert("profiles", &format!("expires, {}", ProfileRow::names()), &profile_rows)?;
        if self.has_replicas && !new.is_empty() {
            for replica in &self.clients {
                wait_for_replica(replica, &new)?;
            }
        }
        Ok(outcomes)
    }

    /// Sends the entries that the servers lack, or would drop before `expires`.
    fn store_entries(&self, client: &Client<'_>, batches: &[&PushBatch], expires: u16) -> Result<(), Error> {
        let entries: FxHashMap<_, _> = batches.iter().flat_map(|batch| &batch.entries.0).collect();
        let ids: Vec<_> = entries.keys().map(|&&id| id).collect();
        let look_up = |name| {
            let table = client.table(name);
            format!("SELECT id FROM {table} WHERE id IN wanted AND expires >= toDate({expires})")
        };
        let query = DICTIONARIES.map(|dictionary| look_up(dictionary.name)).join(" UNION ALL ");
        let mut known: Vec<u64> = client.select_among(&query, &ids)?;
        for replica in self.other_replicas(client) {
            known = replica.select_among(&query, &known).unwrap_or(known);
        }
        let known: FxHashSet<u64> = known.into_iter().collect();
        let mut rows = DICTIONARIES.map(|_| Vec::new());
        for (&id, entry) in entries.into_iter().filter(|(id, _)| !known.contains(id)) {
            (expires, id).put(&mut rows[entry.kind]);
            rows[entry.kind].extend(&entry.bytes);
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
    batches: impl Iterator<Item = &'a PushBatch> + Clone,
) -> Result<FxHashMap<u128, u64>, Error> {
    let id = |it: &PushBatch| format!("'{}'", hex::encode_upper(it.profile.id.to_le_bytes()));
    let earliest = batches.clone().map(|it| if it.is_dated { it.profile.first } else { 0 }).min();
    let rows = client.select(&format!(
        "SELECT id, max(samples) FROM {} WHERE last >= toDateTime({}) AND expires > today() \
         AND hex(id) IN ({}) GROUP BY id",
        client.table("profiles"),
        earliest.unwrap_or(0),
        batches.map(id).collect::<Vec<_>>().join(", "),
    ))?;
    Ok(rows.into_iter().collect())
}

/// Returns once a reader that asks this replica would see the profiles. One that cannot be asked serves no reader.
fn wait_for_replica(replica: &Client<'_>, batches: &[&PushBatch]) -> Result<(), Error> {
    let start = Instant::now();
    while let Ok(stored) = stored_samples(replica, batches.iter().copied()) {
        let is_there =
            |it: &&PushBatch| stored.get(&it.profile.id).is_some_and(|&count| count >= it.profile.samples);
        if batches.iter().all(is_there) {
            break;
        } else if start.elapsed() > REPLICA_TIMEOUT {
            return Err(Error::NotReplicated(replica.host.into()));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
