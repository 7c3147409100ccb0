//! Chooses how long each part of a prompt stays in the provider's cache.

use super::markers::MarkerPlacer;
use crate::cache::chain::{PrefixChain, SharedPrefix};
use crate::ledger::account::ModelledPrompt;
use crate::model::tokens::Lifetime;
use crate::planner::Planner;
use crate::planner::breakpoints::{self, Evidence, WantedLifetimes};
use crate::wire::prompt::Prompt;

impl MarkerPlacer<'_> {
    pub(super) fn wanted_lifetimes(&self, chain: &PrefixChain) -> WantedLifetimes {
        WantedLifetimes {
            shared: SharedPrefix::ALL.map(|prefix| self.shared_lifetime(chain, prefix)),
            tail: self.tail_lifetime(self.turn.max(chain.ending.turn)),
            may_add: self.context.settings().add_breakpoints && !self.context.request.options.explicit_only,
        }
    }

    /// The best lifetime for a prefix that conversations share. `None` if caching it does not pay.
    fn shared_lifetime(&self, chain: &PrefixChain, prefix: SharedPrefix) -> Option<Lifetime> {
        let rates = &self.planner.rates;
        let workload = self.planner.statistics.workload(self.planner.agent);
        let pauses = &workload.shared[prefix as usize];
        let is_long = |end: usize| self.planner.estimator.tokens(chain, end) >= LONG_LIST_TOKENS;
        match prefix {
            SharedPrefix::Loader if chain.shared[prefix as usize].is_some_and(is_long) => {
                pauses.best_for_lasting(rates)
            }
            SharedPrefix::Opening if self.turn > 0 || !pauses.has_returned() => None,
            _ if workload.is_ahead() => pauses.best(rates),
            // With no savings in hand, a long lifetime that did not pay would make us dearer than going direct.
            _ => pauses.best(&rates.with_premium_times(WARY_ODDS)),
        }
    }

    /// The best lifetime for the end of the prompt, which only this conversation's next request will read.
    fn tail_lifetime(&self, turn: u32) -> Option<Lifetime> {
        let now = self.context.caller.now;
        let rates = &self.planner.rates;
        let short = rates.short.lifetime;
        let best = self.planner.statistics.workload(self.planner.agent).tails.best(turn, self.has_paused(), rates)?;
        // The long lifetime is paid for on every token, while keep-warm's renewals are paid for only in the pauses.
        if self.context.caller.can_keep_warm && self.context.request.options.can_prewarm {
            return Some(best.min(short));
        }
        // To lengthen the life of an entry that is still cached, the provider would write the whole prefix again.
        if let Some(previous) = self.previous
            && let Some(lifetime) = previous.lifetime
            && now.since(previous.at) < lifetime.duration()
        {
            return Some(best.min(lifetime));
        }
        Some(best)
    }

    /// Whether the conversation has outlasted the short lifetime once.
    fn has_paused(&self) -> bool {
        let short = self.planner.rates.short.lifetime;
        self.previous.is_some_and(|previous| previous.has_paused_by(self.context.caller.now, short))
    }

    /// A long lifetime is a bet. This shortens the tail's, and then the shared prefixes', until the workload can afford
    /// to lose what they add to this request's price.
    pub(super) fn keep_within_stake(
        &self,
        prompt: &Prompt,
        chain: &PrefixChain,
        wanted: &mut WantedLifetimes,
        evidence: Evidence,
    ) {
        let Planner { rates, estimator, .. } = self.planner;
        let Some(long) = rates.long.filter(|long| wanted.has(long.lifetime)) else { return };
        let workload = self.planner.statistics.workload(self.planner.agent);
        let prompt_tokens = estimator.total(chain) as f64;
        let allowed = workload.allowed_stake(prompt_tokens * rates.input);
        if prompt_tokens * long.price <= allowed {
            return;
        }
        if wanted.tail == Some(long.lifetime) && self.is_good_bet(chain) {
            return;
        }
        let price = |wanted: &WantedLifetimes| {
            let mut chain = chain.clone();
            breakpoints::place(&mut chain, &mut prompt.marker_edits.clone(), wanted, evidence, estimator);
            let ModelledPrompt { chain, forecast } = self.forecast(chain);
            self.context.list_rates().price_of_prompt(&forecast.tokens(&chain, estimator))
        };
        let short_tail = wanted.with_tail_up_to(rates.short.lifetime);
        let all_short = short_tail.with_shared_up_to(rates.short.lifetime);
        let highest_price = price(&all_short) + allowed;
        let affordable = [*wanted, short_tail].into_iter().find(|choice| price(choice) <= highest_price);
        *wanted = affordable.unwrap_or(all_short);
    }

    /// Whether the long lifetime for the tail is worth any stake. A long session pays its premiums for many requests
    /// before a pause repays them, so a limit on the stake would stop it just before it wins.
    fn is_good_bet(&self, chain: &PrefixChain) -> bool {
        let Planner { rates, estimator, statistics, agent, .. } = self.planner;
        let tail_tokens = estimator.total(chain) - estimator.first(chain, chain.head);
        if self.has_paused() && tail_tokens >= LONG_SESSION_TOKENS {
            return true;
        }
        let tails = &statistics.workload(*agent).tails;
        tails.best(self.turn, self.has_paused(), &rates.with_premium_times(SAFE_ODDS)) > Some(rates.short.lifetime)
    }
}

/// From this size on, the loader's list of names is worth a long lifetime before any pause has been seen.
const LONG_LIST_TOKENS: u64 = 1500;

/// With no savings in hand, a shared prefix gets the long lifetime only if that should pay so many times over.
const WARY_ODDS: f64 = 4.0;

/// A long lifetime for the tail that should pay so many times over is taken whatever it puts at stake.
const SAFE_ODDS: f64 = 2.0;

/// So is one for a history of this size, once its own user has come back from a pause.
const LONG_SESSION_TOKENS: u64 = 20_000;
