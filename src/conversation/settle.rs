//! What a finished request leaves behind: its row, what it taught us, and the means to keep its prefix warm.

use std::sync::Arc;

use bytes::Bytes;

use super::entry::{Recovery, Standing};
use super::exchange::Exchange;
use super::outlook::shared_keys;
use crate::base::digest::Digest;
use crate::cache::forecast::CacheEntry;
use crate::ledger::account::tail_lifetime;
use crate::ledger::row::Row;
use crate::model::charge::Charge;
use crate::model::tokens::TokenKind;
use crate::planner::likely::FirstUse;
use crate::planner::rates::WritePrice;
use crate::planner::reuse::Tail;
use crate::planner::statistics::{Observation, Opening};
use crate::wire::endpoint::Purpose;
use crate::wire::outline::Message;

/// A request that only renews a conversation's prefix.
pub struct Renewal {
    pub body: Bytes,
    pub stores: Vec<CacheEntry>,
    pub write: WritePrice,
    pub tokens: u64,
}

impl Exchange {
    /// Fills in what is known of any request, accepted or not.
    pub fn describe(&self, row: &mut Row) {
        let (state, context) = (&self.recorder.entry.state, &self.context);
        (row.agent, row.conversation, row.treatment) = (state.agent, state.conversation, state.standing.treatment());
        row.recovered = state.recovery.and_then(Recovery::code).is_some();
        let resident =
            self.draft.plan.as_ref().map_or(context.request.toolset.list.ends.len(), |plan| plan.resident.len());
        row.tools_resident = resident as u32;
        row.tools_deferred = context.catalog.tools.len().saturating_sub(resident) as u32;
    }

    /// Whether the conversation would break, or lose its reasoning, without us.
    pub fn depends_on_us(&self) -> bool {
        self.draft.plan.as_ref().is_some_and(|plan| plan.loader.is_some()) || !self.draft.writer.ours.is_empty()
    }

    /// Completes the row of a request that the upstream accepted.
    pub fn settle(&mut self, row: &mut Row) -> Option<Observation> {
        self.price(row);
        if self.context.purpose != Purpose::Generate {
            return None;
        }
        let (context, account, chain) = (&self.context, &self.account, &self.account.sent.chain);
        let (first, last) =
            (self.charges.first().and_then(Option::as_ref), self.charges.last().and_then(Option::as_ref));
        let estimator = first.map_or(account.estimator, |first| account.fitted(first));
        row.opens = context.history.latest.is_none();
        row.miss = first.and_then(|first| account.miss(first));
        row.prefix = chain.head.checked_sub(1).map(|last| chain.key(last)).unwrap_or_default();
        row.prefix_tokens = estimator.first(chain, chain.head);
        row.context_tokens = last.map_or(0, |last| last.usage.tokens.prompt());
        row.lifetime = tail_lifetime(chain);
        row.tools_loaded = self.recorder.entry.loaded().count() as u32;
        if (row.opens || self.draft.tools_changed) && !context.catalog.tools.is_empty() {
            row.offer = Some(context.memory.shelf.offer(self.draft.plan.as_deref(), &context.catalog));
        }
        row.calls = std::mem::take(&mut self.gate.proposals);
        if let Some((plan, first)) = self.draft.pinned.as_ref().filter(|_| self.draft.plan.is_none()).zip(first) {
            let loads = plan.loader.is_some()
                && row.calls.iter().any(|call| call.first_use && plan.resident(&call.tool).is_none());
            let call = if loads { context.planner(&context.statistics.read(), row.agent).call_price() } else { 0.0 };
            row.optimized_dollars = account.shadow_dollars(first).map(|dollars| dollars + call);
        }
        (self.recorder.entry.state.standing != Standing::Passed).then(|| self.observe(row, first))
    }

    /// `None` where the API has no such request, or the provider holds nothing to renew.
    pub fn renewal(&self) -> Option<Renewal> {
        let (request, account) = (&self.context.request, &self.account);
        let lifetime = tail_lifetime(&account.sent.chain).filter(|_| self.draft.plan.is_some() && !account.partial)?;
        let mut prompt = self.draft.prompt.clone();
        request.options.can_prewarm.then_some(())?;
        prompt.adjust(request, crate::wire::dialect::Adjustment::Prewarm);
        Some(Renewal {
            body: prompt.write(request)?.into_bytes(),
            stores: if account.hidden.is_empty() { &account.sent.forecast.stores } else { &account.hidden }.clone(),
            write: self.context.list_rates().write(Some(lifetime)),
            tokens: self
                .charges
                .last()?
                .as_ref()
                .map(|last| last.usage.tokens[TokenKind::Read] + last.usage.tokens.written())
                .filter(|cached| *cached > 0)?,
        })
    }

    fn price(&self, row: &mut Row) {
        let known: Vec<&Charge> = self.charges.iter().flatten().collect();
        row.hidden_calls = self.charges.len().saturating_sub(1) as u32;
        let Some((first, last)) = known.first().zip(known.last()) else { return };
        row.tokens = Some(self.total());
        row.cache_reported = known.iter().any(|charge| charge.usage.cache_reported);
        row.dollars = known.iter().map(|charge| charge.dollars).sum();
        let estimated = self.context.purpose == Purpose::Generate && (self.account.direct.is_some() || known.len() > 1);
        // Where the upstream states a price that we have no table for, no saving is claimed.
        row.direct_dollars = estimated
            .then(|| self.account.direct_dollars(first, last))
            .flatten()
            .filter(|_| row.dollars.is_some())
            .or(row.dollars);
    }

    fn observe(&self, row: &Row, first: Option<&Charge>) -> Observation {
        let (context, account, state) = (&self.context, &self.account, &self.recorder.entry.state);
        let (chain, estimator) = (&account.shadow.as_ref().unwrap_or(&account.sent).chain, &account.estimator);
        let previous =
            account.previous.as_ref().filter(|footprint| account.partial || footprint.extent_in(chain).is_some());
        let head = estimator.first(chain, chain.head);
        let repeated = previous.map_or(0, |footprint| u64::from(footprint.tokens).saturating_sub(head));
        let hidden = self.charges.iter().rev().skip(1).flatten().map(|charge| charge.tokens[TokenKind::Output]);
        let [before, now] = self.gate.used().unwrap_or_default();
        let first_use = |tool: &Arc<str>| FirstUse {
            tool: tool.clone(),
            after: before.iter().chain(now).filter(|other| *other != tool).rev().take(MOST_BEFORE).cloned().collect(),
            rank: state.guesses.iter().find(|guess| guess.is_of(tool)).map(|guess| guess.rank),
        };
        Observation {
            agent: state.agent,
            at: context.caller.now,
            opening: row.opens.then(|| Opening {
                catalog: context.catalog.clone(),
                system: context.request.instructions().map(Message::digest).fold(Digest::default(), Digest::then),
                layout: self.draft.layout.clone(),
            }),
            added: self.draft.added.clone(),
            shared: if account.partial { Default::default() } else { shared_keys(chain, state.turn) },
            tail: Tail {
                turn: state.turn,
                pause: previous.map(|footprint| account.at.since(footprint.at)),
                repeated,
                new: u64::from(state.footprint.tokens).saturating_sub(head + repeated),
            },
            context: state.footprint.tokens.into(),
            hidden: (row.hidden_calls, hidden.sum()),
            uses: now.iter().map(first_use).collect(),
            guesses: self.draft.guesses.clone(),
            spent: row.optimized_dollars.or(row.dollars).zip(row.direct_dollars),
            sample: first
                .filter(|first| !account.partial && !first.usage.looped)
                .and_then(|first| estimator.sample(&account.sent.chain, first.usage.tokens.prompt())),
        }
    }
}

const MOST_BEFORE: usize = 12;
