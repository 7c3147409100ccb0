//! A cache miss, and the reasons for one.

use serde::Serialize;

use crate::base::codes::codes;

codes! {
    /// Why tokens that might have been read from the cache were not.
    Reason {
        /// The prefix had never been sent before.
        FirstUse = "first_use",
        /// The prefix had been cached, but the pause was longer than its lifetime.
        Expired = "expired",
        ToolAdded = "tool_added",
        ToolRemoved = "tool_removed",
        ToolRedefined = "tool_redefined",
        /// The same tools, in another order or spelling.
        ToolsReordered = "tools_reordered",
        SystemChanged = "system_changed",
        HistoryChanged = "history_changed",
        /// A setting changed that the provider makes part of the cached prompt.
        ParameterChanged = "parameter_changed",
        /// The prefix is shorter than the least that the model caches.
        BelowMinimum = "below_minimum",
        /// No marker covered the part that was repeated.
        NoBreakpoint = "no_breakpoint",
        /// The entry was too many blocks before the nearest breakpoint for the provider to find it.
        Lookback = "lookback",
        /// Another request was still writing the same prefix.
        ConcurrentStart = "concurrent_start",
        /// We changed the set of resident tools.
        NewPlan = "new_plan",
        /// The model reads the top-level instructions after the history, and never caches them.
        UncachedInstructions = "uncached_instructions",
        /// By the documented rules, the provider should have read the prefix.
        #[default]
        Unknown = "unknown",
    }
}

codes! {
    /// The habit behind a miss, where one reason covers several that need different advice.
    Pattern {
        #[default]
        General = "general",
        /// The first request of a conversation differs from that of the conversation before.
        BetweenConversations = "between_conversations",
        /// Conversation after conversation does so, and then keeps what it began with.
        EachConversation = "each_conversation",
        /// `pin_system` would have prevented the miss.
        Pinnable = "pinnable",
        /// The history has lost earlier messages, as with a sliding window.
        TurnsDropped = "turns_dropped",
        /// The last message of the previous request did not come back as it was sent.
        LastMessage = "last_message",
        /// The previous request had markers in its history, but none near its end.
        MarkersLeftBehind = "markers_left_behind",
        /// Another conversation began with the same prefix, and had no marker at its end.
        SharedPrefix = "shared_prefix",
    }
}

/// The lines of a block among which its first change lies, counted from 1. Usually the two are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Lines {
    pub first: u32,
    pub last: u32,
}

/// What `pin_system` would have saved on one request.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PinSaving {
    /// The tokens that would have been read from the cache.
    pub tokens: u64,
    pub dollars: Option<f64>,
}

/// Tokens of one request that were not read from the cache, with the reason.
#[derive(Clone, Debug, Default)]
pub struct Miss {
    pub reason: Reason,
    pub pattern: Pattern,
    /// Where the prompt diverged, in the client's terms: `tools.get_weather`, `system.1`, `messages.4`, `tool_choice`.
    pub place: String,
    /// Set where the place is part of the system prompt.
    pub lines: Option<Lines>,
    /// Whether this place changed on each of the last few requests, as a timestamp does.
    pub volatile: bool,
    pub tokens: u64,
    /// What those tokens cost above the price of reading them.
    pub dollars: Option<f64>,
    /// Set if `pin_system` would have prevented the miss.
    pub pin_saving: Option<PinSaving>,
}
