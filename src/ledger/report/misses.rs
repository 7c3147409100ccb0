//! The lines of a report that are about misses.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::entry::{RecordedMiss, RequestRecord, ShortId};
use super::period::timestamp;
use super::source::Source;
use super::sum_table::{SumLine, SumTable};
use super::totals::Loss;
use crate::base::time::Time;
use crate::cache::advice::{Advice, advise};
use crate::cache::miss::{Lines, Pattern, Reason};

/// How many places, or workloads that could pin their system prompts, a report lists.
const MOST_LINES: usize = 50;

/// How many of the agents that share a place are told apart.
const MOST_POOLED_AGENTS: usize = 8;

/// One of those agents gets a line of its own if it has this share of their loss.
const OWN_LINE_SHARE: f64 = 0.2;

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
    /// Whether it also holds misses of other guessed agents than that of `source`, which is the dearest of them.
    pub has_other_agents: bool,
    /// The part of each agent, where the misses of several are pooled. See [`is_pooled`].
    #[serde(skip)]
    pub agents: SumTable<ShortId, Place>,
}

/// The misses at one place in one workload's prompts, and what to do about them.
#[derive(Debug, Serialize)]
pub struct MissLine {
    #[serde(flatten)]
    pub miss: Place,
    #[serde(flatten)]
    pub advice: Advice,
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
        let mut place = Self {
            source: Source::of(request),
            reason: miss.reason,
            pattern: miss.pattern,
            place: shared_place(miss).to_owned(),
            lines: miss.lines,
            volatile: miss.volatile,
            loss: Loss::of(miss.tokens, miss.dollars),
            began: Began(Some(request.at)),
            example: request.id.to_owned(),
            has_other_agents: false,
            agents: SumTable::default(),
        };
        if is_pooled(request, miss) {
            let own = place.clone();
            place.agents.add(request.agent, own);
        }
        place
    }

    /// The key of the line that a miss belongs to. One costly fault must not be scattered over many cheap lines.
    pub fn key(request: &RequestRecord, miss: &RecordedMiss) -> ShortId {
        let agent = if is_pooled(request, miss) { ShortId::default() } else { request.agent };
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

    /// Moves its beginning back to that of `earlier`, which has the same key and is from before the report's range.
    pub fn backdate(&mut self, earlier: &Self) {
        self.began = self.began.min(earlier.began);
        for (agent, own) in &mut self.agents.0 {
            if let Some(earlier) = earlier.agents.0.get(agent) {
                own.backdate(earlier);
            }
        }
    }

    /// Forgets which of the cheaper agents had which misses. The misses still count.
    pub(super) fn trim_agents(&mut self) {
        self.agents.trim(MOST_POOLED_AGENTS);
    }

    /// Gives a line to each agent that has much of the loss. What is left is named after the dearest of the others.
    fn split_by_agent(mut self) -> Vec<Self> {
        let agents = std::mem::take(&mut self.agents).heaviest(MOST_POOLED_AGENTS);
        let least_weight = OWN_LINE_SHARE * self.weight();
        let mut lines = Vec::new();
        for (_, own) in agents {
            let is_all_that_is_left = own.loss.requests == self.loss.requests;
            if is_all_that_is_left || (own.loss.requests > 1 && own.weight() >= least_weight) {
                self.loss = self.loss.without(own.loss);
                lines.push(own);
                continue;
            }
            self.source = own.source;
            self.example = own.example;
            self.has_other_agents = true;
            break;
        }
        if self.loss.requests > 0 {
            self.has_other_agents |= !lines.is_empty();
            lines.push(self);
        }
        lines
    }

    /// The line for the misses with one reason that a list has no room for.
    fn rest(reason: Reason, loss: Loss) -> Self {
        Self {
            source: Source::other(),
            reason,
            pattern: Pattern::General,
            place: String::new(),
            lines: None,
            volatile: false,
            loss,
            began: Began(None),
            example: String::new(),
            has_other_agents: false,
            agents: SumTable::default(),
        }
    }
}

/// The dearest places, and then one line for the rest of each reason's loss.
pub(super) fn miss_lines(table: SumTable<ShortId, Place>, reasons: &[(Reason, Loss)]) -> Vec<MissLine> {
    let mut places: Vec<_> =
        table.heaviest(MOST_LINES).into_iter().flat_map(|(_, place)| place.split_by_agent()).collect();
    places.sort_by(|left, right| right.weight().total_cmp(&left.weight()));
    for &(reason, whole) in reasons {
        let listed = places.iter().filter(|place| place.reason == reason);
        let rest = listed.fold(whole, |rest, place| rest.without(place.loss));
        if rest.requests > 0 {
            places.push(Place::rest(reason, rest));
        }
    }
    places.into_iter().map(|miss| MissLine { advice: advise(miss.reason, miss.pattern, miss.volatile), miss }).collect()
}

/// The workloads that would save most, and then one line for the rest.
pub(super) fn pin_lines(mut table: SumTable<ShortId, PinLine>) -> Vec<PinLine> {
    table.trim_into_rest(MOST_LINES);
    let mut lines: Vec<_> = table.heaviest(usize::MAX).into_iter().map(|(_, line)| line).collect();
    lines.sort_by_key(|line| line.source.is_other_agent());
    lines
}

impl SumTable<ShortId, PinLine> {
    /// Adds all but the `most` heaviest lines to one line for the rest.
    pub(super) fn trim_into_rest(&mut self, most: usize) {
        for PinLine { saving, .. } in self.trim(most) {
            let source = Source::other();
            self.add(source.key(), PinLine { source, saving });
        }
    }
}

/// Whether the miss shares its line with those of the tenant's other agents. An agent without a name is guessed from its
/// system prompt, so a system prompt that changes can make each conversation a new agent.
fn is_pooled(request: &RequestRecord, miss: &RecordedMiss) -> bool {
    miss.reason == Reason::SystemChanged && request.agent_name.is_empty()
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
        self.agents.merge(other.agents);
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
