//! The catalog of the tools that clients offer: each tenant's versions of each, and when they were offered and used.

mod entries;

use std::panic::catch_unwind;

use foldhash::HashMap;
use globset::GlobMatcher;
use jiff::Timestamp;

use self::entries::{StoredOffer, StoredTool, store_offers, store_tools, store_uses, uses_in};
use super::database::{Columns, Database, values};
use super::{Error, Ledger, format};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::ledger::report::Offered;
use crate::ledger::report::catalog::{ToolInventory, ToolSighting, Version, VersionReview};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::{DAY, minute_of, start_of, timestamp};
use crate::ledger::row::Row;

const MOST_NOTED: usize = 50_000;
const MOST_OFFERS: u32 = 2000;
const MOST_VERSIONS: u32 = 50_000;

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
        let mut offers = Vec::new();
        let mut tools = Vec::new();
        for row in rows {
            let Some(offer) = &row.offer else { continue };
            if !noted.note(row, offer.id) {
                continue;
            }
            let id = ShortId::from(offer.id).0.cast_signed();
            offers.push(StoredOffer { id, last_offered: row.at, tools: format::encode_offer(offer)? });
            for tool in &offer.tools {
                if noted.note(row, tool.identity) {
                    tools.push(StoredTool::offered(row, tool, owners));
                }
            }
        }
        let uses = uses_in(rows);
        if !offers.is_empty() || !uses.is_empty() {
            let transaction = self.database.begin()?;
            store_offers(&transaction, &offers)?;
            store_tools(&transaction, &tools)?;
            store_uses(&transaction, &uses)?;
            transaction.commit()?;
        }
        self.noted = noted;
        self.needs_review |= !tools.is_empty();
        Ok(())
    }

    /// Merges another ledger's catalog into this one's.
    pub(super) fn copy_catalog(&mut self, source: &Database) -> Result<(), Error> {
        self.needs_review = true;
        entries::copy(source, &self.database)
    }

    /// Lints some of the versions that are new, and compares each with the one before it. Returns how many.
    pub fn review(&mut self) -> Result<usize, Error> {
        if !self.needs_review {
            return Ok(0);
        }
        let versions = unreviewed_versions(&self.database)?;
        if versions.is_empty() {
            self.needs_review = false;
            return Ok(0);
        }
        // The reviews are made before the transaction begins, so that the write lock is held only briefly.
        let mut reviews = Vec::new();
        for version in &versions {
            let review = version.review();
            reviews.push((
                format::encode_findings(review.findings)?,
                format::encode_breaks(&review.breaks)?,
                version.key,
            ));
        }
        let updates: Vec<_> = reviews.iter().map(|(findings, breaks, key)| values![findings, breaks, *key]).collect();
        let transaction = self.database.begin()?;
        transaction.execute_each("UPDATE tools SET findings = ?1, breaks = ?2 WHERE key = ?3", &updates)?;
        transaction.commit()?;
        Ok(versions.len())
    }

    /// Every tool in the catalog.
    pub fn read_catalog(&self) -> Result<ToolInventory, Error> {
        let mut inventory = ToolInventory::default();
        add_tools(&self.database, &mut inventory)?;
        Ok(inventory)
    }

    /// Gives each tool in the catalog the owner that `owners` names for it.
    pub fn assign_owners(&mut self, owners: &Owners) -> Result<(), Error> {
        let transaction = self.database.begin()?;
        let mut updates = Vec::new();
        transaction.each("SELECT key, name, owner FROM tools", &[], |row| {
            let owner = owner_of(&row.get::<String>(1)?, owners);
            if owner != row.get::<Option<String>>(2)?.as_deref() {
                updates.push(values![owner, row.get::<i64>(0)?]);
            }
            Ok(())
        })?;
        transaction.execute_each("UPDATE tools SET owner = ?1 WHERE key = ?2", &updates)?;
        transaction.commit()
    }

    /// Forgets the offers and tools that have not been seen since `cutoff`, and the stalest of any beyond the bounds.
    pub fn prune_catalog(&mut self, cutoff: Time) -> Result<(), Error> {
        // An offer is noted only once a day, so it may have been seen up to a day after its stored time.
        let stale_before = Time(cutoff.0.saturating_sub(start_of(DAY).0));
        let tool_last_seen = format!("{}(last_offered, coalesce(last_used, 0))", self.database.names().greatest);
        let transaction = self.database.begin()?;
        let mut deleted = prune_table(&transaction, "offers", "id", "last_offered", stale_before, MOST_OFFERS)?;
        deleted += prune_table(&transaction, "tools", "key", &tool_last_seen, stale_before, MOST_VERSIONS)?;
        if deleted > 0 {
            let orphans = "DELETE FROM definitions WHERE NOT EXISTS (SELECT 1 FROM tools WHERE key = definitions.key)";
            transaction.execute(orphans, &[])?;
        }
        transaction.commit()?;
        if deleted > 0 {
            self.noted.0.clear();
        }
        Ok(())
    }
}

/// Adds each version of each tool to `inventory`.
pub(super) fn add_tools(database: &Database, inventory: &mut ToolInventory) -> Result<(), Error> {
    // Findings are given only for a tool's newest version, because those of the others may have been fixed.
    let select = "
        SELECT tenant, name, owner, version, first_offered, last_offered, first_used, last_used, breaks,
            CASE WHEN NOT EXISTS (
                SELECT 1 FROM tools AS new
                WHERE (old.tenant, old.name) = (new.tenant, new.name) AND old.first_offered < new.first_offered
            ) THEN findings END
        FROM tools AS old ORDER BY key";
    database.each(select, &[], |row| {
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
                breaks: format::decode_breaks(&list_column(row, 8)?)?,
            },
            findings: format::decode_findings(&list_column(row, 9)?)?,
        });
        Ok(())
    })
}

/// The tools of the offer with this id, if the ledger still holds it.
pub(super) fn read_offer(database: &Database, id: ShortId) -> Result<Option<Vec<Offered>>, Error> {
    let select = "SELECT tools FROM offers WHERE id = ?1";
    Ok(database.all(select, &values![id.0.cast_signed()], |row| Ok(format::decode_offer(row.blob(0)?)?))?.pop())
}

fn time_column(row: Columns, column: usize) -> Result<Option<Timestamp>, Error> {
    Ok(row.time_or_null(column)?.map(timestamp))
}

/// The text of a column that holds a JSON array. Null reads as an empty array.
fn list_column(row: Columns, column: usize) -> Result<String, Error> {
    Ok(row.get::<Option<String>>(column)?.unwrap_or_else(|| "[]".into()))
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
fn unreviewed_versions(database: &Database) -> Result<Vec<UnreviewedVersion>, Error> {
    let select = "
        SELECT key, definition, (
            SELECT definition FROM tools AS old JOIN definitions USING (key)
            WHERE (old.tenant, old.name) = (new.tenant, new.name) AND old.first_offered < new.first_offered
            ORDER BY old.first_offered DESC LIMIT 1
        )
        FROM tools AS new LEFT JOIN definitions USING (key) WHERE findings IS NULL ORDER BY first_offered LIMIT 64";
    database.all(select, &[], |row| {
        Ok(UnreviewedVersion { key: row.get(0)?, definition: row.get(1)?, previous_definition: row.get(2)? })
    })
}

/// Deletes the rows whose `last_seen`, an SQL expression, is before `stale_before` or not among the `most` latest.
fn prune_table(
    database: &Database,
    table: &str,
    key: &str,
    last_seen: &str,
    stale_before: Time,
    most: u32,
) -> Result<usize, Error> {
    // SQLite takes an offset only after a limit.
    let beyond_most = format!("SELECT {key} FROM {table} ORDER BY {last_seen} DESC LIMIT 1000000000 OFFSET ?2");
    let delete = format!("DELETE FROM {table} WHERE {last_seen} < ?1 OR {key} IN ({beyond_most})");
    database.execute(&delete, &values![stale_before, most])
}

/// The key of one tenant's offer, or of one tenant's version of a tool.
fn catalog_key(tenant: &str, digest: Digest) -> i64 {
    ShortId::of(tenant).and(digest.into()).0.cast_signed()
}

fn owner_of<'a>(name: &str, owners: &'a Owners) -> Option<&'a str> {
    let (_, owner) = owners.iter().find(|(glob, _)| glob.is_match(name))?;
    Some(owner)
}
