//! How much better more conversations would share their prefixes.
//!
//! Say that a share `q` of a prefix's conversations found it cold. With `growth` such streams of conversations side by
//! side, it is cold only when all of them have let it expire: a share of `q` to the power of `growth`. The same holds
//! for the share of minutes in which nobody asks for it.

use foldhash::HashMap;

use super::load::{PrefixUse, Touch};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;
use crate::ledger::report::totals::ratio;

/// How many prefixes of one model are followed at once.
const MOST_PREFIXES: usize = 1750;

/// How each of one model's most shared prefixes was used.
#[derive(Default)]
pub struct PrefixHistories(HashMap<ShortId, PrefixHistory>);

/// How one prefix was used, from its first minute to its last.
#[derive(Clone, Copy, Default)]
pub struct PrefixHistory {
    tokens: u32,
    uses: PrefixUse,
    pub first_minute: Minute,
    last_minute: Minute,
    /// The requests that found it cold in its first minute.
    first_writes: u32,
    /// The minutes in which it was used.
    busy_minutes: u32,
}

/// What more conversations would do to the prefixes that they share.
pub struct Sharing {
    /// Tokens that would be read, although plain multiplication would count them as written.
    pub spared_tokens: f64,
    /// By the minute in which the prefixes were first used.
    pub first_writes: HashMap<Minute, FirstWrites>,
    /// The factor by which later writes, after a prefix has expired, would grow.
    pub rewrite_factor: f64,
    /// The factor by which the shared tokens that are cached at once would grow.
    pub live_factor: f64,
    /// The factor by which the shared tokens that are read in a minute would grow.
    pub read_factor: f64,
}

/// The tokens that were written in one minute for prefixes that had not been used before.
#[derive(Clone, Copy, Default)]
pub struct FirstWrites {
    pub observed: f64,
    pub after_growth: f64,
}

impl PrefixHistories {
    /// Adds a minute's `uses` of the prefix that was touched, and returns its history so far.
    pub fn note(&mut self, minute: Minute, touch: &Touch, uses: PrefixUse) -> PrefixHistory {
        if self.0.len() >= MOST_PREFIXES {
            self.forget_least_shared_half();
        }
        let history =
            self.0.entry(touch.key).or_insert(PrefixHistory { first_minute: minute, ..PrefixHistory::default() });
        if history.busy_minutes == 0 || history.last_minute < minute {
            history.busy_minutes += 1;
        }
        if minute == history.first_minute {
            history.first_writes += uses.cold;
        }
        history.tokens = touch.tokens;
        history.last_minute = minute;
        history.uses += uses;
        *history
    }

    /// What `growth` times the conversations would do to these prefixes.
    pub fn sharing(&self, growth: f64) -> Sharing {
        let mut spared_tokens = 0.0;
        let mut first_writes_by_minute = HashMap::<Minute, FirstWrites>::default();
        let mut rewrite_factors = WeightedMean::default();
        let mut live_factors = WeightedMean::default();
        let mut read_factors = WeightedMean::default();
        for prefix in self.0.values().filter(|prefix| prefix.is_shared()) {
            let tokens = f64::from(prefix.tokens);
            let first_writes = f64::from(prefix.first_writes);
            let rewrites = f64::from(prefix.uses.cold - prefix.first_writes);
            let cold_share = prefix.cold_share();
            let busy_gain = coverage_gain(prefix.idle_share(), growth);

            let rewrite_factor = if rewrites > 0.0 { growth * cold_share.powf(growth - 1.0) } else { 0.0 };
            // A prefix is normally first written once, however many use it. Several first writes are a cold start that
            // nothing held back, and more traffic would add to it.
            let first_write_factor = if prefix.is_cacheable() && first_writes <= 1.0 { 1.0 } else { growth };
            spared_tokens +=
                tokens * (first_writes * (growth - first_write_factor) + rewrites * (growth - rewrite_factor));

            // That several prefixes are first written in one minute is chance, which grows with the square root.
            let minute = first_writes_by_minute.entry(prefix.first_minute).or_default();
            minute.observed += tokens * first_writes;
            minute.after_growth += tokens * first_writes * busy_gain.sqrt().max(first_write_factor);

            let token_minutes = tokens * f64::from(prefix.busy_minutes);
            let live_factor = if prefix.is_cacheable() { coverage_gain(cold_share, growth) } else { busy_gain };
            rewrite_factors.add(rewrite_factor, tokens * rewrites);
            live_factors.add(live_factor, token_minutes);
            read_factors.add(busy_gain * coverage_gain(cold_share * prefix.idle_share(), growth), token_minutes);
        }
        Sharing {
            spared_tokens,
            first_writes: first_writes_by_minute,
            rewrite_factor: rewrite_factors.mean().unwrap_or(growth),
            live_factor: live_factors.mean().unwrap_or(1.0),
            read_factor: read_factors.mean().unwrap_or(1.0),
        }
    }

    fn forget_least_shared_half(&mut self) {
        let half = MOST_PREFIXES / 2;
        let mut prefixes: Vec<_> = self.0.drain().collect();
        prefixes
            .select_nth_unstable_by_key(half, |(key, prefix)| (prefix.uses.conversations, prefix.last_minute, *key));
        self.0.extend(prefixes.drain(half..));
    }
}

impl PrefixHistory {
    /// Whether more than one conversation has opened with it.
    pub fn is_shared(&self) -> bool {
        self.uses.conversations > 1
    }

    /// A prefix that was never read may be one that cannot be cached, so nothing is assumed of it.
    fn is_cacheable(&self) -> bool {
        self.uses.warm > 0
    }

    /// The share of its conversations that found it cold.
    fn cold_share(&self) -> f64 {
        if !self.is_cacheable() {
            return 1.0;
        }
        (f64::from(self.uses.cold) / f64::from(self.uses.conversations)).min(1.0)
    }

    /// The share of the minutes between its first and last use in which it was not used.
    fn idle_share(&self) -> f64 {
        1.0 - f64::from(self.busy_minutes) / f64::from(self.last_minute - self.first_minute + 1)
    }
}

/// One stream of conversations leaves the share `uncovered` of the time uncovered. This is how many times as much
/// `growth` independent streams would cover.
fn coverage_gain(uncovered: f64, growth: f64) -> f64 {
    if uncovered < 1.0 { (1.0 - uncovered.powf(growth)) / (1.0 - uncovered) } else { growth }
}

#[derive(Default)]
struct WeightedMean {
    sum: f64,
    weight: f64,
}

impl WeightedMean {
    fn add(&mut self, value: f64, weight: f64) {
        self.sum += value * weight;
        self.weight += weight;
    }

    fn mean(&self) -> Option<f64> {
        ratio(self.sum, self.weight)
    }
}
