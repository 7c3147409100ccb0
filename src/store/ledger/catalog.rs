//! The catalog of the tools that clients offer: each tenant's versions of each, and when they were offered and used.

use std::panic::catch_unwind;

use foldhash::HashMap;
use globset::GlobMatcher;
use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::{Error, Ledger, blob, format, millis};
use crate::base::digest::Digest;
use crate::base::label;
use crate::base::time::Time;
use crate::catalog::lint::credentials::redact_definition;
use crate::ledger::report::Offered;
use crate::ledger::report::catalog::{ToolInventory, ToolSighting, Version, VersionReview};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::{DAY, minute_of, start_of, timestamp};
use crate::ledger::row::{Offer, OfferedTool, Row};

const MOST_NOTED: usize = 50_000;
const MOST_OFFERS: usize = 2000;
const MOST_VERSIONS: usize = 50_000;
/// A tool whose definition has more bytes than this is listed, but neither linted nor compared.
const LARGEST_DEFINITION: usize = 64 << 10;

/// Globs and their owners. The first glob that matches a tool's name gives its owner.
pub type Owners = [(GlobMatcher, String)];

/// The day on which each offer and each tool was last written to the catalog. Once a day is often enough for retention,
/// and it spares a write for each tool of each conversation.
#[derive(Default)]
pub(super) struct NotedDays(HashMap<i64, u32>);

impl NotedDays {
    /// Notes that `row` offered the thing with this digest, and says whether that is the first time on its day.
    fn note(&mut self, row: &Row, digest: Digest) -> bool {
        let day = minute_of(row.at) / DAY;
        let last_day = self.0.insert(catalog_key(&row.tenant, digest), day);
        last_day.is_none_or(|last_day| last_day < day)
    }
}

impl Ledger {
    /// Notes the tools that the rows offered and called.
    pub fn catalog(&mut self, rows: &[Row], owners: &Owners) -> Result<(), Error> {
        // It is put back only after the commit, so that after a failure everything is written again.
        let mut noted = std::mem::take(&mut self.noted);
        if noted.0.len() > MOST_NOTED {
            noted.0.clear();
        }
        let transaction = self.begin()?;
        for row in rows {
            let Some(offer) = &row.offer else { continue };
            if !noted.note(row, offer.id) {
                continue;
            }
            store_offer(&transaction, offer, row.at)?;
            for tool in &offer.tools {
                if noted.note(row, tool.identity) {
                    store_tool(&transaction, row, tool, owners)?;
                }
            }
        }
        store_uses(&transaction, rows)?;
        transaction.commit()?;
        self.noted = noted;
        Ok(())
    }

    /// Lints some of the versions that are new, and compares each with the one before it. Returns how many.
    pub fn review(&mut self) -> Result<usize, Error> {
        let versions = unreviewed_versions(&self.connection)?;
        if versions.is_empty() {
            return Ok(0);
        }
        // The reviews are made before the transaction begins, so that the write lock is held only briefly.
        let reviews: Vec<_> = versions.iter().map(UnreviewedVersion::review).collect();
        let transaction = self.begin()?;
        for (version, review) in versions.iter().zip(reviews) {
            let findings = format::encode_findings(review.findings)?;
            let breaks = format::encode_breaks(&review.breaks)?;
            let mut update = transaction.prepare_cached("UPDATE tools SET findings = ?, breaks = ? WHERE key = ?")?;
            update.execute(params![findings, breaks, version.key])?;
        }
        transaction.commit()?;
        Ok(versions.len())
    }

    /// Every tool in the catalog.
    pub fn read_catalog(&self) -> Result<ToolInventory, Error> {
        let mut inventory = ToolInventory::default();
        add_tools(&self.connection, &mut inventory)?;
        Ok(inventory)
    }

    /// Gives each tool in the catalog the owner that `owners` names for it.
    pub fn assign_owners(&mut self, owners: &Owners) -> Result<(), Error> {
        let transaction = self.begin()?;
        let tools: Vec<(i64, String, Option<String>)> = {
            let mut select = transaction.prepare("SELECT key, name, owner FROM tools")?;
            select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?
        };
        for (key, name, old_owner) in tools {
            let owner = owner_of(&name, owners);
            if owner != old_owner.as_deref() {
                transaction.prepare_cached("UPDATE tools SET owner = ? WHERE key = ?")?.execute(params![owner, key])?;
            }
        }
        Ok(transaction.commit()?)
    }

    /// Forgets the offers and tools that have not been seen since `cutoff`, and the stalest of any beyond the bounds.
    pub fn prune_catalog(&mut self, cutoff: Time) -> Result<(), Error> {
        // An offer is noted only once a day, so it may have been seen up to a day after its stored time.
        let stale_before = millis(cutoff) - millis(start_of(DAY));
        let tool_last_seen = "max(last_offered, coalesce(last_used, 0))";
        let transaction = self.begin()?;
        let mut deleted = prune_table(&transaction, "offers", "last_offered", stale_before, MOST_OFFERS)?;
        deleted += prune_table(&transaction, "tools", tool_last_seen, stale_before, MOST_VERSIONS)?;
        if deleted > 0 {
            transaction.execute("DELETE FROM definitions WHERE key NOT IN (SELECT key FROM tools)", [])?;
        }
        transaction.commit()?;
        if deleted > 0 {
            self.noted.0.clear();
        }
        Ok(())
    }
}

/// Adds each version of each tool to `inventory`.
pub(super) fn add_tools(connection: &Connection, inventory: &mut ToolInventory) -> Result<(), Error> {
    // Findings are given only for a tool's newest version, because those of the others may have been fixed.
    let mut select = connection.prepare(
        "SELECT tenant, name, owner, version, first_offered, last_offered, first_used, last_used, breaks, iif(EXISTS (
             SELECT 1 FROM tools AS new
             WHERE (old.tenant, old.name) = (new.tenant, new.name) AND old.first_offered < new.first_offered
         ), NULL, findings)
         FROM tools AS old",
    )?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        inventory.add(ToolSighting {
            tenant: row.get(0)?,
            name: row.get(1)?,
            owner: row.get(2)?,
            version: Version {
                version: row.get(3)?,
                first_offered: time_column(row, 4)?.unwrap_or_default(),
                last_offered: time_column(row, 5)?.unwrap_or_default(),
                first_used: time_column(row, 6)?,
                last_used: time_column(row, 7)?,
                breaks: format::decode_breaks(list_column(row, 8)?)?,
            },
            findings: format::decode_findings(list_column(row, 9)?)?,
        });
    }
    Ok(())
}

/// The tools of the offer with this id, if the ledger still holds it.
pub(super) fn read_offer(connection: &Connection, id: ShortId) -> Result<Option<Vec<Offered>>, Error> {
    let mut select = connection.prepare_cached("SELECT tools FROM offers WHERE id = ?")?;
    let mut rows = select.query([id.0.cast_signed()])?;
    match rows.next()? {
        Some(row) => Ok(Some(format::decode_offer(blob(row, 0)?)?)),
        None => Ok(None),
    }
}

fn time_column(row: &rusqlite::Row, column: usize) -> rusqlite::Result<Option<Timestamp>> {
    let millis: Option<i64> = row.get(column)?;
    Ok(millis.map(|millis| timestamp(Time(millis as u64))))
}

/// The text of a column that holds a JSON array. Null reads as an empty array.
fn list_column<'a>(row: &'a rusqlite::Row, column: usize) -> rusqlite::Result<&'a str> {
    Ok(row.get_ref(column)?.as_str_or_null()?.unwrap_or("[]"))
}

fn store_offer(connection: &Connection, offer: &Offer, at: Time) -> Result<(), Error> {
    let id = ShortId::from(offer.id).0.cast_signed();
    let mut replace = connection.prepare_cached("REPLACE INTO offers VALUES (?, ?, ?)")?;
    replace.execute(params![id, millis(at), format::encode_offer(offer)?])?;
    Ok(())
}

/// Adds a version of a tool that `row` offered, or renews the time at which it was last offered.
fn store_tool(connection: &Connection, row: &Row, tool: &OfferedTool, owners: &Owners) -> Result<(), Error> {
    let key = catalog_key(&row.tenant, tool.identity);
    let name = label(&tool.name);
    let mut upsert = connection.prepare_cached(
        "INSERT INTO tools (key, tenant, name, version, owner, first_offered, last_offered)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)
         ON CONFLICT DO UPDATE SET last_offered = max(last_offered, ?6)",
    )?;
    upsert.execute(params![key, &*row.tenant, name, tool.identity.short(), owner_of(name, owners), millis(row.at)])?;

    if tool.definition.len() <= LARGEST_DEFINITION
        && let Ok(definition) = redact_definition(&tool.definition)
    {
        let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO definitions VALUES (?, ?)")?;
        insert.execute(params![key, definition])?;
    }
    Ok(())
}

/// The first and the last time at which a version was called.
struct UseTimes {
    first: Time,
    last: Time,
}

/// Updates the times of use of the versions that the rows called, with one write for each version.
fn store_uses(connection: &Connection, rows: &[Row]) -> Result<(), Error> {
    let mut uses = HashMap::<i64, UseTimes>::default();
    for row in rows {
        for identity in row.calls.iter().filter_map(|call| call.identity) {
            let key = catalog_key(&row.tenant, identity);
            let times = uses.entry(key).or_insert(UseTimes { first: row.at, last: row.at });
            times.first = times.first.min(row.at);
            times.last = times.last.max(row.at);
        }
    }
    let mut update = connection.prepare_cached(
        "UPDATE tools SET first_used = min(coalesce(first_used, ?2), ?2), last_used = max(coalesce(last_used, ?3), ?3)
         WHERE key = ?1",
    )?;
    for (key, times) in uses {
        update.execute([key, millis(times.first), millis(times.last)])?;
    }
    Ok(())
}

/// A version that has not been linted. Either definition may be missing, for example because it was too large to keep.
struct UnreviewedVersion {
    key: i64,
    definition: Option<Vec<u8>>,
    previous_definition: Option<Vec<u8>>,
}

impl UnreviewedVersion {
    fn review(&self) -> VersionReview {
        let Some(definition) = &self.definition else { return VersionReview::default() };
        // Clients write these definitions. One that made the linter panic would stop the ledger at every start.
        catch_unwind(|| VersionReview::of(definition, self.previous_definition.as_deref())).unwrap_or_default()
    }
}

/// The oldest few versions that have not been reviewed.
fn unreviewed_versions(connection: &Connection) -> rusqlite::Result<Vec<UnreviewedVersion>> {
    let mut select = connection.prepare_cached(
        "SELECT key, definition, (
             SELECT definition FROM tools AS old JOIN definitions USING (key)
             WHERE (old.tenant, old.name) = (new.tenant, new.name) AND old.first_offered < new.first_offered
             ORDER BY old.first_offered DESC LIMIT 1
         )
         FROM tools AS new LEFT JOIN definitions USING (key) WHERE findings IS NULL ORDER BY first_offered LIMIT 64",
    )?;
    let versions = select.query_map([], |row| {
        Ok(UnreviewedVersion { key: row.get(0)?, definition: row.get(1)?, previous_definition: row.get(2)? })
    })?;
    versions.collect()
}

/// Deletes the rows whose `last_seen`, an SQL expression, is before `stale_before` or not among the `most` latest.
fn prune_table(
    connection: &Connection,
    table: &str,
    last_seen: &str,
    stale_before: i64,
    most: usize,
) -> rusqlite::Result<usize> {
    let beyond_most = format!("SELECT rowid FROM {table} ORDER BY {last_seen} DESC LIMIT -1 OFFSET {most}");
    let delete = format!("DELETE FROM {table} WHERE {last_seen} < ? OR rowid IN ({beyond_most})");
    connection.execute(&delete, [stale_before])
}

/// The key of one tenant's offer, or of one tenant's version of a tool.
fn catalog_key(tenant: &str, digest: Digest) -> i64 {
    ShortId::of(tenant).and(digest.into()).0.cast_signed()
}

fn owner_of<'a>(name: &str, owners: &'a Owners) -> Option<&'a str> {
    let (_, owner) = owners.iter().find(|(glob, _)| glob.is_match(name))?;
    Some(owner)
}
