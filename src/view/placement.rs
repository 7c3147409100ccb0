//! Says in a few words why a tool is resident or deferred.

use super::words::percent;
use crate::ledger::report::Offered;
use crate::planner::placement::PlacementReason as Why;

/// `used_in` is the share of the report's conversations that called the tool.
pub fn reason(tool: &Offered, used_in: Option<f64>) -> String {
    let setting = if tool.resident { "resident" } else { "deferred" };
    let called = |verdict: &str| match used_in {
        Some(share) => format!("{verdict} (here in {} of conversations)", percent(share)),
        None => verdict.to_owned(),
    };
    let words = match tool.reason {
        Why::Pinned => return format!("pinned by `tools.{setting}`"),
        Why::PinnedForAgent => return format!("pinned by `{setting}` in its `[[agents]]` entry"),
        Why::CalledOften => return called("called too often to be worth loading"),
        Why::CalledRarely => return called("called too rarely to be worth carrying"),
        Why::Unrecorded => "placed by a version that kept no reason",
        Why::Harness => "a harness's own tool, which its prompt takes for granted",
        Why::NotDeferrable => "cannot be deferred: it is not a plain function with a plain name",
        Why::Strict => "cannot be deferred: this API enforces `strict` only on a resident tool",
        Why::DeferredByClient => "the client deferred it",
        Why::Small => "so small that deferring it would save nothing",
        Why::TooLittleEvidence if tool.resident => "too little evidence yet that deferring it would pay",
        Why::TooLittleEvidence => "too little evidence yet that it is called often",
        Why::UsedLessWhenDeferred => "used clearly less when it is deferred",
        Why::CacheMinimum => "without it, the prompt would be too short to be cached",
        Why::LoaderWouldNotPay => "the tools that could be deferred would not pay for the loader",
        Why::ChangeWouldNotPay => "moving it would not yet repay writing a new prefix",
        Why::InUse => "the conversation had called it already, or the request forced it",
        Why::ToolLimit if tool.resident => "the API's limit on tools leaves no room for the loader",
        Why::ToolLimit => "the API takes no more tools",
        Why::DeferralOff => "deferral is off for this upstream (`defer`)",
        Why::DeferralOffForAgent => "deferral is off in its `[[agents]]` entry (`defer`)",
        Why::Suspended => "deferral is suspended, as the upstream kept refusing it",
        Why::Refused => "the upstream refused our changes, so the client's request went as it came",
        Why::UnknownFeature => "the request uses a feature that is not known to be safe (`tools.harmless`)",
        Why::NoHiddenTurns => "the request allows no hidden call, as with a background job or several choices",
        Why::ClientManagesTools => "the client loads tools in its own way",
        Why::StoreDown => "the store was down when the conversation began",
        Why::ProviderHoldsHistory => "the provider holds the history, so no list of names can be added",
        Why::StructuredOutput => "the request streams structured output, which a load could not take back",
        Why::ModelCannotLoad => "this model cannot load tools",
        Why::Observed => "only observed; `optimize` would keep it resident too",
        Why::ObservedWouldDefer => "only observed; `optimize` would defer it",
        Why::Holdout => "the conversation is in the holdout",
        Why::LeftAlone => "the workload is left alone, as it cost more through warmfront",
        Why::Passed => "the conversation is passed on unchanged",
        Why::JoinedLater => "it joined after the conversation began, so it comes at the prompt's end",
        Why::EarlierPlan => "it keeps its place from earlier in the conversation",
    };
    words.to_owned()
}
