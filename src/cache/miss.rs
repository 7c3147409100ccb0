//! A cache miss, and the reasons for one.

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
        /// By the documented rules, the provider should have read the prefix.
        #[default]
        Unknown = "unknown",
    }
}

/// Tokens of one request that were not read from the cache, with the reason.
#[derive(Clone, Debug, Default)]
pub struct Miss {
    pub reason: Reason,
    /// Where the prompt diverged, in the client's terms: `tools.get_weather`, `system.1`, `messages.4`, `tool_choice`.
    pub place: String,
    /// Whether this place changed on each of the last few requests, as a timestamp does.
    pub volatile: bool,
    pub tokens: u64,
    /// What those tokens cost above the price of reading them.
    pub dollars: Option<f64>,
}
