//! A cache miss, and the reasons for one.

use crate::base::codes::codes;

codes! {
    /// Why tokens that might have been read from the cache were not.
    Reason {
        FirstUse = "first_use",
        Expired = "expired",
        ToolAdded = "tool_added",
        ToolRemoved = "tool_removed",
        ToolRedefined = "tool_redefined",
        /// The same tools, in another order or spelling.
        ToolsReordered = "tools_reordered",
        SystemChanged = "system_changed",
        HistoryChanged = "history_changed",
        ParameterChanged = "parameter_changed",
        BelowMinimum = "below_minimum",
        NoBreakpoint = "no_breakpoint",
        Lookback = "lookback",
        ConcurrentStart = "concurrent_start",
        NewPlan = "new_plan",
        #[default]
        Unknown = "unknown",
    }
}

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
