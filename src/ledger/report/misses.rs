//! The lines of a report that are about misses.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::entry::{RecordedMiss, RequestRecord, ShortId};
use super::period::timestamp;
use super::sum_table::SumLine;
use super::summary::Source;
use super::totals::Loss;
use crate::base::time::Time;
use crate::cache::miss::{Lines, Pattern, Reason};

/// The misses of one workload, for one reason, at one place in the prompt.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub source: Source,
    pub reason: Reason,
    pub pattern: Pattern,
    pub place: String,
    pub lines: Option<Lines>,
    /// Whether the place changed on request after request, as a timestamp does.
    pub volatile: bool,
    pub loss: Loss,
    pub began: Began,
    /// The id of the newest such request. Ids sort by time.
    pub example: String,
}

/// The time of the first of some misses. It is `None` if that miss is in a summary of format 1, which did not keep it.
/// That sorts first, so the earlier of two is always their minimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Began(pub Option<Time>);

/// What `pin_system` would have saved one workload.
#[derive(Clone, Debug, Serialize)]
pub struct PinLine {
    pub source: Source,
    pub saving: Loss,
}

impl Place {
    /// The line for a single miss.
    pub fn of(request: &RequestRecord, miss: &RecordedMiss) -> Self {
        Self {
            source: Source::of(request),
            reason: miss.reason,
            pattern: miss.pattern,
            place: shared_place(miss).to_owned(),
            lines: miss.lines,
            volatile: miss.volatile,
            loss: Loss::of(miss.tokens, miss.dollars),
            began: Began(Some(request.at)),
            example: request.id.to_owned(),
        }
    }

    /// The key of the line that a miss belongs to. One costly fault must not be scattered over many cheap lines.
    pub fn key(request: &RequestRecord, miss: &RecordedMiss) -> ShortId {
        // A system prompt that changes can make each request a new agent.
        let agent = if miss.reason == Reason::SystemChanged { ShortId::default() } else { request.agent };
        let source = ShortId::of_model(request.upstream, request.model).and(ShortId::of(request.tenant)).and(agent);
        let mut key = source.and(ShortId::of(miss.reason.code())).and(ShortId::of(shared_place(miss)));
        match miss.pattern {
            Pattern::General => {}
            // A change in each conversation looks like a single one at first.
            Pattern::EachConversation => key = key.and(ShortId::of(Pattern::BetweenConversations.code())),
            pattern => key = key.and(ShortId::of(pattern.code())),
        }
        match miss.lines {
            Some(lines) => key.and(ShortId(lines.first.into())),
            None => key,
        }
    }
}

/// One cause can show at any depth of a history. So a message's index is left out, unless that message keeps changing.
fn shared_place<'a>(miss: &RecordedMiss<'a>) -> &'a str {
    let is_one_message = miss.volatile && miss.pattern == Pattern::General;
    if miss.reason != Reason::HistoryChanged || is_one_message {
        return miss.place;
    }
    miss.place.split_once('.').map_or(miss.place, |(list, _)| list)
}

impl SumLine for Place {
    fn merge(&mut self, other: Self) {
        // Until one conversation has gone on, a change in each of them cannot be told from one in each request.
        if other.pattern == Pattern::EachConversation {
            self.pattern = other.pattern;
        }
        self.volatile = (self.volatile || other.volatile) && self.pattern != Pattern::EachConversation;
        self.loss += other.loss;
        self.began = self.began.min(other.began);
        if other.example > self.example {
            self.example = other.example;
        }
    }

    fn weight(&self) -> f64 {
        self.loss.weight()
    }
}

impl SumLine for PinLine {
    fn merge(&mut self, other: Self) {
        self.saving += other.saving;
    }

    fn weight(&self) -> f64 {
        self.saving.weight()
    }
}

impl Began {
    pub fn timestamp(self) -> Option<Timestamp> {
        self.0.map(timestamp)
    }
}

impl Serialize for Began {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}
