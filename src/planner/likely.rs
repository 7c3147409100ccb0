//! Finds deferred tools that are likely enough to be loaded before the model asks for them.
//!
//! There are two kinds of evidence: a tool may match the user's words, or it may often be used with a tool that the
//! model has just asked for. A right guess spares a hidden call, and a wrong one leaves a definition in the prompt for
//! nothing.

use std::collections::BTreeMap;

use super::Planner;
use super::chances::UseHistory;
use super::costs::Costs;
use super::observation::Observation;
use crate::base::digest::Digest;
use crate::catalog::names;

/// Search results are grouped into ranks, each of which ends before one of these places: the first result, the second,
/// the next two, and so on.
const RANK_ENDS: [usize; 5] = [1, 2, 4, 8, 16];
const MAX_MATCHES: usize = RANK_ENDS[RANK_ENDS.len() - 1];

/// The share of a hidden call that a right guess spares, as the call may still be needed for another tool.
const SPARED_SHARE_OF_A_CALL: f64 = 0.65;

/// The tokens of the call and the result that carry a load which the model did not ask for.
const PRELOAD_TOKENS: f64 = 40.0;

/// Nothing is loaded on a guess before this many matches have gone on to be used.
const MIN_RIGHT_GUESSES: f32 = 3.0;

/// A match counts for more with a tool that is used often, but only by this power of its chance of use.
const POPULARITY_EXPONENT: f64 = 0.5;

/// Each rank starts with this many imaginary wrong guesses, so that a lucky first one does not count for much.
const PRIOR_WRONG_GUESSES: f64 = 3.0;

/// No match is trusted further than this.
const MAX_GUESS_CHANCE: f64 = 0.9;

/// Sharing a server is never taken to make a tool likelier than this, until it has been seen to follow.
const MAX_SIBLING_CHANCE: f64 = 0.4;

/// The weight of the chance that comes from sharing a server, in imaginary conversations.
const SIBLING_PRIOR_WEIGHT: f64 = 2.0;

/// With no evidence, this many first uses of a server are taken to have led to so many uses of its other tools.
const PRIOR_FIRST_USES: f64 = 3.0;
const PRIOR_LATER_USES: f64 = 2.0;

const MAX_COMPANIONS: usize = 8;

/// How well each kind of evidence has predicted the use of a tool.
#[derive(Clone, Debug, Default)]
pub struct Odds {
    /// How matches with the user's words turned out, by their rank.
    pub ranks: [RankOutcomes; RANK_ENDS.len()],
    /// Uses of a tool that were the first of its server in their conversation.
    pub first_of_server: f32,
    /// Uses of a tool that came after another of the same server.
    pub later_of_server: f32,
}

/// How the guesses of one rank turned out.
#[derive(Clone, Copy, Debug, Default)]
pub struct RankOutcomes {
    /// The guesses whose tool was then used.
    pub uses: f32,
    /// The summed weights of all guesses, right or wrong.
    pub weight: f32,
}

impl Odds {
    pub(super) fn apply(&mut self, seen: &Observation) {
        for &(rank, weight) in &seen.guesses {
            self.ranks[usize::from(rank)].weight += weight;
        }
        for first_use in &seen.uses {
            if let Some(outcomes) = first_use.rank.and_then(|rank| self.ranks.get_mut(usize::from(rank))) {
                outcomes.uses += 1.0;
            }
            let server = names::server_prefix(&first_use.tool);
            if first_use.after.iter().any(|earlier| names::server_prefix(earlier) == server) {
                self.later_of_server += 1.0;
            } else {
                self.first_of_server += 1.0;
            }
        }
    }

    pub(super) fn halve(&mut self) {
        for outcomes in &mut self.ranks {
            outcomes.uses /= 2.0;
            outcomes.weight /= 2.0;
        }
        self.first_of_server /= 2.0;
        self.later_of_server /= 2.0;
    }

    fn right_guesses(&self) -> f32 {
        self.ranks.iter().map(|outcomes| outcomes.uses).sum()
    }

    /// The chance that a guess of this rank and weight is right. `usual_weight` is that of an average tool.
    fn guess_chance(&self, rank: usize, weight: f64, usual_weight: f64) -> f64 {
        let outcomes = self.ranks[rank];
        let all_weight = f64::from(outcomes.weight) + usual_weight * PRIOR_WRONG_GUESSES;
        let uses_per_weight = f64::from(outcomes.uses) / all_weight;
        (weight * uses_per_weight).min(MAX_GUESS_CHANCE)
    }

    /// How many more of a server's tools a conversation uses, once it has used one.
    fn expected_siblings(&self) -> f64 {
        (f64::from(self.later_of_server) + PRIOR_LATER_USES) / (f64::from(self.first_of_server) + PRIOR_FIRST_USES)
    }
}

/// A tool that matched the user's words. The journal keeps these, so that we can learn how they turn out.
#[derive(Clone, Debug)]
pub struct Guess {
    /// A short hash of the tool's name.
    pub tool: u32,
    pub rank: u8,
}

impl Guess {
    /// Whether this is a guess at the tool with that name.
    pub fn is_of(&self, tool: &str) -> bool {
        self.tool == short_hash(tool)
    }
}

fn short_hash(name: &str) -> u32 {
    u128::from_le_bytes(Digest::default().tagged(name).0) as u32
}

/// What the user's words suggest.
#[derive(Default)]
pub struct Preload {
    /// Every match with its weight, whether it is loaded or not, as we learn from both.
    pub guesses: Vec<(Guess, f32)>,
    /// The tools to load now.
    pub load: Vec<usize>,
}

/// Weighs loads that the model has not asked for.
pub(super) struct Preloader<'a> {
    planner: &'a Planner<'a>,
    history: UseHistory<'a>,
    odds: &'a Odds,
    costs: Costs,
}

/// What suggests that one tool will be used after another.
#[derive(Default)]
struct CompanionEvidence {
    /// The chance that comes from sharing a server.
    prior: f64,
    /// The conversations in which it did follow.
    followed: f64,
}

impl<'a> Preloader<'a> {
    pub fn new(planner: &'a Planner<'a>) -> Self {
        Self { planner, history: planner.history(), odds: &planner.statistics.odds, costs: planner.costs() }
    }

    pub fn for_text(&self, text: &str, is_unseen: impl Fn(usize) -> bool) -> Preload {
        let catalog = self.planner.catalog;
        let chances = self.history.chances();
        let usual_weight = (chances.iter().sum::<f64>() / chances.len() as f64).powf(POPULARITY_EXPONENT);
        let guessing_works = self.odds.right_guesses() >= MIN_RIGHT_GUESSES;

        let mut preload = Preload::default();
        let mut total_gain = 0.0;
        for (place, (tool, _)) in catalog.search(text, MAX_MATCHES).into_iter().enumerate() {
            let Some(rank) = RANK_ENDS.iter().position(|&end| place < end) else { break };
            let weight = chances[tool].powf(POPULARITY_EXPONENT);
            let guess = Guess { tool: short_hash(&catalog.tools[tool].name), rank: rank as u8 };
            preload.guesses.push((guess, weight as f32));

            let gain = self.gain(tool, self.odds.guess_chance(rank, weight, usual_weight));
            if guessing_works && gain > 0.0 && is_unseen(tool) {
                preload.load.push(tool);
                total_gain += gain;
            }
        }
        if total_gain < PRELOAD_TOKENS * self.costs.loaded_token {
            preload.load.clear();
        }
        preload
    }

    pub fn companions(&self, asked: &[usize], is_unseen: impl Fn(usize) -> bool) -> Vec<usize> {
        // A candidate is judged by the one asked tool that makes it likeliest.
        let mut best_chances = BTreeMap::<usize, f64>::new();
        for &tool in asked.iter().take(MAX_COMPANIONS) {
            let uses = self.history.by_all_agents(tool).map_or(0.0, |history| f64::from(history.used));
            for (candidate, evidence) in self.companion_evidence(tool) {
                let chance =
                    (evidence.followed + evidence.prior * SIBLING_PRIOR_WEIGHT) / (uses + SIBLING_PRIOR_WEIGHT);
                let best = best_chances.entry(candidate).or_insert(chance);
                *best = best.max(chance);
            }
        }
        best_chances
            .into_iter()
            .filter(|&(tool, chance)| self.gain(tool, chance) > 0.0 && is_unseen(tool) && !asked.contains(&tool))
            .map(|(tool, _)| tool)
            .take(MAX_COMPANIONS)
            .collect()
    }

    /// The tools that share a server with `tool`, or that have followed it.
    fn companion_evidence(&self, tool: usize) -> BTreeMap<usize, CompanionEvidence> {
        let mut evidence = self.sibling_evidence(tool);
        if let Some(history) = self.history.by_all_agents(tool) {
            for follower in &history.followers {
                if let Some(candidate) = self.planner.catalog.position(&follower.name) {
                    evidence.entry(candidate).or_default().followed = f64::from(follower.count);
                }
            }
        }
        evidence
    }

    /// Spreads the further uses that we expect of a server over its other tools, by how often each is used.
    fn sibling_evidence(&self, tool: usize) -> BTreeMap<usize, CompanionEvidence> {
        let catalog = self.planner.catalog;
        let mut evidence = BTreeMap::new();
        let Some(group) = catalog.group_of(&catalog.tools[tool].name) else { return evidence };
        let members = group.members.iter().copied().zip(self.history.group_chances(group));
        let siblings: Vec<(usize, f64)> = members.filter(|&(member, _)| member != tool).collect();
        let total_chance: f64 = siblings.iter().map(|(_, chance)| chance).sum();
        for (sibling, chance) in siblings {
            let expected_uses = self.odds.expected_siblings() * chance / total_chance;
            // This is the chance of at least one use, if uses come independently of each other.
            let prior = (1.0 - (-expected_uses).exp()).min(MAX_SIBLING_CHANCE);
            evidence.insert(sibling, CompanionEvidence { prior, followed: 0.0 });
        }
        evidence
    }

    /// The dollars that loading a tool now is expected to save, if it will be used with this chance.
    fn gain(&self, tool: usize, chance: f64) -> f64 {
        let spared = chance * self.costs.hidden_call * SPARED_SHARE_OF_A_CALL;
        let wasted = (1.0 - chance) * self.planner.definition_tokens(tool) * self.costs.loaded_token;
        spared - wasted
    }
}
