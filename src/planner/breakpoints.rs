//! Fills the breakpoint slots that the client left free, and chooses the lifetimes that it left open.
//!
//! A client's own marker is moved only where it does nothing, and a lifetime that it named is never changed.

mod moving;

use super::habits::Habits;
use crate::cache::chain::{Breakpoint, Origin, PrefixChain, SharedPrefix};
use crate::cache::estimator::TokenEstimator;
use crate::cache::sightings::NotePlace;
use crate::model::CacheStyle;
use crate::model::tokens::Lifetime;
use crate::wire::prompt::MarkerEdit;

/// The most breakpoints that a provider takes in one request.
const MAX_BREAKPOINTS: usize = 4;

/// The order in which shared prefixes get the slots that are left.
const SHARED_BY_PRIORITY: [SharedPrefix; 4] =
    [SharedPrefix::System, SharedPrefix::Loader, SharedPrefix::Tools, SharedPrefix::Opening];

/// The cheapest lifetime for each part of a prompt. It is `None` for a part that is not worth caching.
#[derive(Clone, Copy, Debug)]
pub struct WantedLifetimes {
    /// Indexed by [`SharedPrefix`].
    pub shared: [Option<Lifetime>; SharedPrefix::ALL.len()],
    /// For the whole prompt, up to its last block.
    pub tail: Option<Lifetime>,
    /// Whether we may add breakpoints. If not, we only choose lifetimes for the client's.
    pub may_add: bool,
}

impl WantedLifetimes {
    /// Whether any part wants this lifetime.
    pub fn has(&self, lifetime: Lifetime) -> bool {
        self.tail == Some(lifetime) || self.shared.contains(&Some(lifetime))
    }

    #[must_use]
    pub fn with_tail_up_to(self, longest: Lifetime) -> Self {
        Self { tail: self.tail.min(Some(longest)), ..self }
    }

    #[must_use]
    pub fn with_shared_up_to(self, longest: Lifetime) -> Self {
        Self { shared: self.shared.map(|lifetime| lifetime.min(Some(longest))), ..self }
    }
}

/// What is known of a prompt's past.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    /// How many of the chain's first segments are in the cache.
    pub live: usize,
    /// How many of them the conversation's last request had too.
    pub repeated: usize,
    pub habits: &'a Habits,
    /// Whether those are the agent's own. If they may be another's, they justify only markers in free slots.
    pub are_own_habits: bool,
}

/// Changes the chain's breakpoints, and the edits to the prompt to match.
pub fn place(
    chain: &mut PrefixChain,
    edits: &mut Vec<MarkerEdit>,
    wanted: &WantedLifetimes,
    evidence: Evidence,
    estimator: &TokenEstimator,
) {
    // A request with too many breakpoints will be refused, and the client should get that error about its own markers.
    if chain.caching.style == CacheStyle::Automatic || chain.marks.len() > MAX_BREAKPOINTS {
        return;
    }
    let Some(end) = chain.last_markable() else { return };
    if wanted.may_add {
        let is_frozen = wanted.tail.is_some() && moving::is_frozen(chain, evidence.repeated, estimator);
        let has_shown_note = chain.ending.repeat.is_some_and(|repeat| repeat.note.is_some());
        let may_move = evidence.are_own_habits || has_shown_note;
        if may_move && evidence.habits.always_ends_in_note() {
            chain.ending.before_note = before_note(chain, evidence.habits, NotePlace::End);
        }
        match (wanted.tail, chain.ending.before_note) {
            (None, _) => turn_off_implicit(chain, edits, estimator),
            (Some(_), Some(at)) => {
                turn_off_implicit(chain, edits, estimator);
                moving::move_back_to(chain, edits, at, estimator);
            }
            (Some(lifetime), None) => {
                if is_frozen {
                    moving::make_room(chain, edits, estimator);
                }
                add_at_tail(chain, end, lifetime, estimator);
            }
        }
        if wanted.tail.is_some() {
            for place in NotePlace::ALL {
                let Some(at) = unmarked_before_note(chain, evidence.habits, place, estimator) else { continue };
                if may_move {
                    moving::make_room(chain, edits, estimator);
                }
                try_add(chain, at, estimator);
            }
        }
        // One turn can add so many blocks that the provider's lookback no longer finds the previous request's entry.
        if let Some(last_live) = evidence.live.checked_sub(1).filter(|at| !chain.reaches(*at)) {
            if is_frozen {
                moving::make_room(chain, edits, estimator);
            }
            try_add(chain, last_live, estimator);
        }
        add_at_shared_prefixes(chain, wanted, estimator);
    }
    choose_lifetimes(chain, wanted);
    write_edits(chain, edits);
}

/// Marks the end of a prompt of which we see only the last messages, as the provider holds the rest.
pub fn mark_tail(chain: &mut PrefixChain, edits: &mut Vec<MarkerEdit>, wanted: &WantedLifetimes) {
    if !wanted.may_add || wanted.tail.is_none() || chain.caching.style != CacheStyle::Explicit {
        return;
    }
    if let Some(at) = chain.last_markable() {
        chain.marks.push(our_breakpoint(chain, at));
        edits.push(MarkerEdit::Add(chain.segment(at).place, None));
    }
}

fn add_at_tail(chain: &mut PrefixChain, end: usize, lifetime: Lifetime, estimator: &TokenEstimator) {
    let style = chain.caching.style;
    // The implicit breakpoint serves for the short lifetime. It takes no other, so a long one needs a marker beside it.
    if style == CacheStyle::Implicit && lifetime <= chain.caching.short {
        return;
    }
    let is_marked = chain.marks.iter().any(|mark| mark.at >= end && !is_implicit(mark, style));
    if !is_marked {
        try_add(chain, end, estimator);
    }
}

/// Where a marker is still needed before a note, since an entry that holds a note is of no use once the note is gone.
fn unmarked_before_note(
    chain: &PrefixChain,
    habits: &Habits,
    place: NotePlace,
    estimator: &TokenEstimator,
) -> Option<usize> {
    let at = before_note(chain, habits, place)?;
    (estimator.is_cacheable(chain, at) && !chain.marks.iter().any(|mark| mark.at == at)).then_some(at)
}

/// The last segment that can be marked before the note that the client may have put at this place.
fn before_note(chain: &PrefixChain, habits: &Habits, place: NotePlace) -> Option<usize> {
    let end = chain.ending.places[place as usize]?;
    chain.markable_up_to(end.checked_sub(habits.note_blocks(place)?)?)
}

/// Turns off the breakpoint that the provider sets unasked, which would charge for a write that nobody reads.
fn turn_off_implicit(chain: &mut PrefixChain, edits: &mut Vec<MarkerEdit>, estimator: &TokenEstimator) {
    if estimator.total(chain) < u64::from(chain.caching.minimum) {
        return;
    }
    let style = chain.caching.style;
    if let Some(index) = chain.marks.iter().position(|mark| is_implicit(mark, style) && !mark.named) {
        chain.marks.remove(index);
        edits.push(MarkerEdit::Automatic(None));
    }
}

fn add_at_shared_prefixes(chain: &mut PrefixChain, wanted: &WantedLifetimes, estimator: &TokenEstimator) {
    for prefix in SHARED_BY_PRIORITY {
        let Some(end) = chain.shared[prefix as usize] else { continue };
        let is_marked = chain.marks.iter().any(|mark| mark.at == end);
        if wanted.shared[prefix as usize].is_some() && !is_marked {
            try_add(chain, end, estimator);
        }
    }
}

/// Adds a breakpoint, if a slot is free and the provider would cache the prefix.
fn try_add(chain: &mut PrefixChain, at: usize, estimator: &TokenEstimator) {
    if chain.marks.len() < MAX_BREAKPOINTS && chain.segment(at).markable && estimator.is_cacheable(chain, at) {
        let index = chain.marks.partition_point(|other| other.at < at);
        chain.marks.insert(index, our_breakpoint(chain, at));
    }
}

fn our_breakpoint(chain: &PrefixChain, at: usize) -> Breakpoint {
    Breakpoint { at, lifetime: chain.caching.short, named: false, origin: Origin::Added }
}

/// Gives each open breakpoint the lifetime that is wanted there, within the provider's rule that no marker may outlive
/// one that comes before it or is on the same block.
fn choose_lifetimes(chain: &mut PrefixChain, wanted: &WantedLifetimes) {
    let style = chain.caching.style;
    for index in 0..chain.marks.len() {
        let mark = chain.marks[index];
        if has_open_lifetime(&mark, style) {
            let named_before = chain.marks.iter().filter(|other| other.named && other.at <= mark.at);
            let lifetime = wanted_lifetime(chain, wanted, mark.at);
            chain.marks[index].lifetime = named_before.map(|other| other.lifetime).fold(lifetime, Lifetime::min);
        }
    }

    let mut longest_after = chain.caching.short;
    for mark in chain.marks.iter_mut().rev() {
        if has_open_lifetime(mark, style) {
            mark.lifetime = mark.lifetime.max(longest_after);
        }
        longest_after = longest_after.max(mark.lifetime);
    }
}

/// The longer of the lifetimes that are wanted for the tail, and for the shared prefix to which a segment belongs.
fn wanted_lifetime(chain: &PrefixChain, wanted: &WantedLifetimes, at: usize) -> Lifetime {
    // Any breakpoint in the tools or the system prompt is shared. In the history, only one at the opening's end is.
    let covers = |end: usize| at == end || (at < end && end < chain.head);
    let prefix = chain.shared.iter().position(|end| end.is_some_and(covers));
    let for_prefix = prefix.and_then(|prefix| wanted.shared[prefix]);
    for_prefix.max(wanted.tail).unwrap_or(chain.caching.short)
}

/// Brings the prompt's edits into line with the chain's breakpoints.
fn write_edits(chain: &PrefixChain, edits: &mut Vec<MarkerEdit>) {
    // The chain holds the markers that were added earlier too, so all additions are written anew.
    edits.retain(|edit| !matches!(edit, MarkerEdit::Add(..)));
    for mark in &chain.marks {
        let place = chain.segment(mark.at).place;
        let is_retimed = !mark.named && mark.lifetime != chain.caching.short;
        match mark.origin {
            Origin::Added if mark.named || is_retimed => edits.push(MarkerEdit::Add(place, Some(mark.lifetime))),
            Origin::Added => edits.push(MarkerEdit::Add(place, None)),
            Origin::Client(nth) if is_retimed => edits.push(MarkerEdit::Retime(place, nth, mark.lifetime)),
            Origin::Automatic if is_retimed => edits.push(MarkerEdit::Automatic(Some(mark.lifetime))),
            Origin::Client(_) | Origin::Automatic => {}
        }
    }
}

/// Whether this is the breakpoint that the provider sets without being asked.
fn is_implicit(mark: &Breakpoint, style: CacheStyle) -> bool {
    style == CacheStyle::Implicit && mark.origin == Origin::Automatic
}

/// Whether the lifetime is ours to choose.
fn has_open_lifetime(mark: &Breakpoint, style: CacheStyle) -> bool {
    !mark.named && !is_implicit(mark, style)
}
