//! The tables: making them, checking their version, and dropping what has expired.
//!
//! Every row has the day on which it `expires`, which is also its partition.

use crate::client::{Client, literal};
use crate::entries::{DICTIONARIES, ProfileRow, SampleRow};
use crate::wire::{Row, encoded, row};
use crate::{Error, SCHEMA_VERSION};

const UNKNOWN_IDENTIFIER: u32 = 47;
const UNKNOWN_TABLE: u32 = 60;
const UNKNOWN_DATABASE: u32 = 81;
/// From this release of ClickHouse, the server drops expired rows by itself.
const FIRST_WITH_TTL: u32 = 20;

row! {
    /// What the table `calor_schema` says, which each server has for itself.
    Schema {
        version: u32 = "max(version)",
        /// Empty for a single server.
        cluster: String = "max(cluster)",
        has_ttl: bool = "min(has_ttl)",
        /// By the server's clock, in days since the Unix epoch.
        today: u16 = "today()",
    }
}

struct Table {
    name: &'static str,
    columns: Vec<(&'static str, &'static str)>,
    engine: &'static str,
    order: &'static str,
    sharding_key: &'static str,
    granularity: u32,
}

fn tables() -> impl Iterator<Item = Table> {
    let by_batch = |name, columns, order| Table {
        name,
        columns,
        engine: "MergeTree",
        order,
        sharding_key: "batch",
        granularity: 8192,
    };
    let profile_columns = [ProfileRow::FIELDS, &[("pushed", "DateTime DEFAULT now()")]].concat();
    let dictionaries = DICTIONARIES.iter().map(|dictionary| Table {
        name: dictionary.name,
        columns: [&[("id", "UInt64")], dictionary.columns].concat(),
        // Two pushes may both find an entry missing.
        engine: "ReplacingMergeTree",
        order: "id",
        sharding_key: "id",
        granularity: 1024,
    });
    dictionaries.chain([
        by_batch("samples", SampleRow::FIELDS.into(), "(time, batch, series, stack)"),
        by_batch("profiles", profile_columns, "last"),
    ])
}

/// The name of the table that holds the rows.
fn local(name: &str, cluster: &str) -> String {
    if cluster.is_empty() { name.into() } else { format!("{name}_local") }
}

/// Whether a shard of the cluster has more than one server.
pub(crate) fn has_replicas(client: &Client<'_>, cluster: &str) -> Result<bool, Error> {
    if cluster.is_empty() {
        return Ok(false);
    }
    let query =
        format!("SELECT 1 FROM system.clusters WHERE cluster = {} AND replica_num > 1", literal(cluster));
    Ok(!client.select::<bool>(&query)?.is_empty())
}

/// Whether the cluster has `internal_replication` on. Older servers do not say.
fn expects_tables_to_replicate(client: &Client<'_>, cluster: &str) -> Result<bool, Error> {
    let query = format!(
        "SELECT 1 FROM system.clusters WHERE cluster = {} AND internal_replication",
        literal(cluster)
    );
    match client.select::<bool>(&query) {
        Err(Error::Server { code: UNKNOWN_IDENTIFIER, .. }) => Ok(false),
        rows => Ok(!rows?.is_empty()),
    }
}

impl Schema {
    pub fn read(client: &Client<'_>) -> Result<Self, Error> {
        let query = format!("SELECT {} FROM {}", Self::expressions(), client.table("schema"));
        match client.select::<Self>(&query).map(|mut rows| rows.pop().unwrap_or_default()) {
            Ok(schema @ Self { version: SCHEMA_VERSION, .. }) => Ok(schema),
            Ok(Self { version: 0, .. })
            | Err(Error::Server { code: UNKNOWN_TABLE | UNKNOWN_DATABASE, .. }) => Err(Error::NoTables),
            Ok(schema) => Err(Error::Version(schema.version)),
            Err(other) => Err(other),
        }
    }

    /// Makes whatever tables this server lacks. The version comes last, and so says that they are all there.
    pub fn create(client: &Client<'_>) -> Result<Self, Error> {
        let (database, cluster) =
            (&client.address.database, client.address.cluster.clone().unwrap_or_default());
        let has = |table: &str, column: &str, name: &str| {
            let query = format!("SELECT 1 FROM system.{table} WHERE {column} = {}", literal(name));
            client.select::<bool>(&query).map(|rows| !rows.is_empty())
        };
        if !cluster.is_empty() && !has("clusters", "cluster", &cluster)? {
            return Err(Error::Usage(format!("{} has no cluster {cluster} in remote_servers", client.host)));
        }
        if has_replicas(client, &cluster)? && expects_tables_to_replicate(client, &cluster)? {
            return Err(Error::Usage(format!(
                "the cluster {cluster} has internal_replication on, so each row would reach only one replica; \
                 define a cluster of the same servers that has it off"
            )));
        }
        // A user may have the right to make tables, and not databases.
        if !has("databases", "name", database)? {
            client.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`"))?;
        }
        let release = client.select::<String>("SELECT version()")?.concat();
        let major: u32 = release.split('.').next().and_then(|it| it.parse().ok()).ok_or(Error::Garbled)?;
        let has_ttl = major >= FIRST_WITH_TTL;
        let create = |name: &str, columns: &str, engine: &str| {
            client.execute(&format!(
                "CREATE TABLE IF NOT EXISTS {} ({columns}) ENGINE = {engine}",
                client.table(name)
            ))
        };
        for Table { name, columns, engine, order, sharding_key, granularity } in tables() {
            let columns: String = columns.iter().map(|(name, kind)| format!(", {name} {kind}")).collect();
            let (columns, local) = (format!("expires Date{columns}"), local(name, &cluster));
            let ttl = if has_ttl { "TTL expires + 1 SETTINGS ttl_only_drop_parts = 1," } else { "SETTINGS" };
            let layout =
                format!("PARTITION BY expires ORDER BY {order} {ttl} index_granularity = {granularity}");
            create(&local, &columns, &format!("{engine}() {layout}"))?;
            if !cluster.is_empty() {
                let engine =
                    format!("Distributed('{cluster}', '{database}', 'calor_{local}', {sharding_key})");
                create(name, &columns, &engine)?;
            }
        }
        create("schema", "version UInt32, cluster String, has_ttl UInt8", "MergeTree() ORDER BY version")?;
        client.insert(
            "schema",
            "version, cluster, has_ttl",
            &encoded([&(SCHEMA_VERSION, (cluster, has_ttl))]),
        )?;
        Self::read(client)
    }

    /// Does what a TTL would, a day after the rows have last been read.
    pub fn drop_expired(&self, client: &Client<'_>) -> Result<(), Error> {
        if self.has_ttl {
            return Ok(());
        }
        let expired: Vec<(String, u32)> = client.select(&format!(
            "SELECT DISTINCT table, toYYYYMMDD(max_date) FROM system.parts \
             WHERE database = {} AND active AND max_date < today()",
            literal(&client.address.database)
        ))?;
        for name in tables().map(|table| local(table.name, &self.cluster)) {
            for (_, day) in expired.iter().filter(|(table, _)| table.strip_prefix("calor_") == Some(&name)) {
                client.execute(&format!("ALTER TABLE {} DROP PARTITION ID '{day}'", client.table(&name)))?;
            }
        }
        Ok(())
    }
}
