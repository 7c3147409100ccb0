//! Reads and renews the pages that list our items in a long chain of stored responses.
//!
//! `conversation::journal::hidden_items` says what a page is. An ordinary turn reads none.

use std::sync::Arc;
use std::time::Duration;

use super::Proxy;
use super::failure::Failure;
use crate::base::time::Time;
use crate::conversation::context::Purpose;
use crate::conversation::history::History;
use crate::conversation::journal::hidden_items::page_before;
use crate::conversation::journal::keys::KeyMaker;
use crate::conversation::journal::{JournalBatch, JournalEntry, JournalWrite, ServerState};
use crate::store::{Down, Owner};

/// The same state, with the items of every earlier response in its list.
pub async fn with_all_items(proxy: &Proxy, keys: KeyMaker, state: &ServerState) -> Result<Arc<ServerState>, Failure> {
    let pages = read_pages(proxy, keys, state).await.map_err(|_| Failure::store_is_down())?;
    let mut whole = state.clone();
    for page in pages.iter().filter_map(|page| page.entry.server_state.as_ref()) {
        whole.hidden_items.extend(&page.hidden_items);
    }
    Ok(Arc::new(whole))
}

/// Does what a request that continues a chain needs of the chain's pages.
pub async fn continue_chain(proxy: &Proxy, history: &mut History, purpose: Purpose, now: Time) -> Result<(), Failure> {
    let Some(entry) = &history.continued else { return Ok(()) };
    let Some(state) = &entry.server_state else { return Ok(()) };
    if purpose == Purpose::Compact {
        // A compacted history may hold items from anywhere in the chain.
        let server_state = Some(with_all_items(proxy, history.keys, state).await?);
        history.continued = Some(Arc::new(JournalEntry { server_state, ..JournalEntry::clone(entry) }));
    } else if purpose == Purpose::Generate
        && is_renewal_due(proxy, entry.state.footprint.at, now)
        && let Ok(writes) = read_pages(proxy, history.keys, state).await
    {
        proxy.journal.write(JournalBatch { writes, ..JournalBatch::default() }, Vec::new(), Owner::UNKNOWN, now).await;
    }
    Ok(())
}

/// A page must live for as long as its chain does. So time is cut into periods, and a chain's first turn in each period
/// writes its pages again.
fn is_renewal_due(proxy: &Proxy, last_turn: Time, now: Time) -> bool {
    let period = (proxy.settings.load().config.journal.retention / 16).min(LONGEST_PERIOD);
    let number = |time: Time| time.since(Time::default()).as_millis() / period.as_millis().max(1);
    number(last_turn) != number(now)
}

/// The pages before a response's list, newest first, each as the write that would renew it.
async fn read_pages(proxy: &Proxy, keys: KeyMaker, state: &ServerState) -> Result<Vec<JournalWrite>, Down> {
    let mut pages = Vec::new();
    let mut next = page_before(&state.hidden_items, keys);
    while let Some(key) = next {
        let Some(entry) = proxy.journal.entry(key).await? else { break };
        next = entry.server_state.as_ref().and_then(|page| page_before(&page.hidden_items, keys));
        pages.push(JournalWrite { keys: vec![key], entry, is_urgent: false });
    }
    Ok(pages)
}

const LONGEST_PERIOD: Duration = Duration::from_secs(3600);
