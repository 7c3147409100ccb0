//! What to do when the upstream refuses a request in which we have had a hand.

use crate::conversation::context::Context;
use crate::conversation::journal::Recovery;
use crate::conversation::reply::ReplyBuilder;
use crate::ledger::row::Treatment;
use crate::wire::refusal::UpstreamErrorKind;

/// Our answer to a refusal.
pub enum Remedy {
    /// Draft the request again, in this way.
    Retry(Recovery),
    /// We could have restored the history if the store were up, so the client should try again later.
    WaitForStore,
}

/// Returns `None` if the refusal is not our doing, or we cannot help it. The client then gets it.
pub fn remedy(context: &Context, reply: &ReplyBuilder, error: &[u8]) -> Option<Remedy> {
    let remedy = match UpstreamErrorKind::read(error)? {
        UpstreamErrorKind::Unsupported(field) if only_we_sent(field, context, reply) => {
            Remedy::Retry(Recovery::Untouched)
        }
        UpstreamErrorKind::UsageUnsupported if reply.draft.plan.is_some() && context.request.options.lacks_usage => {
            Remedy::Retry(Recovery::WithoutUsage)
        }
        kind @ (UpstreamErrorKind::Unbound | UpstreamErrorKind::Unpaired) => for_reasoning(kind, context, reply)?,
        _ => return None,
    };
    match remedy {
        Remedy::Retry(recovery) if reply.state().recovery == Some(recovery) => None,
        remedy => Some(remedy),
    }
}

/// Whether the request opens a conversation, and has this field only because we added it.
fn only_we_sent(field: &str, context: &Context, reply: &ReplyBuilder) -> bool {
    let mentions = |bytes: &[u8]| memchr::memmem::find(bytes, field.as_bytes()).is_some();
    reply.state().treatment == Treatment::Optimized
        && context.history.latest.is_none()
        && !mentions(&context.request.body)
        && reply.draft.prompt.write(&context.request).is_some_and(|sent| mentions(&sent.into_bytes()))
}

/// The upstream says that the history's reasoning does not fit what stands before it.
fn for_reasoning(kind: UpstreamErrorKind, context: &Context, reply: &ReplyBuilder) -> Option<Remedy> {
    let options = &context.request.options;
    let upstream_can_drop = kind == UpstreamErrorKind::Unbound && options.can_drop_reasoning;
    // A policy may have changed the tools of a conversation that has no plan to keep its prefix by.
    let keeps_prefix = reply.draft.plan.as_ref().is_some_and(|plan| !plan.follows_client);
    if upstream_can_drop && context.caller.policy.is_some() && !keeps_prefix && !options.chose_binding {
        return Some(Remedy::Retry(Recovery::DropUnbound));
    }
    if !context.history.has_unknown_reasoning() {
        return None;
    }
    if !context.store_is_up {
        return Some(Remedy::WaitForStore);
    }
    let is_hands_off = context.caller.body_is_fixed || context.caller.only_observes();
    if options.chose_binding || (is_hands_off && reply.state().treatment != Treatment::Optimized) {
        return None;
    }
    Some(Remedy::Retry(if upstream_can_drop { Recovery::DropUnbound } else { Recovery::StripUnknown }))
}
