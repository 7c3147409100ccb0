//! What the planner learns from a request that the upstream has accepted.

use std::sync::Arc;

use super::Exchange;
use crate::base::digest::Digest;
use crate::cache::chain::PrefixChain;
use crate::conversation::prompt::agent_guess::prompt_beginnings;
use crate::conversation::prompt::markers::shared_prefix_keys;
use crate::ledger::row::Row;
use crate::planner::exposure::Exposure;
use crate::planner::habits::HabitsSeen;
use crate::planner::observation::{FirstUse, Observation, Opening};
use crate::planner::reuse::Tail;
use crate::wire::outline::Message;

pub fn observe(exchange: &Exchange, row: &Row) -> Observation {
    let Exchange { context, account, reply, bill, .. } = exchange;
    let state = reply.state();
    let decisions = &reply.draft.decisions;
    let chain = planned_chain(exchange);
    let opening = row.opens.then(|| Opening {
        catalog: context.catalog.clone(),
        system: context.request.instructions().map(Message::digest).fold(Digest::default(), Digest::then),
        prompt_beginnings: if context.caller.agent_name.is_empty() { prompt_beginnings(context) } else { Vec::new() },
        layout: decisions.layout.clone(),
        exposures: opening_exposures(exchange),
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
        habits: HabitsSeen {
            is_compared: chain.ending.repeat.is_some(),
            note: chain.ending.repeat.and_then(|repeat| repeat.note),
            has_respelled: decisions.spelling.has_changed,
        },
        context: state.footprint.tokens.into(),
        hidden: (row.hidden_calls, bill.hidden_output()),
        uses: first_uses(exchange),
        guesses: decisions.guesses.clone(),
        spent: row.optimized_dollars.or(row.dollars).zip(row.direct_dollars),
        sample: plain_call.and_then(|call| account.estimator.sample(&account.sent.chain, call.usage.tokens.prompt())),
    }
}

/// Notes what the conversation's next request will be compared with.
pub fn note_sightings(exchange: &Exchange) {
    let sightings = &exchange.caches.sightings;
    sightings.note_ending(planned_chain(exchange), exchange.account.at);
    if let Some(call) = exchange.reply.draft.decisions.spelling.newest {
        sightings.note_spelling(call);
    }
}

/// We learn about the prompt that we send, or would send if we did more than observe.
fn planned_chain(exchange: &Exchange) -> &PrefixChain {
    &exchange.account.shadow.as_ref().unwrap_or(&exchange.account.sent).chain
}

/// How much of the conversation's last prompt this request sent again, and after what pause.
fn observe_tail(exchange: &Exchange) -> Tail {
    let account = &exchange.account;
    let state = exchange.reply.state();
    let chain = planned_chain(exchange);
    let extended = account
        .previous
        .as_ref()
        .filter(|previous| account.provider_holds_history || previous.extent_in(chain).is_some());
    // The journal may not know a conversation whose last request ended in a note.
    let (since, sent_before) = match (extended, chain.ending.repeat) {
        (Some(previous), _) => (Some(previous.at), u64::from(previous.tokens)),
        (None, Some(repeat)) => (Some(repeat.at), account.estimator.first(chain, repeat.segments)),
        (None, None) => (None, 0),
    };
    let shared_tokens = account.estimator.first(chain, chain.head);
    let repeated = sent_before.saturating_sub(shared_tokens);
    Tail {
        turn: state.turn.max(chain.ending.turn),
        pause: since.map(|since| account.at.since(since)),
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
        exposure: exposure(exchange, tool),
    };
    called.all[called.before..].iter().map(first_use).collect()
}

/// How a new conversation presents each tool of its catalog.
fn opening_exposures(exchange: &Exchange) -> Vec<Option<Exposure>> {
    let catalog = &exchange.context.catalog;
    let mut exposures: Vec<_> = catalog.tools.iter().map(|tool| exposure(exchange, &tool.name)).collect();
    // A history that is new to us may hold calls already, and those tools can have no first use.
    for tool in exchange.context.tools_called().iter().filter_map(|name| catalog.position(name)) {
        exposures[tool] = None;
    }
    exposures
}

/// How the conversation presents a tool. Returns `None` if the request forces it, or it came after the plan was made.
fn exposure(exchange: &Exchange, tool: &str) -> Option<Exposure> {
    let draft = &exchange.reply.draft;
    if exchange.context.request.options.forced.iter().any(|forced| forced == tool) {
        return None;
    }
    // A conversation that we do not optimise has a plan too, which says what tools it began with.
    let pinned = draft.pinned.as_ref()?;
    if pinned.resident(tool).is_some() {
        return Some(Exposure::InSight);
    }
    if !pinned.defers(tool) {
        return None;
    }
    let is_deferred = draft.plan.as_ref().is_some_and(|plan| plan.defers(tool));
    Some(if is_deferred { Exposure::Deferred } else { Exposure::InSight })
}

/// How many of the tools that were called before it a first use is related to.
const MAX_EARLIER_TOOLS: usize = 12;
