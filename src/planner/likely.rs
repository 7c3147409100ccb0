//! Tools that are likely enough to load before the model asks: by the user's words, and by the company they keep.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::layout::{Costs, Planner};
use super::statistics::Observation;
use crate::base::digest::Digest;
use crate::catalog::names;

/// How well guesses have turned out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Odds {
    /// By the rank of a match with the user's words: uses, and the summed weights of the tools that matched.
    ranks: [(f32, f32); RANKS.len()],
    /// Uses that were the first of their server in a conversation, and uses that were not.
    siblings: (f32, f32),
}

/// A tool that matched the user's words. The journal keeps these, to learn how they turn out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guess {
    tool: u32,
    pub rank: u8,
}

impl Guess {
    pub fn is_of(&self, tool: &str) -> bool {
        self.tool == tag(tool)
    }
}

fn tag(tool: &str) -> u32 {
    u128::from_le_bytes(Digest::default().tagged(tool).0) as u32
}

/// A conversation's first call to a tool.
#[derive(Clone, Debug)]
pub struct FirstUse {
    pub tool: Arc<str>,
    /// The tools that it had used before.
    pub after: Vec<Arc<str>>,
    pub rank: Option<u8>,
}

#[derive(Default)]
pub struct Preload {
    pub guesses: Vec<(Guess, f32)>,
    pub load: Vec<usize>,
}

impl Odds {
    pub(super) fn apply(&mut self, seen: &Observation, halved: bool) {
        seen.guesses.iter().for_each(|(rank, chance)| self.ranks[usize::from(*rank)].1 += chance);
        for FirstUse { tool, after, rank } in &seen.uses {
            rank.and_then(|rank| self.ranks.get_mut(usize::from(rank))).into_iter().for_each(|(uses, _)| *uses += 1.0);
            let has_sibling = after.iter().any(|other| names::split(other).0 == names::split(tool).0);
            *(if has_sibling { &mut self.siblings.1 } else { &mut self.siblings.0 }) += 1.0;
        }
        if halved {
            self.ranks.iter_mut().chain([&mut self.siblings]).for_each(|pair| *pair = (pair.0 / 2.0, pair.1 / 2.0));
        }
    }
}

impl Planner<'_> {
    /// Weighs the tools that match what the user wrote. `unseen` accepts those that could be loaded.
    pub fn forecast(&self, text: &str, unseen: impl Fn(usize) -> bool) -> Preload {
        let (costs, mut forecast) = (self.costs(), Preload::default());
        let (chances, mut gain, ranks) = (self.chances(), 0.0, &self.statistics.odds.ranks);
        // A match counts for more with a tool that is used often, but less than in proportion.
        let weight = |at: usize| chances[at].powf(POPULARITY);
        let usual = chances.iter().sum::<f64>() / chances.len() as f64;
        let has_paid = ranks.iter().map(|(uses, _)| uses).sum::<f32>() >= FIRST_HITS;
        for (place, (at, _)) in self.catalog.search(text, RANKS[RANKS.len() - 1]).into_iter().enumerate() {
            let Some(rank) = RANKS.iter().position(|end| place < *end) else { break };
            let lift = f64::from(ranks[rank].0) / (f64::from(ranks[rank].1) + usual.powf(POPULARITY) * GUESS_DOUBT);
            forecast
                .guesses
                .push((Guess { tool: tag(&self.catalog.tools[at].name), rank: rank as u8 }, weight(at) as f32));
            let worth = if has_paid { self.worth(at, (weight(at) * lift).min(0.9), &costs) } else { 0.0 };
            if unseen(at) && worth > 0.0 {
                forecast.load.push(at);
                gain += worth;
            }
        }
        if gain < CALL_TOKENS * costs.loaded {
            forecast.load.clear();
        }
        forecast
    }

    /// The tools that are worth loading together with those that the model asked for.
    pub fn companions(&self, asked: &[usize], unseen: impl Fn(usize) -> bool) -> Vec<usize> {
        let (costs, (first, later)) = (self.costs(), self.statistics.odds.siblings);
        let siblings = (f64::from(later) + 2.0) / (f64::from(first) + 3.0);
        let mut best = BTreeMap::<usize, f64>::new();
        for at in asked.iter().take(MOST_COMPANIONS) {
            // For each other tool: its prior, and how often it has followed.
            let mut evidence = BTreeMap::new();
            if let Some(group) = self.catalog.group_of(&self.catalog.tools[*at].name) {
                let others: Vec<_> = group
                    .members
                    .iter()
                    .copied()
                    .zip(self.group_chances(group))
                    .filter(|(other, _)| other != at)
                    .collect();
                let all: f64 = others.iter().map(|(_, chance)| chance).sum();
                evidence.extend(
                    others
                        .iter()
                        .map(|(other, chance)| (*other, ((1.0 - (-siblings * chance / all).exp()).min(0.4), 0.0))),
                );
            }
            let [_, known] = self.use_of(*at);
            for (name, count) in known.iter().flat_map(|known| &known.followers) {
                self.catalog
                    .position(name)
                    .into_iter()
                    .for_each(|other| evidence.entry(other).or_insert((0.0, 0.0)).1 = f64::from(*count));
            }
            for (other, (prior, count)) in evidence {
                let chance =
                    (count + prior * PRIOR_WEIGHT) / (known.map_or(0.0, |known| f64::from(known.used)) + PRIOR_WEIGHT);
                best.entry(other).and_modify(|best| *best = best.max(chance)).or_insert(chance);
            }
        }
        let pays =
            |(at, chance): &(usize, f64)| self.worth(*at, *chance, &costs) > 0.0 && unseen(*at) && !asked.contains(at);
        best.into_iter().filter(pays).map(|(at, _)| at).take(MOST_COMPANIONS).collect()
    }

    /// Dollars that loading a tool now is expected to save.
    fn worth(&self, at: usize, chance: f64, costs: &Costs) -> f64 {
        chance * costs.call * SPARED - (1.0 - chance) * self.tokens(at) * costs.loaded
    }
}

/// Where each band of ranks ends.
const RANKS: [usize; 5] = [1, 2, 4, 8, 16];

/// The share of a hidden call that a right guess spares, as the call may have been needed for another tool.
const SPARED: f64 = 0.65;

/// The call and the result that carry a load which the model did not ask for.
const CALL_TOKENS: f64 = 40.0;

/// Nothing is guessed before this many matches have gone on to be used.
const FIRST_HITS: f32 = 3.0;

const POPULARITY: f64 = 0.5;
const GUESS_DOUBT: f64 = 3.0;
const PRIOR_WEIGHT: f64 = 2.0;
const MOST_COMPANIONS: usize = 8;
