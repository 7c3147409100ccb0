//! Asks the planner which tools to defer, within what the request, the model and the operator allow.

use std::sync::Arc;

use super::plan::LoadMethod;
use crate::catalog::can_be_listed;
use crate::conversation::context::Context;
use crate::conversation::journal::ConversationState;
use crate::model::Features;
use crate::planner::Planner;
use crate::planner::layout::{Constraints, Layout};
use crate::planner::placement::{Pin, PlacementReason};
use crate::wire::tools::Tool;

/// How a new plan for this request would load its deferred tools.
pub fn load_method(context: &Context) -> LoadMethod {
    if context.api().dialect().native_loading().is_some() && context.model.features.has(Features::DEFERRAL) {
        LoadMethod::Native
    } else {
        LoadMethod::Dispatcher
    }
}

/// Why a new plan for this request may defer no tool, if it may not.
pub fn obstacle_to_deferral(context: &Context, state: &ConversationState) -> Option<PlacementReason> {
    let upstream = &context.caller.upstream;
    let is_wanted = context.settings().deferral.is_wanted;
    if !upstream.allows_deferral(is_wanted) {
        let is_agents_choice = is_wanted == Some(false);
        return Some(if is_agents_choice {
            PlacementReason::DeferralOffForAgent
        } else {
            PlacementReason::DeferralOff
        });
    }
    if !context.can_hide() {
        return Some(PlacementReason::NoHiddenTurns);
    }
    if context.request.manages_tools() {
        return Some(PlacementReason::ClientManagesTools);
    }
    // A hidden turn that cannot be stored could not be restored.
    if !context.store_is_up {
        return Some(PlacementReason::StoreDown);
    }
    // The provider's copy of a conversation holds its list of names too, and no other list can go before that.
    if context.is_continuation() || state.must_flatten {
        return Some(PlacementReason::ProviderHoldsHistory);
    }
    if !context.has_too_many_tools()
        && let Some(reason) = why_better_without_loader(context)
    {
        return Some(reason);
    }
    // Where a vendor's API can load tools, a model that lacks the feature is too old to trust with the dispatcher.
    let api_loads = context.api().dialect().native_loading().is_some();
    if load_method(context) == LoadMethod::Dispatcher && api_loads && upstream.is_vendor() {
        return Some(PlacementReason::ModelCannotLoad);
    }
    None
}

fn why_better_without_loader(context: &Context) -> Option<PlacementReason> {
    if let Some(plan) = &context.plan {
        return plan.follows_client.then_some(PlacementReason::EarlierPlan);
    }
    // The model may write a document before it asks for a tool. Once that is streamed, it cannot be taken back.
    let streams_document = context.request.stream && context.request.options.structured_output;
    streams_document.then_some(PlacementReason::StructuredOutput)
}

/// The first feature of a new conversation beside which a hidden turn is not known to be safe.
///
/// A server that only imitates an API has fields of its own, and there deferral is the operator's choice.
pub fn unknown_feature(context: &Context) -> Option<Arc<str>> {
    let upstream = &context.caller.upstream;
    if !upstream.is_vendor() || context.plan.is_some() || context.has_too_many_tools() {
        return None;
    }
    context.request.unsafe_features().find(|feature| !upstream.is_harmless(feature))
}

pub fn choose_layout(context: &Context, planner: &Planner) -> Layout {
    let system_parts = context.request.instructions().flat_map(|message| message.parts());
    let system_bytes: f64 = system_parts.map(|part| f64::from(part.weight)).sum();
    let constraints = Constraints {
        pinned: &pins(context),
        forced: &tools_in_use(context),
        system_tokens: system_bytes * planner.estimator.text,
    };
    planner.choose(&constraints, context.caller.now)
}

/// The tools that this conversation has called or loaded, or that the request forces. They must be resident, because a
/// load holds only under its own plan and the model would go on counting on it.
fn tools_in_use(context: &Context) -> Vec<usize> {
    let mut names: Vec<Arc<str>> = context.tools_called();
    names.extend(context.history.entries().flat_map(|entry| entry.loaded_tools()).cloned());
    names.extend(context.request.options.forced.iter().map(|name| name.as_str().into()));
    names.iter().filter_map(|name| context.catalog.position(name)).collect()
}

/// For each tool, its place if that is not the planner's to choose.
fn pins(context: &Context) -> Vec<Option<Pin>> {
    let settings = &context.settings().deferral;
    let catalog = &context.catalog;
    // A harness is taken to be in use if the request offers most of its tools.
    let is_in_use =
        |harness: &&Vec<String>| harness.iter().filter(|name| catalog.get(name).is_some()).count() * 2 > harness.len();
    let always_on: Vec<&str> = settings.always_on.iter().filter(is_in_use).flatten().map(String::as_str).collect();
    let uses_dispatcher = load_method(context) == LoadMethod::Dispatcher;
    let pin = |tool: &Tool| {
        if !can_be_listed(tool) {
            Some(Pin::resident(PlacementReason::NotDeferrable))
        } else if tool.strict && uses_dispatcher {
            // The provider cannot enforce a strict tool's schema on a call that goes through the dispatcher.
            Some(Pin::resident(PlacementReason::Strict))
        } else if let Some(pin) = settings.pin(&tool.name) {
            Some(pin)
        } else if always_on.contains(&&*tool.name) {
            Some(Pin::resident(PlacementReason::Harness))
        } else {
            None
        }
    };
    catalog.tools.iter().map(pin).collect()
}
