//! Loads tools before the model asks for them, with a hidden turn that we write ourselves.

use super::is_vendors_own_model;
use super::plan::Plan;
use crate::conversation::context::Context;
use crate::conversation::journal::knowledge::ToolKnowledge;
use crate::conversation::journal::{ConversationState, Slot, Turn};
use crate::conversation::reply::loader::ToolLoader;
use crate::planner::Planner;
use crate::planner::likely::Guess;
use crate::wire::call::Call;
use crate::wire::outline::{BlockKind, Message, Role};

/// How many bytes of a user's message are read for their words.
const OPENING_BYTES: usize = 2000;

/// What is loaded ahead of a request.
#[derive(Default)]
pub struct PreloadTurn {
    /// The turn that loads the tools. `None` if no tool is worth it.
    pub turn: Option<Turn>,
    /// The tools that match the user's words, each with its weight. `None` if the request has no new words to go by.
    pub guesses: Option<Vec<(Guess, f32)>>,
}

/// Chooses the tools that the request forces, or else those that the user's words make likely.
pub fn choose(
    context: &Context,
    plan: &Plan,
    knowledge: &ToolKnowledge,
    planner: &Planner,
    state: &ConversationState,
) -> PreloadTurn {
    let mut preload = PreloadTurn::default();
    let Some(loader) = ToolLoader::new(context, plan, knowledge) else { return preload };
    if context.request.options.own_turns_only || context.request.options.compacts {
        return preload;
    }
    let forced = context.request.options.forced.iter().filter_map(|name| context.catalog.position(name));
    let mut tools: Vec<usize> = forced.filter(|tool| loader.is_unseen(*tool)).collect();
    if tools.is_empty()
        && let Some(message) = words_to_guess_from(context)
    {
        let mut likely = planner.preload(&message.opening(OPENING_BYTES), |tool| loader.is_unseen(tool));
        let called = context.tools_called();
        likely.guesses.retain(|(guess, _)| !called.iter().any(|tool| guess.is_of(tool)));
        preload.guesses = Some(likely.guesses);
        tools = likely.load;
    }
    if !tools.is_empty() {
        preload.turn = Some(load_turn(context, &loader, &tools, state));
    }
    preload
}

/// The user's newest message, if the request ends in one and we may guess from it.
fn words_to_guess_from(context: &Context) -> Option<&Message> {
    // Other makers' models may demand a signature or reasoning with every call, and a call that we write has neither.
    if !context.settings().deferral.preload || !is_vendors_own_model(context) {
        return None;
    }
    let last = context.request.messages.last()?;
    let has_results = last.parts().iter().any(|part| part.kind == BlockKind::Result);
    (last.role() == Role::User && !has_results).then_some(last)
}

/// A turn in which the model seems to have loaded these tools.
fn load_turn(context: &Context, loader: &ToolLoader, tools: &[usize], state: &ConversationState) -> Turn {
    let api = context.api();
    // The call's id follows from the prompt, so that a request that is sent twice reads the cache the second time.
    let seed = context.history.hash_before_reply.whole.tagged(state.turn.to_le_bytes());
    let id = format!("{}{}", seed.short(), seed.then(seed).short());
    let names: Vec<&str> = tools.iter().map(|tool| &*context.catalog.tools[*tool].name).collect();
    let arguments = serde_json::json!({"names": names}).to_string();
    let block = api.dialect().call(&id, &loader.names.load, &arguments);
    let result = Some(loader.disclose(&Call::read(api, block.value()).id, tools));
    Turn { slots: vec![Slot::Hidden { block, result }], follow_up: Vec::new() }
}
