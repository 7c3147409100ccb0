//! What one model's cache holds from minute to minute, and how much better more traffic would share it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::load::{PrefixUse, Touch};
use crate::ledger::report::entry::Id;
use crate::ledger::report::period::Minute;
use crate::ledger::report::totals::summed;

summed! {
    /// Tokens, by whether more conversations would bring more of them.
    Split {
        own: f32,
        shared: f32,
    }
}

#[derive(Default)]
pub struct Cache {
    held: HashMap<Id, Held>,
    /// The tokens that expire at the start of each minute: own, and shared.
    expiries: BTreeMap<Minute, [i64; 2]>,
    live: [i64; 2],
    /// Past a size, only keys that end in this many zero bits are followed, and each stands for those that are not.
    sparseness: u32,
    prefixes: HashMap<Id, (u32, PrefixUse)>,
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
        let shared = touch.prefix.is_some_and(|uses| self.note_prefix(touch, uses).conversations > 1);
        if self.held.len() >= MOST_HELD {
            self.make_room(minute);
        }
        if touch.key.0.trailing_zeros() < self.sparseness {
            return Added::default();
        }
        let expires = minute + Minute::from(touch.lifetime_minutes) + 1;
        let new = Held { tokens: touch.tokens, touched: minute, expires, shared };
        let old = self.held.insert(touch.key, new).filter(|old| old.expires > minute);
        old.inspect(|old| self.count(old, -1));
        self.count(&new, 1);
        if old.is_some_and(|old| old.touched == minute) {
            return Added::default();
        }
        let read = touch.read as f32 * self.weight();
        Added {
            at_risk: if shared { Split { own: 0.0, shared: read } } else { Split { own: read, shared: 0.0 } },
            conversations: if touch.prefix.is_none() { self.weight() } else { 0.0 },
        }
    }

    pub fn live(&self) -> Split {
        Split { own: self.live[0] as f32 * self.weight(), shared: self.live[1] as f32 * self.weight() }
    }

    /// The tokens that `growth` times the conversations would read, though scaling up would have them written.
    ///
    /// A share `q` of a prefix's conversations found it cold. With `growth` such streams of conversations side by side,
    /// it is cold only when all of them have let it go: a share of `q` to the power of `growth`.
    pub fn spared_tokens(&self, growth: f64) -> f64 {
        let shared =
            self.prefixes.values().filter(|(_, uses)| uses.conversations > 1 && uses.warm > 0 && uses.cold > 0);
        shared
            .map(|(tokens, uses)| {
                let scaled = growth * f64::from(uses.cold);
                let cold_share = (f64::from(uses.cold) / f64::from(uses.conversations)).min(1.0);
                (scaled - (scaled * cold_share.powf(growth - 1.0)).max(1.0)) * f64::from(*tokens)
            })
            .sum()
    }

    fn note_prefix(&mut self, touch: &Touch, more: PrefixUse) -> PrefixUse {
        if self.prefixes.len() >= MOST_PREFIXES {
            let mut prefixes: Vec<_> = self.prefixes.drain().collect();
            prefixes.select_nth_unstable_by_key(MOST_PREFIXES / 2, |(key, (_, uses))| (uses.conversations, *key));
            self.prefixes.extend(prefixes.drain(MOST_PREFIXES / 2..));
        }
        let (_, uses) = self.prefixes.entry(touch.key).or_insert((touch.tokens, PrefixUse::default()));
        *uses += more;
        *uses
    }

    fn make_room(&mut self, minute: Minute) {
        self.held.retain(|_, held| held.expires > minute);
        if self.held.len() > MOST_HELD * 3 / 4 {
            self.sparseness += 1;
            let sparseness = self.sparseness;
            let dropped: Vec<_> = self.held.extract_if(|key, _| key.0.trailing_zeros() < sparseness).collect();
            dropped.iter().for_each(|(_, held)| self.count(held, -1));
        }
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

impl Split {
    pub fn grown(self, growth: f64) -> f64 {
        growth * f64::from(self.own) + f64::from(self.shared)
    }
}

const MOST_HELD: usize = 7000;
const MOST_PREFIXES: usize = 3500;
