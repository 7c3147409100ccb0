//! What a finished request leaves behind: its row, what it taught us, and the means to keep its prefix warm.

use std::sync::Arc;

use bytes::Bytes;

use super::Exchange;
use crate::base::digest::Digest;
use crate::base::label;
use crate::cache::forecast::CacheEntry;
use crate::conversation::context::Purpose;
use crate::conversation::failure::Failure;
use crate::conversation::journal::Recovery;
use crate::conversation::prompt::markers::shared_prefix_keys;
use crate::ledger::account::tail_lifetime;
use crate::ledger::row::{Outcome, Row, Treatment};
use crate::model::charge::Charge;
use crate::model::tokens::TokenKind;
use crate::planner::observation::{FirstUse, Observation, Opening};
use crate::planner::rates::WritePrice;
use crate::planner::reuse::Tail;
use crate::wire::dialect::Adjustment;
use crate::wire::outline::Message;

/// How a request ended.
pub struct Settlement {
    /// All of the request's row but its id, its status and its timings, which only the server knows.
    pub row: Row,
    /// Our own error, if the request ended in one.
    pub failure: Option<Failure>,
    /// `None` unless the upstream accepted a request for the model to generate.
    pub accepted: Option<Aftermath>,
}

/// What follows from a request that the model has worked on.
pub struct Aftermath {
    /// `None` for a conversation that we do not plan for.
    pub observation: Option<Observation>,
    /// Whether the conversation would break if its next request did not come through us.
    pub depends_on_us: bool,
    /// `None` if keep-warm is off, or has nothing to renew.
    pub renewal: Option<Renewal>,
}

/// A request that does nothing but keep a conversation's prefix in the cache.
pub struct Renewal {
    pub body: Bytes,
    pub betas: Vec<&'static str>,
    /// The cache entries that it renews.
    pub entries: Vec<CacheEntry>,
    /// What it would cost to write them again.
    pub write: WritePrice,
    /// How many tokens it should read.
    pub tokens: u64,
}

impl Settlement {
    pub(super) fn new(exchange: &Exchange, outcome: Outcome, failure: Option<Failure>) -> Self {
        let mut row = describe(exchange, outcome);
        let mut accepted = None;
        if exchange.bill.is_open() {
            add_prices(exchange, &mut row);
            if exchange.context.purpose == Purpose::Generate {
                add_cache_use(exchange, &mut row);
                add_tool_use(exchange, &mut row);
                let can_renew = outcome == Outcome::Ok && exchange.context.caller.can_keep_warm;
                accepted = Some(Aftermath {
                    observation: (row.treatment != Treatment::Passed).then(|| observe(exchange, &row)),
                    depends_on_us: exchange.reply.depends_on_us(),
                    renewal: if can_renew { renewal(exchange) } else { None },
                });
            }
        }
        Self { row, failure, accepted }
    }
}

/// What is known of any request, whether or not the upstream accepted it.
fn describe(exchange: &Exchange, outcome: Outcome) -> Row {
    let Exchange { context, reply, bill, .. } = exchange;
    let state = reply.state();
    let resident = match &reply.draft.plan {
        Some(plan) => plan.resident.len(),
        None => context.request.toolset.list.ends.len(),
    };
    let mut row = Row {
        outcome,
        agent: state.agent,
        conversation: state.conversation,
        treatment: state.treatment,
        recovered: state.recovery.and_then(Recovery::code).is_some(),
        tools_resident: resident as u32,
        tools_deferred: context.catalog.tools.len().saturating_sub(resident) as u32,
        ..Row::default()
    };
    // Anyone can make up a model's name or a key, and each would be a new label in the metrics. So a name counts only
    // once the upstream has accepted it.
    if bill.is_open() || context.history.latest.is_some() || context.statistics.read().all.requests > 0.0 {
        let model = if context.request.model.is_empty() { &bill.served_by } else { &context.request.model };
        row.model = label(model).into();
        row.tenant = context.caller.tenant_name.clone();
    }
    row
}

fn add_prices(exchange: &Exchange, row: &mut Row) {
    let Exchange { context, account, bill, .. } = exchange;
    row.hidden_calls = bill.calls().saturating_sub(1);
    let (Some(first), Some(last)) = (bill.known().next(), bill.known().next_back()) else { return };
    row.tokens = Some(bill.total_tokens());
    row.cache_reported = bill.known().any(|charge| charge.usage.cache_reported);
    row.dollars = bill.known().map(|charge| charge.dollars).sum();
    row.direct_dollars = row.dollars;
    let differs_from_direct = account.direct.is_some() || bill.known().count() > 1;
    // There is no estimate where the upstream states a price that our table lacks, and then no saving is claimed.
    if differs_from_direct
        && context.purpose == Purpose::Generate
        && row.dollars.is_some()
        && let Some(estimate) = account.direct_dollars(first, last)
    {
        row.direct_dollars = Some(estimate);
    }
}

fn add_cache_use(exchange: &Exchange, row: &mut Row) {
    let Exchange { context, account, bill, .. } = exchange;
    let chain = &account.sent.chain;
    let estimator = bill.first().map_or(account.estimator, |first| account.fitted(first));
    row.opens = context.history.latest.is_none();
    row.miss = bill.first().and_then(|first| account.miss(first));
    row.prefix = chain.head.checked_sub(1).map(|last| chain.key(last)).unwrap_or_default();
    row.prefix_tokens = estimator.first(chain, chain.head);
    row.context_tokens = bill.last().map_or(0, |last| last.usage.tokens.prompt());
    row.lifetime = tail_lifetime(chain);
}

fn add_tool_use(exchange: &Exchange, row: &mut Row) {
    let Exchange { context, caches, reply, bill, .. } = exchange;
    row.tools_loaded = reply.recorder.entry.loaded_tools().count() as u32;
    row.calls.clone_from(&reply.gate.proposals);
    if (row.opens || reply.draft.decisions.tools_changed) && !context.catalog.tools.is_empty() {
        row.offer = Some(caches.plans.offer(reply.draft.plan.as_deref(), &context.catalog));
    }
    if reply.draft.plan.is_none() {
        row.optimized_dollars = bill.first().and_then(|first| shadow_dollars(exchange, first));
    }
}

/// What the request would have cost if we had optimised it, with a hidden call for any tool that had to be loaded.
fn shadow_dollars(exchange: &Exchange, first: &Charge) -> Option<f64> {
    let Exchange { context, account, reply, .. } = exchange;
    let plan = reply.draft.pinned.as_ref()?;
    let mut dollars = account.shadow_dollars(first)?;
    let mut first_uses = reply.gate.proposals.iter().filter(|call| call.first_use);
    if plan.loader.is_some() && first_uses.any(|call| plan.resident(&call.tool).is_none()) {
        dollars += context.planner(&context.statistics.read(), reply.state().agent).call_price();
    }
    Some(dollars)
}

/// What the planner learns from the request.
fn observe(exchange: &Exchange, row: &Row) -> Observation {
    let Exchange { context, account, reply, bill, .. } = exchange;
    let state = reply.state();
    let decisions = &reply.draft.decisions;
    // We learn about the prompt that we send, or would send if we did more than observe.
    let chain = &account.shadow.as_ref().unwrap_or(&account.sent).chain;
    let opening = row.opens.then(|| Opening {
        catalog: context.catalog.clone(),
        system: context.request.instructions().map(Message::digest).fold(Digest::default(), Digest::then),
        layout: decisions.layout.clone(),
    });
    // Only the usage of one pass over a prompt that we saw whole says how many tokens a byte makes.
    let plain_call = bill.first().filter(|first| !account.provider_holds_history && !first.usage.looped);
    Observation {
        agent: state.agent,
        at: context.caller.now,
        opening,
        added: decisions.added.clone(),
        shared: if account.provider_holds_history { Default::default() } else { shared_prefix_keys(chain, state.turn) },
        tail: observe_tail(exchange),
        context: state.footprint.tokens.into(),
        hidden: (row.hidden_calls, bill.hidden_output()),
        uses: first_uses(exchange),
        guesses: decisions.guesses.clone(),
        spent: row.optimized_dollars.or(row.dollars).zip(row.direct_dollars),
        sample: plain_call.and_then(|call| account.estimator.sample(&account.sent.chain, call.usage.tokens.prompt())),
    }
}

/// How much of the conversation's last prompt this request sent again, and after what pause.
fn observe_tail(exchange: &Exchange) -> Tail {
    let account = &exchange.account;
    let state = exchange.reply.state();
    let chain = &account.shadow.as_ref().unwrap_or(&account.sent).chain;
    let extended = account
        .previous
        .as_ref()
        .filter(|previous| account.provider_holds_history || previous.extent_in(chain).is_some());
    let shared_tokens = account.estimator.first(chain, chain.head);
    let repeated = extended.map_or(0, |previous| u64::from(previous.tokens).saturating_sub(shared_tokens));
    Tail {
        turn: state.turn,
        pause: extended.map(|previous| account.at.since(previous.at)),
        repeated,
        new: u64::from(state.footprint.tokens).saturating_sub(shared_tokens + repeated),
    }
}

/// The tools that the conversation called for the first time in this request.
fn first_uses(exchange: &Exchange) -> Vec<FirstUse> {
    let Some(called) = exchange.reply.gate.tools_called() else { return Vec::new() };
    let guesses = &exchange.reply.state().guesses;
    let first_use = |tool: &Arc<str>| FirstUse {
        tool: tool.clone(),
        after: called.all.iter().filter(|other| *other != tool).rev().take(MAX_EARLIER_TOOLS).cloned().collect(),
        rank: guesses.iter().find(|guess| guess.is_of(tool)).map(|guess| guess.rank),
    };
    called.all[called.before..].iter().map(first_use).collect()
}

/// Returns `None` if the API has no request that only renews the cache, or the provider holds nothing to renew.
fn renewal(exchange: &Exchange) -> Option<Renewal> {
    let Exchange { context, account, reply, bill, .. } = exchange;
    if reply.draft.plan.is_none() || account.provider_holds_history || !context.request.options.can_prewarm {
        return None;
    }
    let lifetime = tail_lifetime(&account.sent.chain)?;
    let used = bill.last()?.usage.tokens;
    let tokens = used[TokenKind::Read] + used.written();
    if tokens == 0 {
        return None;
    }
    let mut prompt = reply.draft.prompt.clone();
    prompt.adjust(&context.request, Adjustment::Prewarm);
    let entries = if account.hidden.is_empty() { &account.sent.forecast.stores } else { &account.hidden };
    Some(Renewal {
        body: prompt.write(&context.request)?.into_bytes(),
        betas: exchange.betas(),
        entries: entries.clone(),
        write: context.list_rates().write(Some(lifetime)),
        tokens,
    })
}

/// How many of the tools that were called before it a first use is related to.
const MAX_EARLIER_TOOLS: usize = 12;
