//! Most of a request was in the one before it. This recognises those bytes, so that only the new tail is parsed.
//!
//! Keys are fast hashes under a secret seed that differs by tenant. Values hold tool definitions and outlines, and
//! no prompt text.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::base::digest::Digest;
use crate::base::json::{Cursor, Json};
use crate::base::lru::{Lru, lru};
use crate::wire::Api;
use crate::wire::outline::{MAX_PARTS, Outline};
use crate::wire::request::Unreadable;
use crate::wire::tools::{Toolset, groups};

/// How many of the first bytes of an array of tools are used to guess its length.
const OPENING_BYTES: usize = 256;

/// How many lengths are remembered for arrays of tools that open with the same bytes.
const LENGTHS_PER_OPENING: usize = 8;

/// A history is hashed in chunks of this size, so that any whole number of chunks can be looked up.
const CHUNK_BYTES: usize = 8192;

/// Clients move their markers among this many of the last messages.
const UNSTABLE_MESSAGES: usize = 4;

const RECENT_SLOTS: usize = 2048;

/// Only outlines this small are kept in [`RECENT`], which bounds its memory.
const MAX_RECENT_PARTS: usize = 8;

thread_local! {
    /// The outlines of the messages that this thread read last, each in the slot that its hash selects.
    static RECENT: RefCell<Vec<Option<RecentOutline>>> = RefCell::new(vec![None; RECENT_SLOTS]);
}

#[derive(Clone)]
struct RecentOutline {
    key: u128,
    outline: Arc<Outline>,
}

/// The results of parsing recent requests, shared by all workers.
pub struct ParseCache {
    secret: u64,
    /// Toolsets, by the bytes of their arrays.
    toolsets: Lru<u128, Arc<Toolset>>,
    /// The lengths of recent arrays of tools, by their first bytes.
    lengths: Lru<u128, Arc<[usize]>>,
    /// The messages that lie wholly in a history's first chunks, by those chunks.
    histories: Lru<u128, Arc<[OutlinedMessage]>>,
}

/// A message of a history, without its bytes.
#[derive(Clone)]
pub(super) struct OutlinedMessage {
    /// Where it lies, counted from the history's opening bracket.
    pub span: Range<usize>,
    pub outline: Arc<Outline>,
}

impl OutlinedMessage {
    /// What the message counts for against [`MAX_PARTS`].
    fn size(&self) -> usize {
        1 + self.outline.parts.len() + self.outline.declares.len()
    }

    fn has_marker(&self) -> bool {
        self.outline.parts.iter().any(|part| !part.markers.is_empty())
    }
}

impl ParseCache {
    /// `secret` must be random, so that no client can make two different requests hash alike.
    pub fn new(secret: u64) -> Self {
        Self {
            secret,
            toolsets: lru(32 << 20, |set: &Arc<Toolset>| set.list.json.len() * 2 + set.tools.len() * 200),
            lengths: lru(1 << 20, |_| 64),
            histories: lru(24 << 20, |messages: &Arc<[OutlinedMessage]>| total_size(messages) * 112),
        }
    }

    /// A parser for a request whose top-level values may be nested `depth` levels deep.
    pub(super) fn parser(&self, api: Api, tenant: Digest, depth: usize) -> CachingParser<'_> {
        let seed = XxHash3_128::oneshot_with_seed(self.secret, &tenant.tagged([api as u8]).0) as u64;
        CachingParser { cache: self, api, seed: seed ^ depth as u64, depth }
    }
}

/// Reads the two large arrays of a request, and skips what the cache has seen for the same tenant, API and depth.
pub(super) struct CachingParser<'a> {
    cache: &'a ParseCache,
    api: Api,
    seed: u64,
    depth: usize,
}

impl CachingParser<'_> {
    /// Reads the array of tools at the cursor.
    pub fn tools(&self, body: &[u8], cursor: &mut Cursor, max_tools: usize) -> Result<Arc<Toolset>, Unreadable> {
        let rest = &body[cursor.at..];
        // Only parsing can find the array's end, so we try the lengths of earlier arrays that opened in the same way.
        let opening = self.hash(&rest[..rest.len().min(OPENING_BYTES)]);
        let lengths = self.cache.lengths.get(&opening).unwrap_or_default();
        for &length in lengths.iter() {
            if let Some(candidate) = rest.get(..length)
                && candidate.ends_with(b"]")
                && let Some(toolset) = self.cache.toolsets.get(&self.hash(candidate))
            {
                if toolset.tools.len() > max_tools {
                    return Err(Unreadable::TooManyTools);
                }
                cursor.at += length;
                return Ok(toolset);
            }
        }

        let list = cursor.value(self.depth)?;
        let length = list.bytes().len();
        // An element takes at least two bytes, so a short array need not be counted.
        if length / 2 > max_tools && groups::count(self.api, list, max_tools + 1) > max_tools {
            return Err(Unreadable::TooManyTools);
        }
        if length >= OPENING_BYTES && !lengths.contains(&length) {
            let earlier = lengths.iter().copied().take(LENGTHS_PER_OPENING - 1);
            self.cache.lengths.insert(opening, std::iter::once(length).chain(earlier).collect());
        }
        Ok(self.cache.toolsets.get_with(self.hash(list.bytes()), || Arc::new(Toolset::read(self.api, list))))
    }

    /// Reads the array of messages at the cursor.
    pub fn history(&self, body: &[u8], cursor: &mut Cursor) -> Result<Vec<OutlinedMessage>, Unreadable> {
        let start = cursor.at;
        let rest = &body[start..];
        let keys = self.prefix_keys(rest);
        let known = keys.iter().rev().find_map(|key| self.cache.histories.get(key)).unwrap_or_default();

        let mut messages = known.to_vec();
        let mut size = total_size(&messages);
        let mut more = match messages.last() {
            None => cursor.enter(b'[', b']')?,
            Some(last) => {
                cursor.at += last.span.end;
                cursor.next(b']')?
            }
        };
        while more {
            let json = cursor.value(self.depth.saturating_sub(1))?;
            if !json.is_object() {
                return Err(Unreadable::Malformed);
            }
            let message = OutlinedMessage { span: json.span_in(rest), outline: self.outline(json) };
            size += message.size();
            if size >= MAX_PARTS {
                return Err(Unreadable::TooManyMessages);
            }
            messages.push(message);
            more = cursor.next(b']')?;
        }

        let chunks = stable_length(&messages, cursor.at - start) / CHUNK_BYTES;
        let within_chunks = messages.partition_point(|message| message.span.end <= chunks * CHUNK_BYTES);
        if within_chunks > known.len() {
            self.cache.histories.insert(keys[chunks - 1], messages[..within_chunks].into());
        }
        Ok(messages)
    }

    /// One key for each whole chunk of `bytes`, which covers that chunk and all before it.
    fn prefix_keys(&self, bytes: &[u8]) -> Vec<u128> {
        let mut keys = Vec::with_capacity(bytes.len() / CHUNK_BYTES);
        let mut key = 0;
        for chunk in bytes.chunks_exact(CHUNK_BYTES) {
            key = self.hash([key, self.hash(chunk)].map(u128::to_le_bytes).as_flattened());
            keys.push(key);
        }
        keys
    }

    /// Outlines a message past the last remembered chunk. Most of those were in the previous request too, and this
    /// thread has often served that request.
    fn outline(&self, message: Json) -> Arc<Outline> {
        let key = self.hash(message.bytes());
        RECENT.with_borrow_mut(|slots| {
            let slot = &mut slots[key as usize % RECENT_SLOTS];
            if let Some(recent) = slot
                && recent.key == key
            {
                return recent.outline.clone();
            }
            let outline = Arc::new(self.api.dialect().outline(message));
            let is_small = outline.parts.len() + outline.declares.len() <= MAX_RECENT_PARTS;
            *slot = is_small.then(|| RecentOutline { key, outline: outline.clone() });
            outline
        })
    }

    fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(self.seed, bytes)
    }
}

/// How many of a history's `length` bytes the next request is likely to repeat. The closing bracket will move, and so
/// will a marker near the end.
fn stable_length(messages: &[OutlinedMessage], length: usize) -> usize {
    let tail = &messages[messages.len().saturating_sub(UNSTABLE_MESSAGES)..];
    match tail.iter().find(|message| message.has_marker()) {
        Some(marked) => marked.span.start,
        None => length - 1,
    }
}

fn total_size(messages: &[OutlinedMessage]) -> usize {
    messages.iter().map(OutlinedMessage::size).sum()
}
