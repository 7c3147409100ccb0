//! Fills the breakpoint slots that the client left free, and chooses the lifetimes that it left open.

use crate::ledger::model::Style;
use crate::ledger::scale::Scale;
use crate::ledger::shape::{Mark, Origin, Shape, Shared};
use crate::ledger::tokens::Lifetime;
use crate::wire::prompt::MarkEdit;

/// The best lifetime for each part of a prompt. `None` where nobody would read it.
#[derive(Clone, Copy, Debug)]
pub struct Wishes {
    pub shared: [Option<Lifetime>; Shared::ALL.len()],
    pub tail: Option<Lifetime>,
    pub may_add: bool,
}

/// Changes the shape's marks, and the edits to the prompt to match. `live` counts the segments in the cache.
pub fn place(shape: &mut Shape, edits: &mut Vec<MarkEdit>, wishes: &Wishes, live: usize, scale: &Scale) {
    let has_choices = shape.caching.style != Style::Automatic && shape.marks.len() <= MOST_MARKS;
    let Some(end) = shape.last_markable().filter(|_| has_choices) else { return };
    let (short, implicit) = (shape.caching.short, shape.caching.style == Style::Implicit);
    if wishes.may_add {
        let wasted = implicit && wishes.tail.is_none() && scale.total(shape) >= u64::from(shape.caching.minimum);
        if let Some(at) = shape.marks.iter().position(|mark| wasted && mark.origin == Origin::Automatic && !mark.named)
        {
            shape.marks.remove(at);
            edits.push(MarkEdit::Automatic(None));
        }
        // The provider's own breakpoint takes no lifetime, so a long one needs a marker beside it.
        let marked = shape.marks.iter().any(|mark| mark.at >= end && !(implicit && mark.origin == Origin::Automatic));
        if !marked && wishes.tail.is_some_and(|lifetime| !implicit || lifetime > short) {
            add(shape, end, scale);
        }
        if let Some(lost) = live.checked_sub(1).filter(|at| !shape.reaches(*at)) {
            add(shape, lost, scale);
        }
        for part in [Shared::System, Shared::Loader, Shared::Tools, Shared::Opening].map(|part| part as usize) {
            let wished = shape.shared[part].filter(|_| wishes.shared[part].is_some());
            if let Some(at) = wished.filter(|at| shape.marks.iter().all(|mark| mark.at != *at)) {
                add(shape, at, scale);
            }
        }
    }
    choose_lifetimes(shape, wishes);
    edits.retain(|edit| !matches!(edit, MarkEdit::Add(..)));
    for mark in &shape.marks {
        let (place, changed) = (shape.segment(mark.at).place, !mark.named && mark.lifetime != short);
        edits.extend(match mark.origin {
            Origin::Added => Some(MarkEdit::Add(place, (changed || mark.named).then_some(mark.lifetime))),
            Origin::Client(nth) => changed.then_some(MarkEdit::Retime(place, nth, mark.lifetime)),
            Origin::Automatic => changed.then_some(MarkEdit::Automatic(Some(mark.lifetime))),
        });
    }
}

/// Marks the end of a prompt of which we see only the last messages.
pub fn mark_tail(shape: &mut Shape, edits: &mut Vec<MarkEdit>, wishes: &Wishes) {
    let wished = wishes.may_add && wishes.tail.is_some() && shape.caching.style == Style::Explicit;
    if let Some(at) = shape.last_markable().filter(|_| wished) {
        shape.marks.push(Mark { at, lifetime: shape.caching.short, named: false, origin: Origin::Added });
        edits.push(MarkEdit::Add(shape.segment(at).place, None));
    }
}

fn add(shape: &mut Shape, at: usize, scale: &Scale) {
    if shape.marks.len() < MOST_MARKS
        && shape.segment(at).markable
        && scale.tokens(shape, at) >= u64::from(shape.caching.minimum)
    {
        let mark = Mark { at, lifetime: shape.caching.short, named: false, origin: Origin::Added };
        shape.marks.insert(shape.marks.partition_point(|other| other.at < at), mark);
    }
}

/// No marker may outlive one before it, or one on the same block.
fn choose_lifetimes(shape: &mut Shape, wishes: &Wishes) {
    let (short, implicit, head) = (shape.caching.short, shape.caching.style == Style::Implicit, shape.head);
    let is_free = |mark: &Mark| !(mark.named || implicit && mark.origin == Origin::Automatic);
    let named: Vec<Mark> = shape.marks.iter().copied().filter(|mark| mark.named).collect();
    for mark in shape.marks.iter_mut().filter(|mark| is_free(mark)) {
        let covers =
            |part: &usize| shape.shared[*part].is_some_and(|end| mark.at == end || (mark.at < end && end < head));
        let wish = (0..Shared::ALL.len()).find(covers).and_then(|part| wishes.shared[part]);
        let ceilings = named.iter().filter(|other| other.at <= mark.at).map(|other| other.lifetime);
        mark.lifetime = ceilings.fold(wish.max(wishes.tail).unwrap_or(short), Lifetime::min);
    }
    let mut floor = short;
    for mark in shape.marks.iter_mut().rev() {
        if is_free(mark) {
            mark.lifetime = mark.lifetime.max(floor);
        }
        floor = floor.max(mark.lifetime);
    }
}

const MOST_MARKS: usize = 4;
