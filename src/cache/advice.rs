//! What each reason for a miss means, and what to change.

use serde::Serialize;

use crate::cache::miss::{Pattern, Reason};

/// What a report says about one reason for a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub cause: &'static str,
    pub fix: &'static str,
    /// False for a write that had to happen, such as the first one of a prompt.
    pub avoidable: bool,
}

/// A cause and its fix.
type Words = (&'static str, &'static str);

/// The advice for a miss. `volatile` says that its place changed on each of the last few requests, which points to
/// another cause than a single change does.
pub fn advise(reason: Reason, pattern: Pattern, volatile: bool) -> Advice {
    let specific = match pattern {
        Pattern::BetweenConversations | Pattern::EachConversation => at_opening(reason, pattern, volatile),
        _ => for_habit(reason, pattern, volatile),
    };
    let (cause, fix) = specific.unwrap_or_else(|| for_reason(reason));
    Advice { cause, fix, avoidable: !matches!(reason, Reason::FirstUse | Reason::BelowMinimum | Reason::NewPlan) }
}

const HAS_LIVE_DATA: &str =
    "It probably holds live data, such as a date or a list of files. Return that from the tool instead.";
const SYSTEM_CHANGED: &str = "The system prompt changed";
const SYSTEM_IS_VOLATILE: &str = "The system prompt changes on every request";

/// The words for a first request that differs from that of the conversation before.
fn at_opening(reason: Reason, pattern: Pattern, volatile: bool) -> Option<Words> {
    const MOVE_THE_LINE: &str = "Conversations share only the blocks before it. Put what all of them have first, in a \
                                 block of its own, and move this part to the first user message.";

    let recurs = pattern == Pattern::EachConversation;
    Some(match reason {
        Reason::SystemChanged if recurs => ("The system prompt changes once a conversation", MOVE_THE_LINE),
        Reason::SystemChanged if volatile => (
            SYSTEM_IS_VOLATILE,
            "It probably holds a time, a name or an id. Put what never changes first, in a block of its own, and move \
             this part to the user's message. If a conversation goes on, send that message again as it was.",
        ),
        Reason::SystemChanged => (
            "The system prompt differs from that of the conversation before",
            "Nothing to change after an edit, or for another agent. If the part differs by user or by day, put the rest \
             first, in a block of its own, and move the part to the first user message.",
        ),
        Reason::ToolRedefined if recurs => ("A tool's definition changes once a conversation", HAS_LIVE_DATA),
        Reason::ParameterChanged => (
            "A parameter differs from that of the conversation before",
            "Conversations share a cached prefix only if this setting is the same. If it is a cache key, give one to each \
             agent, and not to each run or sub-agent.",
        ),
        _ => return for_habit(reason, Pattern::General, volatile),
    })
}

/// The words for a habit that needs other advice than its reason has in general.
fn for_habit(reason: Reason, pattern: Pattern, volatile: bool) -> Option<Words> {
    Some(match (reason, pattern) {
        (Reason::SystemChanged, Pattern::Pinnable) => (
            if volatile { SYSTEM_IS_VOLATILE } else { SYSTEM_CHANGED },
            "Set `pin_system = true` for this agent under `[[agents]]`. In `optimize` mode a conversation then keeps its \
             first system prompt, and the model gets the changed lines at the end. Or keep the prompt fixed in the client.",
        ),
        (Reason::SystemChanged, _) if volatile => (
            SYSTEM_IS_VOLATILE,
            "It probably holds a time, a counter or a list. Move that part into a new message, and store that message in \
             the history, so that every later request has it too. A note that is not stored causes a miss of its own.",
        ),
        (Reason::UncachedInstructions, Pattern::Pinnable) => (
            for_reason(reason).0,
            "Send them as a developer message at the start of `input`, and keep it the same throughout a conversation. \
             Or set `pin_system = true` for this agent under `[[agents]]`, and `optimize` mode does both.",
        ),
        (Reason::ToolRedefined, _) if volatile => ("A tool's definition changes on every request", HAS_LIVE_DATA),
        (Reason::HistoryChanged, Pattern::TurnsDropped) => (
            "Earlier turns were dropped from the history",
            "All that follows a dropped turn is paid for again, so a sliding window misses each time that it moves. Let \
             the history grow, and then drop many turns at once.",
        ),
        (Reason::HistoryChanged, Pattern::LastMessage) => (
            "The previous request's last message did not come back as it was sent",
            "It probably held a reminder or a time. Store it in the history as it was sent, or make that note a last block \
             of its own and mark the block before it. In `optimize` mode warmfront learns to set that marker.",
        ),
        (Reason::HistoryChanged, _) if volatile => (
            "An earlier message changes on every request",
            "It probably holds a time, a reminder or a summary. Leave sent messages as they are, and append what is new.",
        ),
        (Reason::NoBreakpoint, Pattern::MarkersLeftBehind) => (
            "The breakpoints stay on early messages",
            "Nothing after the last of them is cached. Move one to the last block of each request. In `optimize` mode \
             warmfront moves one that no longer does anything.",
        ),
        (Reason::NoBreakpoint, Pattern::SharedPrefix) => (
            "Conversations share a prefix that none of them marks",
            "A prefix can be read only up to a breakpoint. Mark the last block that they share. In `optimize` mode \
             warmfront does so by itself, if a breakpoint slot is free and neither `cache.breakpoints` nor the request \
             forbids it.",
        ),
        _ => return None,
    })
}

fn for_reason(reason: Reason) -> Words {
    match reason {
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
            SYSTEM_CHANGED,
            "Keep it the same throughout a conversation. Give news in a new message instead, and store that message in \
             the history, so that every later request has it too.",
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
            "Mark the last block of each request. In `optimize` mode warmfront does so by itself, once it sees that \
             conversations go on, unless `cache.breakpoints` or the request forbids it.",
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
        Reason::UncachedInstructions => (
            "This model caches a leading developer message, but never `instructions`",
            "Send them as a developer message at the start of `input`, and keep it the same throughout a conversation. \
             With `previous_response_id`, send it in the first request only.",
        ),
        Reason::Unknown => (
            "The provider did not read a prompt that it should have held",
            "It may have evicted the entry or routed the request elsewhere. If this recurs, check that a conversation \
             keeps to one account, region and backend.",
        ),
    }
}
