//! What one model's cache holds from minute to minute, rebuilt from the ledger in bounded memory.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::load::Touch;
use super::sharing::PrefixHistories;
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;
use crate::ledger::report::totals::summed;

/// How many cached spans are followed at once. Beyond that, a sample of them stands for all.
const MOST_SPANS: usize = 7000;

summed! {
    /// Tokens, by whether more conversations would bring more of them.
    TokenSplit {
        /// Tokens that belong to one conversation.
        own: f32,
        /// Tokens of prefixes that several conversations use.
        shared: f32,
    }
}

/// The cached spans of one model that have not expired.
#[derive(Default)]
pub struct LiveCache {
    pub prefixes: PrefixHistories,
    /// It may also hold spans that have expired, until `make_room` clears them.
    spans: HashMap<ShortId, CachedSpan>,
    live: ExactSplit,
    /// The tokens that expire at the start of each minute.
    expiries: BTreeMap<Minute, ExactSplit>,
    /// The size at which `spans` is next cleared of what has expired.
    clear_at: usize,
    /// Only keys that end in this many zero bits are followed, and each also stands for those that are not.
    sampling_bits: u32,
}

/// A prefix, or one conversation's part of a prompt, as the cache holds it.
#[derive(Clone, Copy)]
struct CachedSpan {
    tokens: u32,
    touched: Minute,
    expires: Minute,
    is_shared: bool,
}

/// A [`TokenSplit`] in integers, so that what is added and later taken off leaves no rounding error.
#[derive(Clone, Copy, Default)]
struct ExactSplit {
    own: i64,
    shared: i64,
}

/// What a touch adds to its minute.
#[derive(Default)]
pub struct TouchEffect {
    /// Tokens that were read, and would have been written had the cache been cold.
    pub at_risk: TokenSplit,
    /// Tokens of a shared prefix that had been used before, and was found cold.
    pub rewritten: f32,
    /// Conversations that were active.
    pub conversations: f32,
}

impl LiveCache {
    /// Lets go of what has expired by `minute`. Minutes must come in order.
    pub fn advance(&mut self, minute: Minute) {
        while let Some(earliest) = self.expiries.first_entry()
            && *earliest.key() <= minute
        {
            let expired = earliest.remove();
            self.live.own -= expired.own;
            self.live.shared -= expired.shared;
        }
    }

    /// Caches what was touched, or renews it.
    pub fn touch(&mut self, minute: Minute, touch: &Touch) -> TouchEffect {
        let mut effect = TouchEffect::default();
        let mut is_shared = false;
        if let Some(uses) = touch.prefix {
            let history = self.prefixes.note(minute, touch, uses);
            is_shared = history.is_shared();
            if is_shared && history.first_minute < minute {
                effect.rewritten = uses.cold as f32 * touch.tokens as f32;
            }
        }

        if self.spans.len() >= self.clear_at {
            self.make_room(minute);
        }
        if !is_sampled(touch.key, self.sampling_bits) {
            return effect;
        }
        let expires = minute + Minute::from(touch.lifetime_minutes) + 1;
        let span = CachedSpan { tokens: touch.tokens, touched: minute, expires, is_shared };
        self.add_live(&span);
        if let Some(old) = self.spans.insert(touch.key, span)
            && old.expires > minute
        {
            self.remove_live(&old);
            if old.touched == minute {
                // Another load of the same minute has counted its read and its conversation already.
                return effect;
            }
        }

        let read = touch.read as f32 * self.sample_weight();
        if is_shared {
            effect.at_risk.shared = read;
        } else {
            effect.at_risk.own = read;
        }
        if touch.prefix.is_none() {
            effect.conversations = self.sample_weight();
        }
        effect
    }

    /// The tokens that are cached and have not expired.
    pub fn live(&self) -> TokenSplit {
        let weight = self.sample_weight();
        TokenSplit { own: self.live.own as f32 * weight, shared: self.live.shared as f32 * weight }
    }

    /// Forgets the spans that have expired, and halves the sample if that is not enough.
    fn make_room(&mut self, minute: Minute) {
        self.spans.retain(|_, span| span.expires > minute);
        if self.spans.len() > MOST_SPANS * 3 / 4 {
            self.sampling_bits += 1;
            let bits = self.sampling_bits;
            let dropped: Vec<_> = self.spans.extract_if(|key, _| !is_sampled(*key, bits)).collect();
            for (_, span) in &dropped {
                self.remove_live(span);
            }
        }
        self.clear_at = (2 * self.spans.len() + 64).min(MOST_SPANS);
    }

    fn add_live(&mut self, span: &CachedSpan) {
        self.change_live(span, i64::from(span.tokens));
    }

    fn remove_live(&mut self, span: &CachedSpan) {
        self.change_live(span, -i64::from(span.tokens));
    }

    fn change_live(&mut self, span: &CachedSpan, change: i64) {
        let expiring = self.expiries.entry(span.expires).or_default();
        if span.is_shared {
            self.live.shared += change;
            expiring.shared += change;
        } else {
            self.live.own += change;
            expiring.own += change;
        }
    }

    /// How many spans each one that is followed stands for.
    fn sample_weight(&self) -> f32 {
        (1_u64 << self.sampling_bits.min(63)) as f32
    }
}

fn is_sampled(key: ShortId, sampling_bits: u32) -> bool {
    key.0.trailing_zeros() >= sampling_bits
}
