//! What to do when the upstream refuses a request in which we have had a hand.

use super::entry::{Recovery, Standing};
use super::exchange::Exchange;
use crate::config::Mode;
use crate::wire::refusal::UpstreamErrorKind;

pub enum Remedy {
    Retry(Recovery),
    /// We could have restored the history, were the store up.
    Unavailable,
}

impl Exchange {
    /// What a 400 for the first call asks of us. `None` passes it on.
    pub fn remedy(&self, body: &[u8]) -> Option<Remedy> {
        let (context, request) = (&self.context, &self.context.request);
        let standing = self.recorder.entry.state.standing;
        let hands_off = context.caller.signed || context.caller.observes || context.caller.config.mode == Mode::Observe;
        let has_kept_prefix = self.draft.plan.as_ref().is_some_and(|plan| !plan.follows);
        let is_policed = context.caller.policy().is_some() && !has_kept_prefix && !request.options.chose_binding;
        let recovery = match UpstreamErrorKind::read(body)? {
            UpstreamErrorKind::Unsupported(field) => {
                let mentions = |bytes: &[u8]| memchr::memmem::find(bytes, field.as_bytes()).is_some();
                let is_new = standing == Standing::Optimized && context.history.latest.is_none();
                let ours =
                    is_new && !mentions(&request.body) && self.body().is_some_and(|sent| mentions(&sent.into_bytes()));
                ours.then_some(Recovery::Untouched)?
            }
            UpstreamErrorKind::UsageUnsupported => {
                let asks = self.draft.plan.is_some() && request.options.lacks_usage;
                asks.then_some(Recovery::WithoutUsage)?
            }
            // A policy has changed the tools of a conversation that has no plan to keep them by.
            UpstreamErrorKind::Unbound if is_policed && request.options.can_drop_reasoning => Recovery::DropUnbound,
            _ if !context.history.has_unknown_reasoning() => return None,
            _ if !context.store_is_up => return Some(Remedy::Unavailable),
            _ if (hands_off && standing != Standing::Optimized) || request.options.chose_binding => return None,
            UpstreamErrorKind::Unbound if request.options.can_drop_reasoning => Recovery::DropUnbound,
            UpstreamErrorKind::Unbound | UpstreamErrorKind::Unpaired => Recovery::StripUnknown,
        };
        (self.recovery() != Some(recovery)).then_some(Remedy::Retry(recovery))
    }
}
