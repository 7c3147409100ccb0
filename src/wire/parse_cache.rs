//! Most of a request was in the one before it. This recognises those bytes, so that only the new tail is parsed.
//!
//! Keys are fast hashes under a secret seed that differs by tenant. Values hold tool definitions and outlines, and
//! no prompt text.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::base::digest::Digest;
use crate::base::json::{Cursor, Error, Json};
use crate::base::lru::{Lru, lru};
use crate::wire::Api;
use crate::wire::outline::{MOST_PARTS, Outline};
use crate::wire::tools::Toolset;

pub struct ParseCache {
    secret: u64,
    toolsets: Lru<u128, Arc<Toolset>>,
    /// The lengths of recent arrays of tools, by their first bytes.
    lengths: Lru<u128, Arc<[usize]>>,
    /// The messages that lie wholly in a history's first chunks, by those chunks.
    histories: Lru<u128, Arc<[Outlined]>>,
}

/// A message's span in its history, and its outline.
pub(super) type Outlined = (Range<usize>, Arc<Outline>);

impl ParseCache {
    pub fn new(secret: u64) -> Self {
        Self {
            secret,
            toolsets: lru(32 << 20, |set: &Arc<Toolset>| set.list.json.len() * 2 + set.tools.len() * 200),
            lengths: lru(1 << 20, |_| 64),
            histories: lru(24 << 20, |messages: &Arc<[Outlined]>| count_parts(messages) * 96),
        }
    }

    pub(super) fn reader(&self, api: Api, tenant: Digest, depth: usize) -> Reader<'_> {
        let seed = XxHash3_128::oneshot_with_seed(self.secret, &tenant.tagged([api as u8]).0) as u64;
        Reader { parse_cache: self, api, seed: seed ^ depth as u64, depth }
    }
}

pub(super) struct Reader<'a> {
    parse_cache: &'a ParseCache,
    api: Api,
    seed: u64,
    depth: usize,
}

impl Reader<'_> {
    /// Reads the array of tools at the cursor. `None` if it has more than `most`.
    pub fn tools(&self, body: &[u8], cursor: &mut Cursor, most: usize) -> Result<Option<Arc<Toolset>>, Error> {
        let rest = &body[cursor.at..];
        let opening = self.hash(&rest[..rest.len().min(OPENING)]);
        let lengths = self.parse_cache.lengths.get(&opening).unwrap_or_default();
        for candidate in lengths.iter().filter_map(|length| rest.get(..*length)).filter(|list| list.ends_with(b"]")) {
            if let Some(toolset) = self.parse_cache.toolsets.get(&self.hash(candidate)) {
                cursor.at += candidate.len();
                return Ok(Some(toolset).filter(|toolset| toolset.tools.len() <= most));
            }
        }
        let list = cursor.value(self.depth)?;
        let length = list.bytes().len();
        if length / 2 > most && list.elements().nth(most).is_some() {
            return Ok(None);
        }
        if length >= OPENING && !lengths.contains(&length) {
            self.parse_cache.lengths.insert(opening, [length].iter().chain(lengths.iter().take(7)).copied().collect());
        }
        Ok(Some(
            self.parse_cache.toolsets.get_with(self.hash(list.bytes()), || Arc::new(Toolset::read(self.api, list))),
        ))
    }

    /// Reads the array of messages at the cursor. Spans are relative to its start. `None` if it has too many.
    pub fn history(&self, body: &[u8], cursor: &mut Cursor) -> Result<Option<Vec<Outlined>>, Error> {
        let (start, rest) = (cursor.at, &body[cursor.at..]);
        let mut key = 0;
        let keys = rest.chunks_exact(CHUNK).map(|chunk| {
            key = self.hash([key, self.hash(chunk)].map(u128::to_le_bytes).as_flattened());
            key
        });
        let keys: Vec<u128> = keys.collect();
        let known = keys.iter().rev().find_map(|key| self.parse_cache.histories.get(key)).unwrap_or_default();
        let mut messages = known.to_vec();
        let mut more = match messages.last() {
            None => cursor.enter(b'[', b']')?,
            Some((last, _)) => {
                cursor.at += last.end;
                cursor.next(b']')?
            }
        };
        let mut parts = count_parts(&messages);
        while more {
            let message = cursor.value(self.depth.saturating_sub(1))?;
            if !message.is_object() {
                return Err(Error::Malformed);
            }
            messages.push((message.span_in(rest), self.outline(message)));
            parts += count_parts(&messages[messages.len() - 1..]);
            if parts >= MOST_PARTS {
                return Ok(None);
            }
            more = cursor.next(b']')?;
        }
        self.remember(&keys, &messages, known.len(), cursor.at - start);
        Ok(Some(messages))
    }

    /// The messages past the last remembered chunk were mostly in the request before, which this thread often served.
    fn outline(&self, message: Json) -> Arc<Outline> {
        let key = self.hash(message.bytes());
        RECENT.with_borrow_mut(|recent| match &mut recent[key as usize % RECENT_SLOTS] {
            Some((known, outline)) if *known == key => outline.clone(),
            slot => {
                let outline = Arc::new(self.api.dialect().outline(message));
                *slot = (outline.parts.len() + outline.declares.len() <= 8).then(|| (key, outline.clone()));
                outline
            }
        })
    }

    /// Remembers up to the first of the last few messages that has a marker, since clients move those.
    fn remember(&self, keys: &[u128], messages: &[Outlined], known: usize, length: usize) {
        let marked = |(_, outline): &&Outlined| outline.parts.iter().any(|part| !part.markers.is_empty());
        let stable =
            messages[messages.len().saturating_sub(4)..].iter().find(marked).map_or(length - 1, |(span, _)| span.start);
        let chunks = stable / CHUNK;
        let count = messages.partition_point(|(span, _)| span.end <= chunks * CHUNK);
        if count > known {
            self.parse_cache.histories.insert(keys[chunks - 1], messages[..count].into());
        }
    }

    fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(self.seed, bytes)
    }
}

fn count_parts(messages: &[Outlined]) -> usize {
    messages.iter().map(|(_, outline)| 1 + outline.parts.len() + outline.declares.len()).sum()
}

/// The history of a request that sent it as one string.
pub(super) fn lone_message(text: Json) -> bytes::Bytes {
    crate::base::splice::concat([br#"{"role":"user","content":"#, text.bytes(), b"}"])
}

type Recent = (u128, Arc<Outline>);

thread_local! {
    static RECENT: RefCell<Vec<Option<Recent>>> = RefCell::new(vec![None; RECENT_SLOTS]);
}

const RECENT_SLOTS: usize = 2048;
const OPENING: usize = 256;
const CHUNK: usize = 8192;
