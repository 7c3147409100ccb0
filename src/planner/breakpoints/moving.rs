//! Takes a client's marker away from where it does nothing, so that its slot can be used where it does.

use super::{MAX_BREAKPOINTS, our_breakpoint};
use crate::cache::chain::{Breakpoint, Origin, PrefixChain};
use crate::cache::estimator::TokenEstimator;
use crate::wire::prompt::{MarkerEdit, Place};

/// Fewer tokens than this, sent again with no marker after them, are no reason to move one.
const MIN_UNMARKED_TOKENS: u64 = 100;

/// Whether the client's markers have stayed behind, so that it sends again what none of them covers.
pub fn is_frozen(chain: &PrefixChain, repeated: usize, estimator: &TokenEstimator) -> bool {
    let Some(last) = chain.marks.last() else { return false };
    estimator.first(chain, repeated) >= estimator.tokens(chain, last.at) + MIN_UNMARKED_TOKENS
}

/// Frees a slot if none is free, by removing the client's marker whose loss costs least.
///
/// That is one in the history if possible, since the tools and the system prompt are shared with other conversations.
/// Among those, it is the one that is nearest to the marker before it.
pub fn make_room(chain: &mut PrefixChain, edits: &mut Vec<MarkerEdit>, estimator: &TokenEstimator) {
    if chain.marks.len() < MAX_BREAKPOINTS {
        return;
    }
    let loss = |index: &usize| {
        let mark = chain.marks[*index];
        let before = index.checked_sub(1).map_or(0, |earlier| estimator.tokens(chain, chain.marks[earlier].at));
        (mark.at < chain.head, estimator.tokens(chain, mark.at) - before)
    };
    if let Some(index) = (0..chain.marks.len()).filter(|index| is_spare(chain, *index)).min_by_key(loss) {
        remove(chain, edits, index);
    }
}

/// Replaces the markers that stand after a segment by one on it, with the longest lifetime that any of them named.
pub fn move_back_to(chain: &mut PrefixChain, edits: &mut Vec<MarkerEdit>, at: usize, estimator: &TokenEstimator) {
    let mut named = None;
    while let Some(index) = chain.marks.iter().rposition(|mark| mark.at > at && mark.origin != Origin::Automatic) {
        let mark = remove(chain, edits, index);
        named = named.max(mark.named.then_some(mark.lifetime));
    }
    if let Some(lifetime) = named
        && estimator.is_cacheable(chain, at)
        && !chain.marks.iter().any(|mark| mark.at == at)
    {
        let index = chain.marks.partition_point(|other| other.at < at);
        chain.marks.insert(index, Breakpoint { lifetime, named: true, ..our_breakpoint(chain, at) });
    }
}

/// Whether this is a marker of the client's that we can remove, and whose part the next one caches for as long.
fn is_spare(chain: &PrefixChain, index: usize) -> bool {
    let mark = chain.marks[index];
    let is_covered = chain.marks.get(index + 1).is_some_and(|next| next.lifetime >= mark.lifetime);
    is_covered && matches!(mark.origin, Origin::Client(_)) && !matches!(chain.segment(mark.at).place, Place::Tool(_))
}

fn remove(chain: &mut PrefixChain, edits: &mut Vec<MarkerEdit>, index: usize) -> Breakpoint {
    let mark = chain.marks.remove(index);
    if let Origin::Client(nth) = mark.origin {
        edits.push(MarkerEdit::Remove(chain.segment(mark.at).place, nth));
    }
    mark
}
