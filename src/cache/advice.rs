//! What each reason for a miss means, and what to change.

use serde::Serialize;

use crate::cache::miss::Reason;

/// What a report says about one reason for a miss.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Advice {
    pub cause: &'static str,
    pub fix: &'static str,
    /// False for a write that had to happen, such as the first one of a prompt.
    pub avoidable: bool,
}

/// The advice for a miss. `volatile` says that its place changed on each of the last few requests, which points to
/// another cause than a single change does.
pub fn advise(reason: Reason, volatile: bool) -> Advice {
    let (cause, fix) = match reason {
        Reason::SystemChanged if volatile => (
            "The system prompt changes on every request",
            "It probably holds a time, a counter or an id. Move that part into the newest user message, or round it to \
             the day.",
        ),
        Reason::ToolRedefined if volatile => (
            "A tool's definition changes on every request",
            "It probably holds live data, such as a date or a list of files. Return that from the tool instead.",
        ),
        Reason::HistoryChanged if volatile => (
            "An earlier message changes on every request",
            "It probably holds a time or a reminder, or the client keeps a sliding window. Leave sent messages as they \
             are, append what is new, and drop old turns rarely and many at once.",
        ),
        Reason::FirstUse => {
            ("First use", "Nothing to change: a prompt must be written to the cache once before it can be read.")
        }
        Reason::Expired => (
            "The cache expired during a pause",
            "Name no lifetime in the client, so that warmfront can choose one from the pauses that it sees, or ask for \
             a longer one. If users often return after a long pause, turn on `keep_warm`.",
        ),
        Reason::ToolAdded => (
            "A tool was added",
            "Tools come first in the prompt, so all that follows is written again. Offer every tool from the first \
             request, and let warmfront defer the rare ones.",
        ),
        Reason::ToolRemoved => (
            "A tool was removed",
            "Keep offering it until the conversation ends, and refuse the call in the application instead.",
        ),
        Reason::ToolRedefined => (
            "A tool was redefined",
            "Keep a definition fixed while conversations use it, and ship changes together. `warmfront diff` shows which \
             edits lose the cache.",
        ),
        Reason::ToolsReordered => (
            "The same tools came in another order or spelling",
            "Sort the tools and their keys in the client, or let warmfront do it in `optimize` mode.",
        ),
        Reason::SystemChanged => (
            "The system prompt changed",
            "Put what never changes first, in a block of its own, and move the rest after it or into a user message.",
        ),
        Reason::HistoryChanged => (
            "An earlier message changed",
            "Append to the history rather than edit it. If the client compacts or trims, do so rarely and in large steps.",
        ),
        Reason::ParameterChanged => (
            "A parameter changed",
            "The provider makes this setting part of the cached prompt. Keep it the same throughout a conversation.",
        ),
        Reason::BelowMinimum => (
            "The prompt is too short to cache",
            "Nothing to change, unless it is close to the model's minimum and often reused: then a longer one costs less.",
        ),
        Reason::NoBreakpoint => (
            "No breakpoint covered the repeated part",
            "Leave a breakpoint slot free for warmfront in `optimize` mode, or mark the last block that requests share.",
        ),
        Reason::Lookback => (
            "The last cached block was beyond the provider's lookback",
            "One turn added many blocks. Leave a breakpoint slot free for warmfront, or keep a breakpoint where the \
             previous request ended.",
        ),
        Reason::ConcurrentStart => (
            "Another request was still writing this prefix",
            "Send one request and wait for its reply to begin before sending the rest, or raise `cache.cold_start_wait`.",
        ),
        Reason::NewPlan => (
            "warmfront began a new plan",
            "Nothing to change: it expects the new set of resident tools to repay this write. If this recurs, pin tools \
             with `tools.resident` and `tools.deferred`.",
        ),
        Reason::Unknown => (
            "The provider did not read a prompt that it should have held",
            "It may have evicted the entry or routed the request elsewhere. If this recurs, check that a conversation \
             keeps to one account, region and backend.",
        ),
    };
    Advice { cause, fix, avoidable: !matches!(reason, Reason::FirstUse | Reason::BelowMinimum | Reason::NewPlan) }
}
