//! How soon prefixes are needed again, and so which lifetime costs least.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rates::{Rates, WritePrice};
use crate::model::tokens::Lifetime;

/// The pauses between one use of a prefix and the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    /// Counts by the edge that each pause stayed under.
    counts: [f32; EDGES.len()],
    /// Uses with no earlier one, or none within a day.
    fresh: f32,
}

/// The ends of conversations: whether they go on, and how much of them is then needed again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tails {
    pauses: Pauses,
    /// First, second and later requests.
    sent: [f32; 3],
    /// Those of them whose prompt a later request began with.
    continued: [f32; 3],
    /// Tokens beyond the shared prefix that were sent again, and for the first time.
    repeated: f32,
    new: f32,
}

/// One request's part in `Tails`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tail {
    pub turn: u32,
    /// The time since the request that this one extends.
    pub pause: Option<Duration>,
    pub repeated: u64,
    pub new: u64,
}

impl Pauses {
    pub fn add(&mut self, pause: Option<Duration>) {
        let bucket = pause.and_then(|pause| EDGES.iter().position(|minutes| pause.as_secs() < minutes * 60));
        *bucket.map_or(&mut self.fresh, |at| &mut self.counts[at]) += 1.0;
    }

    pub fn halve(&mut self) {
        self.counts.iter_mut().chain([&mut self.fresh]).for_each(|count| *count /= 2.0);
    }

    /// The cheapest lifetime for a shared prefix. `None` if it is cheaper not to cache it.
    pub fn best(&self, rates: &Rates) -> Option<Lifetime> {
        // Whatever is chosen is written at least once, though the counts may have begun after that.
        Self { fresh: self.fresh.max(1.0), ..self.clone() }.cheapest(rates, HOPE).0
    }

    /// The same for a prefix that outlives plans and agents, and so will meet a lull sooner or later. Its lifetime can
    /// be chosen only when it is written, so waiting to see one would mean writing it twice.
    pub fn best_for_lasting(&self, rates: &Rates) -> Option<Lifetime> {
        let mut expected = self.clone();
        expected.add(Some(rates.short.lifetime.duration()));
        expected.best(rates)
    }

    /// What one token of it will cost in one request, after the first write, which says little of the future.
    pub fn upkeep(&self, rates: &Rates) -> f64 {
        Self { fresh: (self.fresh - 1.0).max(0.0), ..self.clone() }.cheapest(rates, PATIENCE).1
    }

    fn cheapest(&self, rates: &Rates, hope: f64) -> (Option<Lifetime>, f64) {
        let all = self.count() + hope;
        let cost = |write: WritePrice| {
            let hits = self.within(write.lifetime.duration()) + hope;
            (Some(write.lifetime), (hits * rates.read + (all - hits) * write.price) / all)
        };
        let others = rates.long.map(cost).into_iter().chain([(None, rates.input)]);
        others.fold(cost(rates.short), |best, next| if next.1 < best.1 { next } else { best })
    }

    pub fn count(&self) -> f64 {
        self.returns() + f64::from(self.fresh)
    }

    pub fn has_returned(&self) -> bool {
        self.returns() > 0.0
    }

    fn returns(&self) -> f64 {
        self.counts.iter().copied().map(f64::from).sum()
    }

    /// How many pauses were shorter than `span`, taking them as even between two edges.
    fn within(&self, span: Duration) -> f64 {
        let (minutes, mut from, mut count) = (span.as_secs_f64() / 60.0, 0.0, 0.0);
        for (edge, pauses) in EDGES.into_iter().zip(self.counts) {
            count += f64::from(pauses) * ((minutes - from) / (edge as f64 - from)).clamp(0.0, 1.0);
            from = edge as f64;
        }
        count
    }
}

impl Tails {
    pub fn add(&mut self, tail: Tail) {
        self.sent[stage(tail.turn)] += 1.0;
        if let Some(before) = tail.turn.checked_sub(1).filter(|_| tail.pause.is_some()) {
            self.continued[stage(before)] += 1.0;
            self.pauses.add(tail.pause);
            self.repeated += tail.repeated as f32;
        }
        self.new += tail.new as f32;
    }

    pub fn halve(&mut self) {
        self.pauses.halve();
        let counts = self.sent.iter_mut().chain(&mut self.continued).chain([&mut self.repeated, &mut self.new]);
        counts.for_each(|count| *count /= 2.0);
    }

    /// The lifetime for the end of a prompt at this turn, in a conversation that may have outlasted the short one
    /// already. `None` if a write would more likely be wasted.
    pub fn best(&self, turn: u32, has_paused: bool, rates: &Rates) -> Option<Lifetime> {
        let (sent, continued) = (f64::from(self.sent[stage(turn)]), f64::from(self.continued[stage(turn)]));
        // Conversations that are still open have not gone on yet, so they get the benefit of the doubt.
        let hope = if turn == 0 { HOPE } else { 4.0 };
        let goes_on = ((continued + hope) / (sent + hope)).min(1.0);
        let (short, returns) = (rates.short, self.pauses.returns());
        let outlives = |lifetime: Lifetime| returns - self.pauses.within(lifetime.duration());
        if let Some(long) = rates.long.filter(|_| goes_on > 0.5 && (has_paused || outlives(short.lifetime) > 0.5)) {
            // Each later request of a conversation is one more chance that the short entry has expired.
            let seen = outlives(short.lifetime) - outlives(long.lifetime);
            let usual = USUAL_PAUSES * Lifetime::FiveMinutes.duration().div_duration_f64(short.lifetime.duration());
            // A quiet spell says little, as pauses are rare. Many pauses say much.
            let rescued = ((seen + usual * DOUBT) / (returns + DOUBT)).max(seen / (returns + LEAST_DOUBT));
            let lost = outlives(long.lifetime) / (returns + DOUBT);
            let (repeated, new) = (f64::from(self.repeated), f64::from(self.new));
            let habit = if has_paused { 1.0 + repeated / new.max(1.0) / HABIT } else { 1.0 };
            if repeated * rescued * habit * (short.price - rates.read)
                > (new + repeated * lost) * (long.price - short.price)
            {
                return Some(long.lifetime);
            }
        }
        let in_time = goes_on * (1.0 - outlives(short.lifetime) / (returns + hope));
        (in_time * (short.price - rates.read) >= short.price - rates.input).then_some(short.lifetime)
    }

    /// How many requests were followed by a pause longer than `idle`, or by nothing at all.
    pub fn still_waiting(&self, idle: Duration) -> f64 {
        f64::from(self.sent.iter().sum::<f32>()) - self.pauses.within(idle)
    }
}

fn stage(turn: u32) -> usize {
    turn.min(2) as usize
}

/// In minutes. Every lifetime is an edge.
const EDGES: [u64; 16] = [1, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120, 240, 480, 720, 1440];

/// A prefix with no history is taken to have had this many quick returns.
const HOPE: f64 = 1.5;

/// The same, where the cost of a mistake is a new plan rather than one write.
const PATIENCE: f64 = 20.0;

/// The share of pauses that outlast five minutes in recorded agent sessions, and its weight in requests.
const USUAL_PAUSES: f64 = 0.05;
const DOUBT: f64 = 200.0;
const LEAST_DOUBT: f64 = 12.0;

/// A user who has paused once is likelier than most to do so again: twice as likely where a token is sent this often.
/// Longer sessions differ more from one another.
const HABIT: f64 = 10.0;
