//! Recovers when the upstream refuses a request in which we have had a hand.
//!
//! A refusal costs nothing, so we need not understand it. We send the request again with less and less of our doing:
//! first without our markers, then as the client wrote it. If that is refused too, the fault is the client's.

use crate::conversation::Caches;
use crate::conversation::context::Context;
use crate::conversation::history::writer::ResultForm;
use crate::conversation::journal::{ReasoningRepair, Slot};
use crate::conversation::prompt::{Attempt, Draft};
use crate::conversation::reply::ReplyBuilder;
use crate::ledger::row::{Fallback, Treatment};
use crate::wire::dialect::Adjustment;
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::refusal::Refusal;
use crate::wire::reply::CallSummary;

/// Our answer to a refusal.
#[derive(Clone, Copy)]
pub enum Remedy {
    /// The provider has not stored our hidden turn in its thread, so the next call brings the whole conversation.
    SendWholeThread,
    /// Send the same prompt without our markers and other optional additions.
    DropAdditions,
    /// Draft the request again, in this way.
    Redraft(Attempt),
    /// Stop asking for usage, although an earlier call was accepted with that. The reply matters more than its bill.
    GiveUpUsage,
    /// The request might have been accepted if the store were up, so the client should try again later.
    WaitForStore,
}

/// The next thing to try. Returns `None` if there is none, and the client then gets the error.
pub fn choose(context: &Context, reply: &ReplyBuilder, refusal: Refusal) -> Option<Remedy> {
    if reply.draft.can_send_whole_thread() {
        return Some(Remedy::SendWholeThread);
    }
    // The client's own turn is missing. Its SDK knows this error, and will send the whole conversation.
    if refusal == Refusal::ThreadNotFound {
        return None;
    }
    if store_may_explain(context, refusal) {
        return Some(Remedy::WaitForStore);
    }
    let state = reply.state();
    if let Some(reasoning_repair) = for_reasoning(context, reply, refusal)
        && state.reasoning_repair != Some(reasoning_repair)
        && state.reasoning_repair != Some(ReasoningRepair::Strip)
    {
        return Some(Remedy::Redraft(Attempt { fallback: state.fallback, reasoning_repair: Some(reasoning_repair) }));
    }
    if state.treatment != Treatment::Optimized {
        return None;
    }
    if reply.draft.has_optional_additions(context) {
        return Some(Remedy::DropAdditions);
    }
    let redraft = clients_request(context, reply, refusal).map(Remedy::Redraft);
    redraft.or(reply.draft.upstream_takes_usage.then_some(Remedy::GiveUpUsage))
}

/// Whether reasoning in the prompt was signed against a prefix that only we sent.
pub fn has_bound_reasoning(context: &Context, reply: &ReplyBuilder) -> bool {
    let has_changed_prefix = reply.draft.pinned.as_ref().is_some_and(|plan| plan.loader.is_some())
        || context.history.entries().any(|entry| entry.has_additions() || entry.state.epoch > 0)
        || reply.recorder.entry.has_additions();
    let mut parts = context.request.messages.iter().flat_map(|message| message.parts());
    let in_history = parts.any(|part| part.kind == BlockKind::Reasoning);
    let in_this_reply = reply.recorder.visible().any(|block| block.kind == BlockKind::Reasoning);
    has_changed_prefix && (in_history || in_this_reply)
}

/// Whether the reply may begin anew. It may not once a server tool has run, or the client has had any content.
pub fn can_start_again(reply: &ReplyBuilder, is_streaming: bool) -> bool {
    let is_final = |block: &ContentBlock| {
        is_streaming || matches!(block.kind, BlockKind::ServerCall | BlockKind::ServerResult | BlockKind::Other)
    };
    !reply.recorder.visible().any(is_final)
}

/// Makes the prompt that of `attempt`, followed by the model's turns so far with each load answered in plain words.
pub fn go_on_from_turns(
    context: &Context,
    caches: &Caches,
    reply: &mut ReplyBuilder,
    attempt: Attempt,
    last_call: &CallSummary,
) {
    let (mut draft, fresh) = Draft::new(context, &context.statistics.read(), caches, attempt);
    let entry = &mut reply.recorder.entry;
    entry.state.fallback = fresh.state.fallback;
    entry.state.reasoning_repair = fresh.state.reasoning_repair;
    entry.state.system_pin = None;
    entry.system_update = None;
    entry.notices.clear();
    for slot in entry.turns.iter_mut().flat_map(|turn| &mut turn.slots) {
        if let Slot::Hidden { result: Some(result), .. } = slot {
            result.disclosure = None;
        }
    }
    // The last turn is the one that the refused call would have filled.
    let ended_turns = entry.turns.len() - 1;
    for number in 0..ended_turns {
        let mut blocks: Vec<ContentBlock> = reply.recorder.whole_turn(number).map(|(block, _)| block.clone()).collect();
        if attempt.reasoning_repair == Some(ReasoningRepair::Strip) {
            blocks.retain(|block| block.kind != BlockKind::Reasoning);
        }
        let turn = &reply.recorder.entry.turns[number];
        draft.writer.write_turn(&mut draft.prompt.messages, &blocks);
        draft.writer.write_results(&mut draft.prompt.messages, turn.results(), ResultForm::Plain, &[]);
        draft.writer.write_follow_up(&mut draft.prompt.messages, turn);
    }
    draft.prompt.adjust(&context.request, Adjustment::ContinueFrom(&last_call.unstored()));
    reply.draft = draft;
}

/// Without the store we can neither restore a history that has reasoning, nor defer tools that are too many to send.
fn store_may_explain(context: &Context, refusal: Refusal) -> bool {
    if context.store_is_up {
        return false;
    }
    let names_reasoning = matches!(refusal, Refusal::UnboundReasoning | Refusal::UnpairedReasoning);
    if context.history.has_unknown_reasoning() && (names_reasoning || !context.caller.only_observes()) {
        return true;
    }
    context.has_too_many_tools() && context.history.latest.is_none() && !context.caller.only_observes()
}

/// What to do if the upstream says that the history's reasoning does not fit, and we know why.
fn for_reasoning(context: &Context, reply: &ReplyBuilder, refusal: Refusal) -> Option<ReasoningRepair> {
    let options = &context.request.options;
    let is_about_reasoning = matches!(refusal, Refusal::UnboundReasoning | Refusal::UnpairedReasoning);
    // A client that has chosen what becomes of such reasoning gets what it chose. And after a hidden turn the history
    // has been accepted once already.
    if !is_about_reasoning || options.chose_binding || reply.has_ended_a_call() {
        return None;
    }
    let upstream_can_drop = refusal == Refusal::UnboundReasoning && options.can_drop_reasoning;
    // A policy may have changed the tools of a conversation that has no plan to keep its prefix by.
    let keeps_prefix = reply.draft.plan.as_ref().is_some_and(|plan| !plan.follows_client);
    let is_changed_by_policy = context.caller.policy.is_some() && !keeps_prefix;
    if upstream_can_drop && (is_changed_by_policy || reply.draft.decisions.outgrew_plan) {
        return Some(ReasoningRepair::DropUnbound);
    }
    // We may have lost the entries with which we would have restored the prefix.
    let is_hands_off = context.caller.body_is_fixed || context.caller.only_observes();
    if !context.history.has_unknown_reasoning() || (is_hands_off && reply.state().treatment != Treatment::Optimized) {
        return None;
    }
    Some(if upstream_can_drop { ReasoningRepair::DropUnbound } else { ReasoningRepair::Strip })
}

/// The next way to send the client's own request. Returns `None` if all have been tried, or none can work.
///
/// The reasoning stays at the first try, because many models do not check it against the prefix.
fn clients_request(context: &Context, reply: &ReplyBuilder, refusal: Refusal) -> Option<Attempt> {
    let state = reply.state();
    let fallback = Some(Fallback::ClientsRequest);
    if state.fallback != fallback {
        let is_unchanged = reply.draft.prompt_to_send(context).write(&context.request).is_none();
        let cannot_help = context.has_too_many_tools() || provider_holds_our_turns(context, reply) || is_unchanged;
        return (!cannot_help).then_some(Attempt { fallback, reasoning_repair: state.reasoning_repair });
    }
    let options = &context.request.options;
    let is_repairing = state.reasoning_repair.is_some();
    if !(is_repairing || has_bound_reasoning(context, reply)) || options.chose_binding {
        return None;
    }
    let reasoning_repair = match state.reasoning_repair {
        None if options.can_drop_reasoning && refusal != Refusal::UnpairedReasoning => ReasoningRepair::DropUnbound,
        // The upstream may not know how to drop reasoning by itself, so the last try leaves that out.
        None | Some(ReasoningRepair::DropUnbound) => ReasoningRepair::Strip,
        Some(ReasoningRepair::Strip) => return None,
    };
    Some(Attempt { fallback, reasoning_repair: Some(reasoning_repair) })
}

/// Whether the request continues a history that the provider holds, with things in it that we cannot take out.
fn provider_holds_our_turns(context: &Context, reply: &ReplyBuilder) -> bool {
    let Some(state) = context.server_state() else { return false };
    let has_loader = reply.draft.pinned.as_ref().is_some_and(|plan| plan.loader.is_some());
    context.is_in_thread() || has_loader || !state.hidden_items.is_empty()
}
