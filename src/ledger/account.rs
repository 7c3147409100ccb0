//! One request's account: what the cache should do, what it did, and what going direct would have cost.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bill::Charge;
use super::cache::{CacheModel, Forecast, Stored};
use super::miss::Sketch;
use super::model::Style;
use super::row::{Miss, Reason};
use super::scale::Scale;
use super::shape::Shape;
use super::tokens::{Kind, Lifetime, Tokens};
use crate::digest::Digest;
use crate::time::Time;
use crate::wire::memo::{Lru, lru};

/// What the ledger remembers between requests.
pub struct Books {
    pub cache: CacheModel,
    /// The last request of each conversation, and the last first request of each agent and each set of tools.
    sketches: Lru<Digest, Arc<Sketch>>,
}

impl Visit {
    pub fn has_paused_by(&self, now: Time, short: Lifetime) -> bool {
        self.has_paused || now.since(self.at) >= short.duration()
    }

    /// How many of a prompt's segments are this visit's prompt, if it begins with that.
    pub fn extent_in(&self, shape: &Shape) -> Option<usize> {
        let (last, key) = self.end?;
        ((last as usize) < shape.len() && shape.key(last as usize) == key).then_some(last as usize + 1)
    }
}

impl Outlook {
    pub fn new(shape: Shape, books: &Books, scale: &Scale, now: Time) -> Self {
        Self { forecast: books.cache.forecast(&shape, scale, now), shape }
    }
}

impl Default for Books {
    fn default() -> Self {
        Self { cache: CacheModel::default(), sketches: lru(16 << 20, |sketch: &Arc<Sketch>| sketch.size()) }
    }
}

/// A prompt, and what the cache should do with it.
#[derive(Clone)]
pub struct Outlook {
    pub shape: Shape,
    pub forecast: Forecast,
}

/// What a conversation's last request left behind. The journal keeps it, so that any replica can carry on the account.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Visit {
    pub at: Time,
    /// The prompt's last segment that could be cached, and its key.
    pub end: Option<(u32, Digest)>,
    pub tokens: u32,
    /// The lifetime of the breakpoint at the tail, if there was one.
    pub lifetime: Option<Lifetime>,
    /// Whether any pause before it outlasted the short lifetime.
    has_paused: bool,
    pub stores: Vec<Stored>,
    /// How many more tokens the prompt would have had directly.
    pub surplus: i32,
}

pub struct Account {
    pub at: Time,
    pub scale: Scale,
    pub sent: Outlook,
    /// The client's own request. `None` where we have changed nothing in the conversation.
    pub direct: Option<Outlook>,
    /// What `optimize` would have sent, for a conversation that we only observe.
    pub shadow: Option<Outlook>,
    pub previous: Option<Visit>,
    /// Whether the server holds the history, so that the shapes show only its tail.
    pub partial: bool,
    /// Whether, of a history that the server holds, the client would have had nothing cached.
    pub direct_is_uncached: bool,
    /// Whether another request was still writing our prefix when this one was sent.
    pub raced: bool,
    /// What the latest hidden call stores.
    pub hidden: Vec<Stored>,
    sketch: Arc<Sketch>,
    sketch_keys: Vec<Digest>,
}

impl Account {
    /// `keys` name the sketches to compare with, best first. The flag says that this request continues that one.
    pub fn new(
        books: &Books,
        at: Time,
        scale: Scale,
        sent: Outlook,
        mut sketch: Sketch,
        keys: &[(Digest, bool)],
    ) -> Self {
        if let Some((before, continues)) =
            keys.iter().find_map(|(key, continues)| Some((books.sketches.get(key)?, *continues)))
        {
            sketch.compare(&before, continues);
        }
        let sketch_keys = keys.iter().map(|(key, _)| *key).collect();
        Self {
            at,
            scale,
            sent,
            direct: None,
            shadow: None,
            previous: None,
            partial: false,
            direct_is_uncached: false,
            raced: false,
            hidden: Vec::new(),
            sketch: sketch.into(),
            sketch_keys,
        }
    }

    /// The upstream has begun its reply, so what the request wrote can be read.
    pub fn accepted(&self, books: &Books) {
        books.cache.store(&self.stores(usize::MAX), self.at);
        self.sketch_keys.iter().for_each(|key| books.sketches.insert(*key, self.sketch.clone()));
    }

    pub fn visit(&self) -> Visit {
        let Outlook { shape, .. } = self.shadow.as_ref().unwrap_or(&self.sent);
        let (total, held) = (self.scale.total(shape), self.previous.as_ref().filter(|_| self.partial));
        let direct = self.direct.as_ref().map_or(total, |direct| self.scale.total(&direct.shape));
        Visit {
            at: self.at,
            end: shape.last_markable().or(shape.len().checked_sub(1)).map(|last| (last as u32, shape.key(last))),
            tokens: held.map_or(total, |held| u64::from(held.tokens) + total - self.scale.first(shape, shape.head))
                as u32,
            lifetime: tail_lifetime(shape),
            has_paused: self.previous.as_ref().is_some_and(|visit| visit.has_paused_by(self.at, shape.caching.short)),
            stores: self.stores(3),
            surplus: held
                .filter(|_| shape.tools.ends.is_empty())
                .map_or((direct as i64 - total as i64) as i32, |held| held.surplus),
        }
    }

    /// Why the cache will miss, if it will.
    pub fn predicted(&self) -> Option<Reason> {
        let read = self
            .previous
            .as_ref()
            .filter(|visit| self.partial && !self.has_expired(visit))
            .map(|visit| visit.tokens.into());
        let read = read.unwrap_or_else(|| self.scale.first(&self.sent.shape, self.sent.forecast.read));
        self.diagnose(read, self.scale.total(&self.sent.shape), &self.scale).map(|miss| miss.reason)
    }

    /// Why it did, and what that cost.
    pub fn miss(&self, first: &Charge) -> Option<Miss> {
        let used = first.usage.tokens;
        let mut miss = self
            .diagnose(used[Kind::Read], used.prompt(), &self.fitted(first))
            .filter(|_| first.usage.cache_reported)?;
        // The lost tokens come first in the prompt, and so do the longest writes.
        let (mut cured, mut left) = (used, miss.tokens);
        for kind in Lifetime::ALL.into_iter().rev().map(Kind::Write).chain([Kind::Input]) {
            let moved = left.min(cured[kind]);
            (cured[kind], cured[Kind::Read], left) = (cured[kind] - moved, cured[Kind::Read] + moved, left - moved);
        }
        miss.dollars = first.price(&used).zip(first.price(&cured)).map(|(paid, cured)| paid - cured);
        Some(miss)
    }

    /// The price of the same request sent direct. Our hidden calls' output is left out, to our own disadvantage.
    pub fn direct_dollars(&self, first: &Charge, last: &Charge) -> Option<f64> {
        let mut prompt = first.usage.tokens;
        prompt[Kind::Output] = 0;
        let difference = match (&self.direct, &self.previous) {
            (None, _) => 0.0,
            (Some(_), Some(visit)) if self.partial => {
                let head =
                    [Kind::Read, Kind::Write(self.sent.shape.caching.short)].into_iter().find(|kind| prompt[*kind] > 0);
                let (mut direct, mut head) = (prompt, head.unwrap_or(Kind::Input));
                if self.direct_is_uncached {
                    (direct, head) = (Tokens::default(), Kind::Input);
                    direct[Kind::Input] = prompt.prompt();
                }
                direct[head] = direct[head].saturating_add_signed(visit.surplus.into());
                first.price(&direct)? - first.price(&prompt)?
            }
            (Some(direct), _) => self.difference(direct, first)?,
        };
        let output = |charge: &Charge| {
            let mut without = charge.usage.tokens;
            without[Kind::Output] = 0;
            Some(charge.price(&charge.usage.tokens)? - charge.price(&without)?)
        };
        Some((first.dollars? + difference - output(first)? + output(last)?).max(0.0))
    }

    /// The price that `optimize` would have paid for the first call of this request.
    pub fn shadow_dollars(&self, first: &Charge) -> Option<f64> {
        let difference = if self.partial { 0.0 } else { self.difference(self.shadow.as_ref()?, first)? };
        Some((first.dollars? + difference).max(0.0))
    }

    /// The segments that this request will write and another could read, as keys, shortest first.
    pub fn cold_prefixes(&self) -> Vec<Digest> {
        let Outlook { shape, forecast } = &self.sent;
        let read = self.scale.first(shape, forecast.read);
        let worth_it = |end: &usize| self.scale.first(shape, *end) >= read + WORTH_WAITING_FOR;
        forecast.writes.iter().map(|(end, _)| *end).filter(worth_it).map(|end| shape.key(end - 1)).collect()
    }

    pub fn fitted(&self, first: &Charge) -> Scale {
        let whole = !self.partial && is_plain(first);
        if whole { self.scale.fitted(&self.sent.shape, first.usage.tokens.prompt()) } else { self.scale }
    }

    /// How much more another prompt would have cost than the one that was sent.
    fn difference(&self, other: &Outlook, first: &Charge) -> Option<f64> {
        let (scale, mut reported) = (self.fitted(first), first.usage.tokens);
        reported[Kind::Output] = 0;
        let modelled = |outlook: &Outlook, forecast: &Forecast| {
            let mut tokens = forecast.tokens(&outlook.shape, &scale);
            if !first.usage.cache_reported {
                tokens = Tokens::default();
                tokens[Kind::Input] = scale.total(&outlook.shape);
            }
            tokens
        };
        let expected = modelled(&self.sent, &self.sent.forecast);
        let surprise = reported[Kind::Read] as i64 - expected[Kind::Read] as i64;
        let mut forecast = other.forecast.clone();
        let front = self.sent.shape.tools.ends.len().max(1);
        if surprise > tolerance(reported.prompt()) as i64 && self.sent.forecast.read < front {
            // Another replica, or this one before a restart, warmed it. The other prompt would have been warm too.
            forecast.assume_read(other.shape.head);
        }
        // What the model of the cache cannot explain would have happened to the other prompt as well.
        let explained = is_plain(first) && -surprise <= tolerance(reported.prompt()) as i64;
        Some(first.price(&modelled(other, &forecast))? - first.price(if explained { &reported } else { &expected })?)
    }

    fn diagnose(&self, read: u64, prompt: u64, scale: &Scale) -> Option<Miss> {
        let Outlook { shape, forecast } = &self.sent;
        let earlier =
            |visit: &Visit| visit.extent_in(shape).map_or(visit.tokens.into(), |count| scale.first(shape, count));
        let earlier = self.previous.as_ref().map_or(0, earlier);
        let shared = if self.partial { 0 } else { scale.first(shape, shape.head.max(forecast.known)) };
        let divergence = self.sketch.divergence.as_ref().filter(|_| !self.partial);
        let below_minimum = prompt < u64::from(shape.caching.minimum);
        let tokens = earlier.max(shared).min(prompt).saturating_sub(read);
        if tokens <= if below_minimum { 0 } else { tolerance(prompt) } {
            return None;
        }
        let unmarked = shape.caching.style != Style::Automatic && shape.marks.is_empty();
        let (reason, place) = match (divergence, &self.previous) {
            _ if below_minimum => (Reason::BelowMinimum, ""),
            _ if unmarked && !self.partial => (Reason::NoBreakpoint, ""),
            (Some(divergence), Some(_)) => (divergence.reason, divergence.place.as_str()),
            _ if forecast.known > forecast.live => (Reason::Expired, ""),
            _ if forecast.live > forecast.read => (Reason::Lookback, ""),
            _ if self.raced => (Reason::ConcurrentStart, ""),
            (_, Some(visit)) if visit.lifetime.is_none() => (Reason::NoBreakpoint, ""),
            (_, Some(visit)) if self.has_expired(visit) => (Reason::Expired, ""),
            _ if scale.first(shape, forecast.read) > read + tolerance(prompt) || self.previous.is_some() => {
                (Reason::Unknown, "")
            }
            (Some(divergence), _) => (divergence.reason, divergence.place.as_str()),
            _ if forecast.writes.iter().all(|(end, _)| *end > shape.head)
                && scale.first(shape, shape.head) < u64::from(shape.caching.minimum) =>
            {
                return None;
            }
            _ => (Reason::FirstUse, ""),
        };
        let volatile = divergence.is_some_and(|divergence| divergence.place == place && divergence.is_volatile());
        Some(Miss { reason, place: place.to_owned(), volatile, tokens, dollars: None })
    }

    fn has_expired(&self, visit: &Visit) -> bool {
        self.at.since(visit.at) >= visit.lifetime.unwrap_or(self.sent.shape.caching.short).duration()
    }

    /// The `most` longest entries that each of the prompts stores.
    fn stores(&self, most: usize) -> Vec<Stored> {
        let outlooks = [Some(&self.sent), self.direct.as_ref(), self.shadow.as_ref()].into_iter().flatten();
        let stores = outlooks.map(|outlook| &outlook.forecast.stores).chain([&self.hidden]).filter(|_| !self.partial);
        stores.flat_map(|stores| stores.iter().rev().take(most).copied()).collect()
    }
}

/// How long the provider keeps the end of a prompt.
pub fn tail_lifetime(shape: &Shape) -> Option<Lifetime> {
    match shape.caching.style {
        Style::Automatic => Some(shape.caching.short),
        _ => shape
            .marks
            .iter()
            .filter(|mark| mark.at >= shape.head)
            .max_by_key(|mark| (mark.at, mark.lifetime))
            .map(|mark| mark.lifetime),
    }
}

/// A name that a client chose, at a length that a row can hold.
pub fn label(name: &str) -> &str {
    &name[..name.floor_char_boundary(128)]
}

/// Whether the usage is that of one pass over the prompt, with no server tool's loop in it.
fn is_plain(charge: &Charge) -> bool {
    charge.usage.iterations.is_empty() && !charge.usage.looped
}

/// Token counts inside a prompt are estimates, and some caches round down to a step.
fn tolerance(prompt: u64) -> u64 {
    (prompt / 25).max(160)
}

const WORTH_WAITING_FOR: u64 = 500;
