//! Writes the catalog's entries, which come from rows or from another ledger. Writing one again changes nothing.

use foldhash::HashMap;

use super::{Owners, catalog_key, owner_of};
use crate::base::label;
use crate::base::time::Time;
use crate::catalog::lint::credentials::redact_definition;
use crate::ledger::row::{OfferedTool, Row};
use crate::store::ledger::Error;
use crate::store::ledger::database::{Database, SqlNames, values};

/// A tool whose definition has more bytes than this is listed, but neither linted nor compared.
const LARGEST_DEFINITION: usize = 64 << 10;
/// How many entries are copied in one transaction.
const COPIED_AT_ONCE: u32 = 200;

/// A row of the `offers` table.
pub struct StoredOffer {
    pub id: i64,
    pub last_offered: Time,
    pub tools: Vec<u8>,
}

/// A version of a tool, and when it was offered.
pub struct StoredTool {
    key: i64,
    tenant: String,
    name: String,
    version: String,
    owner: Option<String>,
    offered: TimeSpan,
    definition: Option<Vec<u8>>,
}

/// The first and the last time at which something happened.
pub struct TimeSpan {
    first: Time,
    last: Time,
}

/// When each version was called, by its key.
type Uses = HashMap<i64, TimeSpan>;

impl StoredTool {
    pub fn offered(row: &Row, tool: &OfferedTool, owners: &Owners) -> Self {
        let name = label(&tool.name);
        let mut definition = None;
        if tool.definition.len() <= LARGEST_DEFINITION {
            definition = redact_definition(&tool.definition).ok();
        }
        Self {
            key: catalog_key(&row.tenant, tool.identity),
            tenant: row.tenant.to_string(),
            name: name.to_owned(),
            version: tool.identity.short(),
            owner: owner_of(name, owners).map(str::to_owned),
            offered: TimeSpan { first: row.at, last: row.at },
            definition,
        }
    }
}

/// The versions that the rows called, so that each needs only one write.
pub fn uses_in(rows: &[Row]) -> Uses {
    let mut uses = Uses::default();
    for row in rows {
        for identity in row.calls.iter().filter_map(|call| call.identity) {
            let key = catalog_key(&row.tenant, identity);
            let times = uses.entry(key).or_insert(TimeSpan { first: row.at, last: row.at });
            times.first = times.first.min(row.at);
            times.last = times.last.max(row.at);
        }
    }
    uses
}

pub fn store_offers(transaction: &Database, offers: &[StoredOffer]) -> Result<(), Error> {
    let upsert = "INSERT INTO offers VALUES (?1, ?2, ?3)
                  ON CONFLICT (id) DO UPDATE SET last_offered = ?2, tools = ?3 WHERE offers.last_offered <= ?2";
    let rows: Vec<_> = offers.iter().map(|offer| values![offer.id, offer.last_offered, &offer.tools]).collect();
    transaction.execute_each(upsert, &rows)?;
    Ok(())
}

/// Adds the versions that are new, and widens the time in which the others were offered.
pub fn store_tools(transaction: &Database, tools: &[StoredTool]) -> Result<(), Error> {
    let SqlNames { greatest, least, .. } = transaction.names();
    let upsert = format!(
        "INSERT INTO tools (key, tenant, name, version, owner, first_offered, last_offered)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT (key) DO UPDATE
         SET first_offered = {least}(tools.first_offered, ?6), last_offered = {greatest}(tools.last_offered, ?7)"
    );
    let mut rows = Vec::with_capacity(tools.len());
    let mut definitions = Vec::new();
    for StoredTool { key, tenant, name, version, owner, offered, definition } in tools {
        rows.push(values![*key, tenant, name, version, owner.as_deref(), offered.first, offered.last]);
        if let Some(definition) = definition {
            definitions.push(values![*key, definition]);
        }
    }
    transaction.execute_each(&upsert, &rows)?;
    transaction.insert("definitions", &definitions)?;
    Ok(())
}

pub fn store_uses(transaction: &Database, uses: &Uses) -> Result<(), Error> {
    let SqlNames { greatest, least, .. } = transaction.names();
    let update = format!(
        "UPDATE tools
         SET first_used = {least}(coalesce(first_used, ?2), ?2), last_used = {greatest}(coalesce(last_used, ?3), ?3)
         WHERE key = ?1"
    );
    let rows: Vec<_> = uses.iter().map(|(key, times)| values![*key, times.first, times.last]).collect();
    transaction.execute_each(&update, &rows)?;
    Ok(())
}

/// Merges one ledger's catalog into another's. The target reviews the new versions itself, since it may know others that
/// came between them.
pub fn copy(source: &Database, target: &Database) -> Result<(), Error> {
    let mut after = i64::MIN;
    while let Some(last) = copy_offers(source, target, after)? {
        after = last;
    }
    after = i64::MIN;
    while let Some(last) = copy_tools(source, target, after)? {
        after = last;
    }
    Ok(())
}

/// Copies the next few offers, and returns the id of the last.
fn copy_offers(source: &Database, target: &Database, after: i64) -> Result<Option<i64>, Error> {
    let select = "SELECT id, last_offered, tools FROM offers WHERE id > ?1 ORDER BY id LIMIT ?2";
    let offers = source.all(select, &values![after, COPIED_AT_ONCE], |row| {
        Ok(StoredOffer { id: row.get(0)?, last_offered: row.time(1)?, tools: row.get(2)? })
    })?;
    let transaction = target.begin()?;
    store_offers(&transaction, &offers)?;
    transaction.commit()?;
    Ok(offers.last().map(|offer| offer.id))
}

/// Copies the next few versions, and returns the key of the last.
fn copy_tools(source: &Database, target: &Database, after: i64) -> Result<Option<i64>, Error> {
    let select = "
        SELECT key, tenant, name, version, owner, first_offered, last_offered, definition, first_used, last_used
        FROM tools LEFT JOIN definitions USING (key) WHERE key > ?1 ORDER BY key LIMIT ?2";
    let mut uses = Uses::default();
    let tools = source.all(select, &values![after, COPIED_AT_ONCE], |row| {
        if let (Some(first), Some(last)) = (row.time_or_null(8)?, row.time_or_null(9)?) {
            uses.insert(row.get(0)?, TimeSpan { first, last });
        }
        Ok(StoredTool {
            key: row.get(0)?,
            tenant: row.get(1)?,
            name: row.get(2)?,
            version: row.get(3)?,
            owner: row.get(4)?,
            offered: TimeSpan { first: row.time(5)?, last: row.time(6)? },
            definition: row.get(7)?,
        })
    })?;
    let transaction = target.begin()?;
    store_tools(&transaction, &tools)?;
    store_uses(&transaction, &uses)?;
    transaction.commit()?;
    Ok(tools.last().map(|tool| tool.key))
}
