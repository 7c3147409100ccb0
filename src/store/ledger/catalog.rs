//! The catalog of live tools: each tenant's versions of each tool, and when they were offered and used.

use std::panic::catch_unwind;

use foldhash::HashMap;
use globset::GlobMatcher;
use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;

use super::{Error, Ledger, millis};
use crate::base::digest::Digest;
use crate::base::label;
use crate::base::time::Time;
use crate::catalog::lint::credentials::redact_definition;
use crate::ledger::report::catalog::{Review, ToolInventory, Version};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::{DAY, minute_of, start_of, timestamp};
use crate::ledger::row::{Offer, Row};

/// The first glob that matches a tool's name gives its owner.
pub type Owners = [(GlobMatcher, String)];

/// A stored offer's tools: name, tokens, and whether it was resident.
pub(super) type StoredOffer<'a> = Vec<(&'a str, u32, bool)>;

impl Ledger {
    /// Notes the tools that the rows offered and called.
    pub fn catalog(&mut self, rows: &[Row], owners: &Owners) -> Result<(), Error> {
        // Taken, so that a failure forgets what it did not write.
        let mut noted = std::mem::take(&mut self.noted);
        if noted.len() > MOST_NOTED {
            noted.clear();
        }
        let transaction = self.begin()?;
        let mut uses = HashMap::<i64, (Time, Time)>::default();
        for row in rows {
            // A day is fine enough for retention, and spares a write for each tool of each conversation.
            let day = minute_of(row.at) / DAY;
            let mut is_due = |digest| noted.insert(key(&row.tenant, digest), day).is_none_or(|last| last < day);
            if let Some(offer) = row.offer.as_ref().filter(|offer| is_due(offer.id)) {
                store_offer(&transaction, offer, row.at)?;
                for tool in offer.tools.iter().filter(|tool| is_due(tool.identity)) {
                    let (key, name) = (key(&row.tenant, tool.identity), label(&tool.name));
                    let (version, owner) = (tool.identity.short(), owner_of(name, owners));
                    let values = params![key, &*row.tenant, name, version, owner, millis(row.at)];
                    transaction.prepare_cached(NOTE_TOOL)?.execute(values)?;
                    if tool.definition.len() <= LARGEST_DEFINITION
                        && let Ok(definition) = redact_definition(&tool.definition)
                    {
                        transaction.prepare_cached(NOTE_DEFINITION)?.execute(params![key, definition])?;
                    }
                }
            }
            for identity in row.calls.iter().filter_map(|call| call.identity) {
                let (first, last) = uses.entry(key(&row.tenant, identity)).or_insert((row.at, row.at));
                (*first, *last) = (row.at.min(*first), row.at.max(*last));
            }
        }
        for (key, (first, last)) in uses {
            transaction.prepare_cached(NOTE_USE)?.execute([key, millis(first), millis(last)])?;
        }
        transaction.commit()?;
        self.noted = noted;
        Ok(())
    }

    /// Lints some of the versions that are new, and compares each with the one before it. Returns how many.
    pub fn review(&mut self) -> Result<usize, Error> {
        type Unreviewed = (i64, Option<Vec<u8>>, Option<Vec<u8>>);
        let versions: Vec<Unreviewed> = (self.connection.prepare_cached(UNREVIEWED)?)
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        if versions.is_empty() {
            return Ok(0);
        }
        // Clients write these definitions. One that made the linter panic would stop the ledger at every start.
        let review = |new: &[u8], old: Option<&[u8]>| catch_unwind(|| Review::of(new, old)).ok();
        let reviews: Vec<_> = (versions.iter())
            .map(|(key, new, old)| (key, new.as_ref().and_then(|new| review(new, old.as_deref())).unwrap_or_default()))
            .collect();
        let transaction = self.begin()?;
        for (key, review) in reviews {
            let values = params![serde_json::to_string(&review.findings)?, serde_json::to_string(&review.breaks)?, key];
            transaction.prepare_cached("UPDATE tools SET findings = ?, breaks = ? WHERE key = ?")?.execute(values)?;
        }
        transaction.commit()?;
        Ok(versions.len())
    }

    pub fn read_catalog(&self) -> Result<ToolInventory, Error> {
        let mut catalog = ToolInventory::default();
        read(&self.connection, &mut catalog)?;
        Ok(catalog)
    }

    pub fn assign_owners(&mut self, owners: &Owners) -> Result<(), Error> {
        let transaction = self.begin()?;
        let tools: Vec<(i64, String, Option<String>)> = (transaction.prepare("SELECT key, name, owner FROM tools")?)
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (key, name, old) in tools {
            let owner = owner_of(&name, owners);
            if owner != old.as_deref() {
                transaction.prepare_cached("UPDATE tools SET owner = ? WHERE key = ?")?.execute(params![owner, key])?;
            }
        }
        Ok(transaction.commit()?)
    }

    /// Forgets what was last noted a day before `cutoff`, and the stalest of what is beyond the bounds.
    pub fn prune_catalog(&mut self, cutoff: Time) -> Result<(), Error> {
        let transaction = self.begin()?;
        let mut deleted = 0;
        for (table, seen, most) in [("offers", "last_offered", MOST_OFFERS), ("tools", LAST_SEEN, MOST_VERSIONS)] {
            let beyond = format!("SELECT rowid FROM {table} ORDER BY {seen} DESC LIMIT -1 OFFSET {most}");
            let delete = format!("DELETE FROM {table} WHERE {seen} < ? OR rowid IN ({beyond})");
            deleted += transaction.execute(&delete, [millis(cutoff) - millis(start_of(DAY))])?;
        }
        if deleted > 0 {
            transaction.execute("DELETE FROM definitions WHERE key NOT IN (SELECT key FROM tools)", [])?;
        }
        transaction.commit()?;
        if deleted > 0 {
            self.noted.clear();
        }
        Ok(())
    }
}

/// Adds each version of each tool to `catalog`.
pub(super) fn read(connection: &Connection, catalog: &mut ToolInventory) -> Result<(), Error> {
    let mut select = connection.prepare(VERSIONS)?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let time = |column| row.get::<_, Option<i64>>(column).map(|at| at.map(|at| timestamp(Time(at as u64))));
        let version = Version {
            version: row.get(3)?,
            first_offered: time(4)?.unwrap_or_default(),
            last_offered: time(5)?.unwrap_or_default(),
            first_used: time(6)?,
            last_used: time(7)?,
            breaks: json_list(row, 8)?,
        };
        catalog.add(row.get(0)?, row.get(1)?, row.get(2)?, version, json_list(row, 9)?);
    }
    Ok(())
}

fn json_list<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> Result<Vec<T>, Error> {
    let text = row.get_ref(column)?.as_str_or_null().map_err(rusqlite::Error::from)?;
    Ok(text.map(serde_json::from_str).transpose()?.unwrap_or_default())
}

fn store_offer(connection: &Connection, offer: &Offer, at: Time) -> Result<(), Error> {
    let tools: StoredOffer = offer.tools.iter().map(|tool| (label(&tool.name), tool.tokens, tool.resident)).collect();
    let values = params![ShortId::from(offer.id).0.cast_signed(), millis(at), postcard::to_stdvec(&tools)?];
    connection.prepare_cached("REPLACE INTO offers VALUES (?, ?, ?)")?.execute(values)?;
    Ok(())
}

fn key(tenant: &str, digest: Digest) -> i64 {
    ShortId::of(tenant).and(digest.into()).0.cast_signed()
}

fn owner_of<'a>(name: &str, owners: &'a Owners) -> Option<&'a str> {
    owners.iter().find(|(glob, _)| glob.is_match(name)).map(|(_, owner)| owner.as_str())
}

const NOTE_TOOL: &str = "
    INSERT INTO tools (key, tenant, name, version, owner, first_offered, last_offered) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)
    ON CONFLICT DO UPDATE SET last_offered = max(last_offered, ?6)";
const NOTE_DEFINITION: &str = "INSERT OR IGNORE INTO definitions VALUES (?, ?)";
const NOTE_USE: &str = "
    UPDATE tools SET first_used = min(coalesce(first_used, ?2), ?2), last_used = max(coalesce(last_used, ?3), ?3)
    WHERE key = ?1";
const UNREVIEWED: &str = "
    SELECT key, definition, (
        SELECT definition FROM tools AS old JOIN definitions USING (key)
        WHERE (old.tenant, old.name) = (new.tenant, new.name) AND old.first_offered < new.first_offered
        ORDER BY old.first_offered DESC LIMIT 1
    )
    FROM tools AS new LEFT JOIN definitions USING (key) WHERE findings IS NULL ORDER BY first_offered LIMIT 64";
/// Findings are given only for a tool's newest version, as the others' may have been fixed.
const VERSIONS: &str = "
    SELECT tenant, name, owner, version, first_offered, last_offered, first_used, last_used, breaks, iif(EXISTS (
        SELECT 1 FROM tools AS new
        WHERE (old.tenant, old.name) = (new.tenant, new.name) AND old.first_offered < new.first_offered
    ), NULL, findings)
    FROM tools AS old";
const LAST_SEEN: &str = "max(last_offered, coalesce(last_used, 0))";

const MOST_NOTED: usize = 50_000;
const MOST_OFFERS: usize = 2000;
const MOST_VERSIONS: usize = 50_000;
/// A larger tool is listed, but neither linted nor compared.
const LARGEST_DEFINITION: usize = 64 << 10;
