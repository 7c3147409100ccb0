//! Says in the log which models have no price, and what to add for each.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::RwLock;

use crate::ledger::row::Row;

/// Clients choose the names, and some upstreams accept any. After this many, the log names no more.
const MAX_LOGGED: usize = 32;

/// The models that the log has named.
#[derive(Default)]
pub struct UnpricedLog(RwLock<HashSet<Arc<str>>>);

impl UnpricedLog {
    pub fn record(&self, row: &Row) {
        let is_due = |logged: &HashSet<Arc<str>>| logged.len() < MAX_LOGGED && !logged.contains(&row.model);
        if !is_unpriced(row) || !is_due(&self.0.read()) {
            return;
        }
        let mut logged = self.0.write();
        if !is_due(&logged) {
            return;
        }
        logged.insert(row.model.clone());
        let (upstream, model) = (&*row.upstream, &*row.model);
        let entry = entry_to_add(model, row.forerunner.as_deref());
        let advice = format!("add a [[model]] with {entry} to the file that the `models` setting names");
        match &row.forerunner {
            Some(known) => {
                tracing::warn!(upstream, model, "this new model is treated like {known}, but is unpriced; {advice}")
            }
            None => tracing::info!(upstream, model, "this model is unpriced; {advice}"),
        }
        if logged.len() == MAX_LOGGED {
            tracing::info!("further unpriced models are shown only on the status page");
        }
    }
}

/// Whether the model ran, and only its price is missing.
pub fn is_unpriced(row: &Row) -> bool {
    row.tokens.is_some() && row.dollars.is_none()
}

/// The keys of the `[[model]]` entry that would price a model, on one line.
pub fn entry_to_add(model: &str, forerunner: Option<&str>) -> String {
    let like = forerunner.map(|known| format!("`like = {known:?}`, ")).unwrap_or_default();
    format!("`names = [{model:?}]`, {like}and its `prices`")
}
