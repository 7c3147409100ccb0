//! Why a tool is resident or deferred. The code that places a tool gives the reason, and reports only repeat it.

use crate::base::codes::codes;

codes! {
    /// The one cause that settled a tool's place in a conversation.
    PlacementReason {
        /// The ledger has the tool from a version that kept no reasons.
        #[default]
        Unrecorded = "unrecorded",

        // The operator's or the client's choice, or the tool's nature.
        /// `tools.resident` or `tools.deferred` names it.
        Pinned = "pinned",
        /// The `resident` or `deferred` of the agent's `[[agents]]` entry names it.
        PinnedForAgent = "pinned_for_agent",
        /// The prompt of a known harness takes it for granted.
        Harness = "harness",
        /// It is not a plain function, or its name cannot stand in a list.
        NotDeferrable = "not_deferrable",
        /// The provider could not enforce its schema on a call that goes through the dispatcher.
        Strict = "strict",
        DeferredByClient = "deferred_by_client",

        // The planner's choice.
        /// It is called so often that loading it would cost more than carrying it.
        CalledOften = "called_often",
        CalledRarely = "called_rarely",
        /// It has not been called, but its definition is so short that deferring it would save nothing.
        Small = "small",
        /// Too few conversations have been seen, so its place rests on our priors and our safety margin.
        TooLittleEvidence = "too_little_evidence",
        UsedLessWhenDeferred = "used_less_when_deferred",
        /// The tools that could be deferred would not together pay for the loader.
        LoaderWouldNotPay = "loader_would_not_pay",
        /// Without it, the prompt would be too short for the provider to cache.
        CacheMinimum = "cache_minimum",
        /// It would be cheaper in the other place, but not by enough to write a new prefix.
        ChangeWouldNotPay = "change_would_not_pay",
        /// The conversation has called or loaded it, or the request forces it.
        InUse = "in_use",
        /// The API's limit on the number of tools overruled the choice.
        ToolLimit = "tool_limit",

        // Why a conversation has no loader.
        DeferralOff = "deferral_off",
        DeferralOffForAgent = "deferral_off_for_agent",
        /// The upstream has kept refusing requests with our loader.
        Suspended = "suspended",
        /// The upstream refused this conversation's request until it was sent as the client wrote it.
        Refused = "refused",
        UnknownFeature = "unknown_feature",
        NoHiddenTurns = "no_hidden_turns",
        ClientManagesTools = "client_manages_tools",
        StoreDown = "store_down",
        ProviderHoldsHistory = "provider_holds_history",
        StructuredOutput = "structured_output",
        ModelCannotLoad = "model_cannot_load",

        // Why a conversation has no plan.
        Observed = "observed",
        /// The conversation is only observed, and `optimize` would have deferred the tool.
        ObservedWouldDefer = "observed_would_defer",
        Holdout = "holdout",
        LeftAlone = "left_alone",
        Passed = "passed",

        // The tools of a conversation that has changed them.
        /// It joined after the plan was made, and so is given at the end of the prompt.
        JoinedLater = "joined_later",
        /// It keeps the place that it had earlier in the conversation.
        EarlierPlan = "earlier_plan",
    }
}

/// A place that is not the planner's to choose.
#[derive(Clone, Copy, Debug)]
pub struct Pin {
    pub resident: bool,
    pub reason: PlacementReason,
}

impl Pin {
    pub fn resident(reason: PlacementReason) -> Self {
        Self { resident: true, reason }
    }

    pub fn deferred(reason: PlacementReason) -> Self {
        Self { resident: false, reason }
    }
}
