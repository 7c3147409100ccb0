//! Keeps the list of what is ours in a chain of stored responses short, however long the chain grows.
//!
//! Each response's entry lists the fingerprints of our items in the provider's copy of the conversation. Once that list
//! is full it becomes a page, which is an entry of its own, and the next response's list begins with the page's id. So
//! a list's first digest leads to the page before it, and the pages together hold every fingerprint. The first digest
//! of the oldest page is a fingerprint, and leads nowhere. Format 1 has one list of any length, which is such a page.

use foldhash::HashSet;

use super::keys::{JournalKey, KeyMaker};
use crate::base::digest::Digest;
use crate::wire::outline::IssuedId;

/// The list for a response's entry.
#[derive(Default)]
pub struct HiddenItems {
    /// It always has the response's own items, so a fetch of the response's output needs no page.
    pub list: Vec<Digest>,
    /// The earlier list, if that has become the page to which `list` leads.
    pub page: Option<Vec<Digest>>,
}

impl HiddenItems {
    /// Adds a request's `own` items to the list of the response that it continued.
    pub fn after(conversation: Digest, earlier: &[Digest], own: Vec<Digest>) -> Self {
        let mut items = if earlier.len() < PAGE_LENGTH {
            Self { list: earlier.to_vec(), page: None }
        } else {
            // The id follows from the content, so the forks of a chain share a page and never overwrite another.
            let id = conversation.then(Digest::of_all(earlier.iter().map(|item| item.0)));
            Self { list: vec![id], page: Some(earlier.to_vec()) }
        };
        let mut seen: HashSet<Digest> = items.list.iter().copied().collect();
        items.list.extend(own.into_iter().filter(|item| seen.insert(*item)));
        items
    }
}

/// The key of the page before this list, if it has one.
pub fn page_before(list: &[Digest], keys: KeyMaker) -> Option<JournalKey> {
    let digest = list.first()?.tagged("hidden items");
    Some(keys.without_history(IssuedId { digest, long: true }))
}

/// A longer page would make each entry larger, and a shorter one would make more reads for a list of input items.
const PAGE_LENGTH: usize = 32;
