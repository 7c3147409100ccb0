//! What one model's cache holds from minute to minute, and how much better more traffic would share it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::load::{PrefixUse, Touch};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;
use crate::ledger::report::totals::{ratio, summed};

summed! {
    /// Tokens, by whether more conversations would bring more of them.
    Split {
        own: f32,
        shared: f32,
    }
}

#[derive(Default)]
pub struct Cache {
    held: HashMap<ShortId, Held>,
    /// The tokens that expire at the start of each minute: own, and shared.
    expiries: BTreeMap<Minute, [i64; 2]>,
    live: [i64; 2],
    /// The size at which `held` is next cleared of what has expired.
    room: usize,
    /// Past a size, only keys that end in this many zero bits are followed, and each stands for those that are not.
    sparseness: u32,
    prefixes: HashMap<ShortId, Prefix>,
}

#[derive(Clone, Copy, Default)]
struct Prefix {
    tokens: u32,
    uses: PrefixUse,
    first: Minute,
    first_cold: u32,
    last: Minute,
    busy_minutes: u32,
}

/// What more conversations would do to the prefixes that they share.
pub struct Sharing {
    /// Tokens that would be read, though scaling up would have them written.
    pub spared_tokens: f64,
    /// The tokens of prefixes' first writes, by minute: as seen, and as more conversations would crowd them together.
    pub first_writes: HashMap<Minute, (f64, f64)>,
    /// How many times the later writes there would be.
    pub rewrites: f64,
    /// How many times the shared tokens would be live, and how many times would be read in a minute.
    pub live: f64,
    pub read: f64,
}

#[derive(Clone, Copy)]
struct Held {
    tokens: u32,
    touched: Minute,
    expires: Minute,
    shared: bool,
}

/// What a touch adds to its minute.
#[derive(Default)]
pub struct Added {
    /// Tokens that were read, and would have been written had the cache been cold.
    pub at_risk: Split,
    /// Tokens of a prefix that had been used before, and was found cold.
    pub rewritten: f32,
    pub conversations: f32,
}

impl Cache {
    /// Minutes come in order.
    pub fn advance(&mut self, minute: Minute) {
        while let Some(expired) = self.expiries.first_entry().filter(|first| *first.key() <= minute) {
            let tokens = expired.remove();
            self.live = [self.live[0] - tokens[0], self.live[1] - tokens[1]];
        }
    }

    pub fn touch(&mut self, minute: Minute, touch: &Touch) -> Added {
        let prefix = touch.prefix.map(|uses| (uses, self.note_prefix(minute, touch, uses)));
        let shared = prefix.is_some_and(|(_, known)| known.uses.conversations > 1);
        let again = prefix.filter(|(_, known)| shared && known.first < minute);
        let rewritten = again.map_or(0.0, |(uses, _)| uses.cold as f32 * touch.tokens as f32);
        if self.held.len() >= self.room {
            self.make_room(minute);
        }
        if touch.key.0.trailing_zeros() < self.sparseness {
            return Added { rewritten, ..Added::default() };
        }
        let expires = minute + Minute::from(touch.lifetime_minutes) + 1;
        let new = Held { tokens: touch.tokens, touched: minute, expires, shared };
        let old = self.held.insert(touch.key, new).filter(|old| old.expires > minute);
        old.inspect(|old| self.count(old, -1));
        self.count(&new, 1);
        if old.is_some_and(|old| old.touched == minute) {
            return Added { rewritten, ..Added::default() };
        }
        let read = touch.read as f32 * self.weight();
        Added {
            at_risk: if shared { Split { own: 0.0, shared: read } } else { Split { own: read, shared: 0.0 } },
            rewritten,
            conversations: if touch.prefix.is_none() { self.weight() } else { 0.0 },
        }
    }

    pub fn live(&self) -> Split {
        Split { own: self.live[0] as f32 * self.weight(), shared: self.live[1] as f32 * self.weight() }
    }

    /// A share `q` of a prefix's conversations found it cold. With `growth` such streams of conversations side by side,
    /// it is cold only when all of them have let it go: a share of `q` to the power of `growth`. The same holds for the
    /// share of minutes in which nobody asks for it.
    pub fn sharing(&self, growth: f64) -> Sharing {
        let gain = |without: f64| if without < 1.0 { (1.0 - without.powf(growth)) / (1.0 - without) } else { growth };
        let mut first_writes = HashMap::<Minute, (f64, f64)>::default();
        let (mut rewrites, mut live, mut read) = (Mean::default(), Mean::default(), Mean::default());
        let mut spared_tokens = 0.0;
        for prefix in self.prefixes.values().filter(|prefix| prefix.uses.conversations > 1) {
            let (tokens, cold) = (f64::from(prefix.tokens), f64::from(prefix.uses.cold));
            let (first, later) = (f64::from(prefix.first_cold), f64::from(prefix.uses.cold - prefix.first_cold));
            // One that was never read may be one that cannot be cached.
            let cacheable = prefix.uses.warm > 0;
            let cold_share = if cacheable { (cold / f64::from(prefix.uses.conversations)).min(1.0) } else { 1.0 };
            let idle_share = 1.0 - f64::from(prefix.busy_minutes) / f64::from(prefix.last - prefix.first + 1);
            let repeats = if later > 0.0 { growth * cold_share.powf(growth - 1.0) } else { 0.0 };
            // Several first writes are a cold start that nothing held back, and more traffic would add to it.
            let starts = if cacheable && first <= 1.0 { 1.0 } else { growth };
            spared_tokens += tokens * (first * (growth - starts) + later * (growth - repeats));
            // That several prefixes are first written in one minute is chance, which grows with the square root.
            let (seen, grown) = first_writes.entry(prefix.first).or_default();
            (*seen, *grown) = (*seen + tokens * first, *grown + tokens * first * gain(idle_share).sqrt().max(starts));

            let weight = tokens * f64::from(prefix.busy_minutes);
            rewrites.add(repeats, tokens * later);
            live.add(if cacheable { gain(cold_share) } else { gain(idle_share) }, weight);
            read.add(gain(idle_share) * gain(cold_share * idle_share), weight);
        }
        Sharing { spared_tokens, first_writes, rewrites: rewrites.or(growth), live: live.or(1.0), read: read.or(1.0) }
    }

    fn note_prefix(&mut self, minute: Minute, touch: &Touch, more: PrefixUse) -> Prefix {
        if self.prefixes.len() >= MOST_PREFIXES {
            let mut prefixes: Vec<_> = self.prefixes.drain().collect();
            prefixes.select_nth_unstable_by_key(MOST_PREFIXES / 2, |(key, prefix)| {
                (prefix.uses.conversations, prefix.last, *key)
            });
            self.prefixes.extend(prefixes.drain(MOST_PREFIXES / 2..));
        }
        let prefix = self.prefixes.entry(touch.key).or_insert(Prefix { first: minute, ..Prefix::default() });
        prefix.busy_minutes += u32::from(prefix.busy_minutes == 0 || prefix.last < minute);
        (prefix.tokens, prefix.last) = (touch.tokens, minute);
        prefix.uses += more;
        prefix.first_cold += if minute == prefix.first { more.cold } else { 0 };
        *prefix
    }

    fn make_room(&mut self, minute: Minute) {
        self.held.retain(|_, held| held.expires > minute);
        if self.held.len() > MOST_HELD * 3 / 4 {
            self.sparseness += 1;
            let sparseness = self.sparseness;
            let dropped: Vec<_> = self.held.extract_if(|key, _| key.0.trailing_zeros() < sparseness).collect();
            dropped.iter().for_each(|(_, held)| self.count(held, -1));
        }
        self.room = (2 * self.held.len() + 64).min(MOST_HELD);
    }

    fn count(&mut self, held: &Held, sign: i64) {
        let (slot, tokens) = (usize::from(held.shared), sign * i64::from(held.tokens));
        self.live[slot] += tokens;
        self.expiries.entry(held.expires).or_default()[slot] += tokens;
    }

    fn weight(&self) -> f32 {
        (1_u64 << self.sparseness.min(63)) as f32
    }
}

#[derive(Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: f64, weight: f64) {
        (self.sum, self.weight) = (self.sum + value * weight, self.weight + weight);
    }

    fn or(self, otherwise: f64) -> f64 {
        ratio(self.sum, self.weight).unwrap_or(otherwise)
    }
}

const MOST_HELD: usize = 7000;
const MOST_PREFIXES: usize = 1750;
