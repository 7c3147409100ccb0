//! Fills the breakpoint slots that the client left free, and chooses the lifetimes that it left open.

use crate::cache::chain::{Breakpoint, Origin, PrefixChain, SharedPrefix};
use crate::cache::estimator::TokenEstimator;
use crate::model::CacheStyle;
use crate::model::tokens::Lifetime;
use crate::wire::prompt::MarkerEdit;

/// The best lifetime for each part of a prompt. `None` where nobody would read it.
#[derive(Clone, Copy, Debug)]
pub struct WantedLifetimes {
    pub shared: [Option<Lifetime>; SharedPrefix::ALL.len()],
    pub tail: Option<Lifetime>,
    pub may_add: bool,
}

/// Changes the shape's marks, and the edits to the prompt to match. `live` counts the segments in the cache.
pub fn place(
    chain: &mut PrefixChain,
    edits: &mut Vec<MarkerEdit>,
    wanted: &WantedLifetimes,
    live: usize,
    estimator: &TokenEstimator,
) {
    let has_choices = chain.caching.style != CacheStyle::Automatic && chain.marks.len() <= MOST_MARKS;
    let Some(end) = chain.last_markable().filter(|_| has_choices) else { return };
    let (short, implicit) = (chain.caching.short, chain.caching.style == CacheStyle::Implicit);
    if wanted.may_add {
        let wasted = implicit && wanted.tail.is_none() && estimator.total(chain) >= u64::from(chain.caching.minimum);
        if let Some(at) = chain.marks.iter().position(|mark| wasted && mark.origin == Origin::Automatic && !mark.named)
        {
            chain.marks.remove(at);
            edits.push(MarkerEdit::Automatic(None));
        }
        // The provider's own breakpoint takes no lifetime, so a long one needs a marker beside it.
        let marked = chain.marks.iter().any(|mark| mark.at >= end && !(implicit && mark.origin == Origin::Automatic));
        if !marked && wanted.tail.is_some_and(|lifetime| !implicit || lifetime > short) {
            add(chain, end, estimator);
        }
        if let Some(lost) = live.checked_sub(1).filter(|at| !chain.reaches(*at)) {
            add(chain, lost, estimator);
        }
        for part in [SharedPrefix::System, SharedPrefix::Loader, SharedPrefix::Tools, SharedPrefix::Opening]
            .map(|part| part as usize)
        {
            let wished = chain.shared[part].filter(|_| wanted.shared[part].is_some());
            if let Some(at) = wished.filter(|at| chain.marks.iter().all(|mark| mark.at != *at)) {
                add(chain, at, estimator);
            }
        }
    }
    choose_lifetimes(chain, wanted);
    edits.retain(|edit| !matches!(edit, MarkerEdit::Add(..)));
    for mark in &chain.marks {
        let (place, changed) = (chain.segment(mark.at).place, !mark.named && mark.lifetime != short);
        edits.extend(match mark.origin {
            Origin::Added => Some(MarkerEdit::Add(place, (changed || mark.named).then_some(mark.lifetime))),
            Origin::Client(nth) => changed.then_some(MarkerEdit::Retime(place, nth, mark.lifetime)),
            Origin::Automatic => changed.then_some(MarkerEdit::Automatic(Some(mark.lifetime))),
        });
    }
}

/// Marks the end of a prompt of which we see only the last messages.
pub fn mark_tail(chain: &mut PrefixChain, edits: &mut Vec<MarkerEdit>, wanted: &WantedLifetimes) {
    let wished = wanted.may_add && wanted.tail.is_some() && chain.caching.style == CacheStyle::Explicit;
    if let Some(at) = chain.last_markable().filter(|_| wished) {
        chain.marks.push(Breakpoint { at, lifetime: chain.caching.short, named: false, origin: Origin::Added });
        edits.push(MarkerEdit::Add(chain.segment(at).place, None));
    }
}

fn add(chain: &mut PrefixChain, at: usize, estimator: &TokenEstimator) {
    if chain.marks.len() < MOST_MARKS
        && chain.segment(at).markable
        && estimator.tokens(chain, at) >= u64::from(chain.caching.minimum)
    {
        let mark = Breakpoint { at, lifetime: chain.caching.short, named: false, origin: Origin::Added };
        chain.marks.insert(chain.marks.partition_point(|other| other.at < at), mark);
    }
}

/// No marker may outlive one before it, or one on the same block.
fn choose_lifetimes(chain: &mut PrefixChain, wanted: &WantedLifetimes) {
    let (short, implicit, head) = (chain.caching.short, chain.caching.style == CacheStyle::Implicit, chain.head);
    let is_free = |mark: &Breakpoint| !(mark.named || implicit && mark.origin == Origin::Automatic);
    let named: Vec<Breakpoint> = chain.marks.iter().copied().filter(|mark| mark.named).collect();
    for mark in chain.marks.iter_mut().filter(|mark| is_free(mark)) {
        let covers =
            |part: &usize| chain.shared[*part].is_some_and(|end| mark.at == end || (mark.at < end && end < head));
        let wish = (0..SharedPrefix::ALL.len()).find(covers).and_then(|part| wanted.shared[part]);
        let ceilings = named.iter().filter(|other| other.at <= mark.at).map(|other| other.lifetime);
        mark.lifetime = ceilings.fold(wish.max(wanted.tail).unwrap_or(short), Lifetime::min);
    }
    let mut floor = short;
    for mark in chain.marks.iter_mut().rev() {
        if is_free(mark) {
            mark.lifetime = mark.lifetime.max(floor);
        }
        floor = floor.max(mark.lifetime);
    }
}

const MOST_MARKS: usize = 4;
