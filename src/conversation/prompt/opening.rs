//! Works out a conversation's state at the start of a request, and how a new conversation is treated.

use super::Attempt;
use super::agent_guess::prompt_beginnings;
use crate::base::digest::Digest;
use crate::conversation::context::Context;
use crate::conversation::journal::ConversationState;
use crate::ledger::row::Treatment;
use crate::planner::statistics::Statistics;
use crate::wire::dialect::Loading;

pub fn conversation_state(context: &Context, statistics: &Statistics, attempt: Attempt) -> ConversationState {
    // Only a policy's budget needs the count to be right for a history that we do not know.
    let calls = if context.caller.policy.is_some() { calls_in_history(context) } else { 0 };
    if let Some(latest) = &context.history.latest {
        return ConversationState {
            // One agent may hand a conversation on to another.
            agent: context.caller.named_agent().unwrap_or(latest.state.agent),
            turn: latest.state.turn + 1,
            calls: calls.max(latest.calls_so_far()),
            fallback: attempt.fallback.or(latest.state.fallback),
            reasoning_repair: attempt.reasoning_repair.or(latest.state.reasoning_repair),
            cleared: context.history.cleared.clone(),
            ..latest.state.clone()
        };
    }
    let agent = context
        .caller
        .named_agent()
        .unwrap_or_else(|| statistics.prompts.agent(&prompt_beginnings(context), context.caller.now));
    let workload = statistics.own_or_all(agent);
    ConversationState {
        steadies_arguments: workload.habits.respells_arguments(workload.requests),
        conversation: context.caller.random,
        treatment: choose_treatment(context, statistics, agent, attempt),
        is_provisional: !context.store_is_up,
        scope: context.history.keys.scope(&context.request),
        account: context.caller.account,
        agent,
        calls,
        fallback: attempt.fallback,
        reasoning_repair: attempt.reasoning_repair,
        ..ConversationState::default()
    }
}

fn choose_treatment(context: &Context, statistics: &Statistics, agent: Digest, attempt: Attempt) -> Treatment {
    let caller = &context.caller;
    let request = &context.request;
    // Only a conversation that we optimise has anything to fall back from.
    if attempt.fallback.is_some() {
        return Treatment::Optimized;
    }
    let has_lost_its_entries = attempt.reasoning_repair.is_some();
    let must_repeat_unknown_request = request.options.retry_token.is_some();
    if caller.body_is_fixed
        || caller.is_subscription
        || request.toolset.repeats_a_name
        || request.options.stands_alone
        || has_lost_its_entries
        || must_repeat_unknown_request
    {
        return Treatment::Passed;
    }
    if caller.only_observes() {
        return Treatment::Observed;
    }
    // Its reasoning, or the provider's copy of it, is bound to a prefix that we must not change.
    let began_without_us = context.history.has_unknown_reasoning() || context.is_continuation();
    // A client that loads tools by their definitions, as Codex does, has already put each tool where it wants it.
    let has_own_layout = request.api.rules().loading == Loading::ByDefinition && request.manages_tools();
    if began_without_us || has_own_layout || request.messages.is_empty() {
        return Treatment::Passed;
    }
    // More tools than the API takes cannot go as they are, whatever deferring them costs.
    if context.has_too_many_tools() {
        return Treatment::Optimized;
    }
    if as_fraction(caller.random) < context.settings().holdout {
        return Treatment::Holdout;
    }
    if statistics.workload(agent).left_alone {
        return Treatment::LeftAlone;
    }
    Treatment::Optimized
}

fn calls_in_history(context: &Context) -> u32 {
    let parts = context.request.messages.iter().flat_map(|message| message.parts());
    parts.filter(|part| part.kind.is_client_call()).count() as u32
}

/// A random digest as a number from 0 to 1.
fn as_fraction(random: Digest) -> f64 {
    f64::from(u128::from_le_bytes(random.0) as u32) / f64::from(u32::MAX)
}
