//! The whole profile as an SQLite database, whose tables `docs/formats.md` describes.

use calor_profile::{Id, NO_CPU, Profile};
use rusqlite::types::Value as Cell;
use rusqlite::{Connection, MAIN_DB, Params, Result, params};
use serde_json::Value;
use std::io::{self, Write};

/// Builds the database in memory, so that it can go to a pipe.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let build = || -> Result<Connection> {
        let database = Connection::open_in_memory()?;
        database.execute_batch(concat!(
            "PRAGMA foreign_keys = OFF;",
            include_str!("schema.sql"),
            "BEGIN;"
        ))?;
        put_run(&database, profile)?;
        put_code(&database, profile)?;
        put_samples(&database, profile)?;
        database.execute_batch("COMMIT;")?;
        Ok(database)
    };
    let mut database = build().map_err(io::Error::other)?;
    out.write_all(&database.serialize(MAIN_DB).map_err(io::Error::other)?)
}

fn id(id: impl Id) -> i64 {
    id.index() as i64
}

/// A number of a profile's, which SQLite must be able to hold.
fn signed(number: u64) -> Result<i64> {
    number
        .try_into()
        .map_err(|_| rusqlite::Error::ToSqlConversionFailure("a number is more than 63 bits hold".into()))
}

/// A unit or a kind under its name in Calor's own files.
fn label(value: impl serde::Serialize) -> Option<String> {
    serde_json::to_value(value).ok()?.as_str().map(String::from)
}

fn insert<P: Params>(database: &Connection, into: &str, rows: impl IntoIterator<Item = P>) -> Result<()> {
    let mut statement = database.prepare(&format!("INSERT INTO {into}"))?;
    for row in rows {
        statement.execute(row)?;
    }
    Ok(())
}

fn put_run(database: &Connection, profile: &Profile) -> Result<()> {
    let facts = [serde_json::to_value(&profile.run), serde_json::to_value(&profile.account)];
    let facts =
        facts.iter().flatten().filter_map(Value::as_object).flatten().filter(|(key, _)| *key != "notes");
    let value = |value: &Value| -> Cell {
        match value {
            Value::Null => Cell::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::String(text) => text.clone().into(),
            other => other.as_i64().map_or_else(|| other.to_string().into(), Into::into),
        }
    };
    insert(database, "run VALUES (?, ?)", facts.map(|(key, fact)| (key, value(fact))))?;
    insert(database, "notes VALUES (?)", profile.account.notes.iter().map(|note| [&note.text]))?;
    let events = profile.events.iter().map(|(event, it)| (id(event), &it.name, label(it.unit)));
    insert(database, "events VALUES (?, ?, ?)", events)?;
    let threads = profile.threads.iter();
    let threads =
        threads.map(|(thread, it)| (id(thread), it.pid as i32, it.tid as i32, &it.name, &it.process));
    insert(database, "threads VALUES (?, ?, ?, ?, ?)", threads)
}

fn put_code(database: &Connection, profile: &Profile) -> Result<()> {
    let modules =
        profile.modules.iter().map(|(module, it)| (id(module), &it.path, &it.build_id, label(it.kind)));
    insert(database, "modules VALUES (?, ?, ?, ?)", modules)?;
    let functions =
        profile.functions.iter().map(|(function, it)| (id(function), &*it.name, id(it.module), it.named));
    insert(database, "functions VALUES (?, ?, ?, ?)", functions)?;
    // A kernel address keeps its bits, and so is negative.
    let frames = profile.frames.iter().map(|(frame, it)| (id(frame), id(it.module), it.offset as i64));
    insert(database, "frames VALUES (?, ?, ?)", frames)?;
    let locations = profile.frames.iter().flat_map(|(frame, it)| {
        it.locations.iter().zip(0..).map(move |(at, depth): (_, i64)| {
            let file = at.file.map(|file| &*profile.files[file]);
            (id(frame), depth, id(at.function), file, Some(at.line).filter(|&line| line > 0))
        })
    });
    insert(database, "locations VALUES (?, ?, ?, ?, ?)", locations)?;
    let stacks = profile.stacks.iter().zip(profile.stack_categories()).map(|((stack, it), category)| {
        (id(stack), it.caller.map(id), id(it.frame), profile.leaf(stack).map(id), category.label())
    });
    insert(database, "stacks VALUES (?, ?, ?, ?, ?)", stacks)
}

fn put_samples(database: &Connection, profile: &Profile) -> Result<()> {
    let has_times = profile.has_times();
    for (table, samples) in [("samples", &profile.samples), ("branches", &profile.branches)] {
        let mut statement =
            database.prepare(&format!("INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?)"))?;
        for it in samples {
            let (time, cpu) =
                (has_times.then_some(signed(it.time)?), Some(it.cpu).filter(|&cpu| cpu != NO_CPU));
            let (weight, end) = (signed(it.weight)?, it.end.describe().0);
            statement.execute(params![
                time,
                id(it.event),
                id(it.thread),
                cpu,
                id(it.stack),
                it.count,
                weight,
                end
            ])?;
        }
    }
    Ok(())
}
