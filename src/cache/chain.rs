//! A prompt as the provider's cache sees it: a chain of prefix hashes, and the breakpoints on it.

use std::sync::Arc;

use crate::base::digest::Digest;
use crate::model::tokens::Lifetime;
use crate::model::{CacheStyle, Caching};
use crate::wire::dialect::ParameterScope;
use crate::wire::outline::{BlockKind, Message, Part, Role};
use crate::wire::prompt::{ListPosition, MarkerEdit, Place, Prompt};
use crate::wire::request::Request;
use crate::wire::tools::ToolList;

#[derive(Clone)]
pub struct PrefixChain {
    pub tools: Arc<ToolList>,
    /// The segments after the tools.
    parts: Vec<Segment>,
    /// The upstream, tenant and model, which share no entries with others.
    scope: Digest,
    marks_tools: bool,
    /// How many segments the tools and the system prompt make.
    pub head: usize,
    /// The segments at which conversations may share a prefix, by `SharedPrefix`.
    pub shared: [Option<usize>; SharedPrefix::ALL.len()],
    /// In the prompt's order.
    pub marks: Vec<Breakpoint>,
    pub caching: Caching,
}

/// The prefix up to the end of a tool or a block.
#[derive(Clone, Copy)]
pub struct Segment {
    pub key: Digest,
    pub weight: u64,
    /// What the lookback counts.
    pub position: u32,
    pub place: Place,
    pub markable: bool,
}

/// Where a prefix that several conversations have in common may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedPrefix {
    /// Our loader, with the names that all of a tenant's agents have.
    Loader,
    /// All that comes before the client's system prompt.
    Tools,
    System,
    /// All of a first request but its last block: examples, or a document.
    Opening,
}

impl SharedPrefix {
    pub const ALL: [Self; 4] = [Self::Loader, Self::Tools, Self::System, Self::Opening];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breakpoint {
    pub at: usize,
    pub lifetime: Lifetime,
    /// Whether the lifetime is the client's choice, or for another reason not ours to change.
    pub named: bool,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Of the client's markers on that part, the one with this index.
    Client(usize),
    Added,
    /// The provider's own, at the end of the prompt.
    Automatic,
}

impl PrefixChain {
    pub fn of(
        prompt: &Prompt,
        request: &Request,
        scope: Digest,
        caching: Caching,
        preface: Option<ListPosition>,
    ) -> Self {
        let rules = request.api.rules();
        let parameters =
            request.parameters().into_iter().fold(Digest::default(), |all, (key, value)| all.then(value).tagged(key));
        let mut chain = Self {
            tools: prompt.tools.clone().unwrap_or_else(|| request.toolset.list.clone()),
            parts: Vec::with_capacity(
                prompt.system.iter().chain(&prompt.messages).map(|message| message.parts().len()).sum(),
            ),
            scope: if rules.parameter_scope == ParameterScope::WholePrompt { scope.then(parameters) } else { scope },
            marks_tools: rules.markers_on_tools,
            head: 0,
            shared: Default::default(),
            marks: Vec::new(),
            caching,
        };
        let mut builder = ChainBuilder { chain: &mut chain, request, salt: Digest::default(), previous: None };
        if prompt.tools.is_none() {
            request.toolset.markers.iter().for_each(|(at, lifetime)| builder.mark(*at, *lifetime, Origin::Client(0)));
        }
        prompt.system.iter().for_each(|system| builder.push(system, Place::System));
        let leading = prompt.leading_instructions();
        for (at, message) in prompt.messages.iter().enumerate() {
            if at == leading {
                (builder.chain.head, builder.salt) = (builder.chain.len(), parameters);
            }
            builder.push(message, |part| Place::Message(at, part));
        }
        if leading == prompt.messages.len() {
            builder.chain.head = builder.chain.len();
        }
        let implicit = caching.style == CacheStyle::Implicit && !request.options.explicit_only;
        if let Some((lifetime, end)) =
            request.options.automatic.or(implicit.then_some(None)).zip(builder.chain.last_markable())
        {
            builder.mark(end, lifetime, Origin::Automatic);
        }
        prompt.marks.iter().for_each(|edit| builder.apply(*edit));
        chain.marks.retain(|mark| {
            caching.style != CacheStyle::Automatic && mark.at < chain.tools.ends.len() + chain.parts.len()
        });
        chain.marks.sort_by_key(|mark| mark.at);
        chain.find_shared(preface);
        chain
    }

    pub fn len(&self) -> usize {
        self.tools.ends.len() + self.parts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn segment(&self, at: usize) -> Segment {
        match self.tools.ends.get(at) {
            Some(end) => Segment {
                key: end.key,
                weight: end.weight,
                position: at as u32,
                place: Place::Tool(at),
                markable: self.marks_tools && end.markable,
            },
            None => self.parts[at - self.tools.ends.len()],
        }
    }

    /// The name of the cache entry for the prefix that ends at a segment.
    pub fn key(&self, at: usize) -> Digest {
        self.scope.then(self.segment(at).key)
    }

    pub fn tool_weight(&self) -> u64 {
        self.tools.ends.last().map_or(0, |end| end.weight)
    }

    pub fn last_markable(&self) -> Option<usize> {
        (0..self.len()).rfind(|at| self.segment(*at).markable)
    }

    /// Whether the provider looks at a segment, from one of the breakpoints.
    pub fn reaches(&self, at: usize) -> bool {
        let looks_back =
            |mark: &Breakpoint| self.caching.style == CacheStyle::Explicit || mark.origin == Origin::Automatic;
        let near = |mark: &Breakpoint| self.segment(mark.at).position - self.segment(at).position < LOOKBACK;
        self.caching.style == CacheStyle::Automatic
            || self.marks.iter().any(|mark| mark.at == at || (mark.at > at && looks_back(mark) && near(mark)))
    }

    fn find_shared(&mut self, preface: Option<ListPosition>) {
        let tools = self.tools.ends.len();
        let system: Vec<usize> = (tools..self.head).filter(|at| self.segment(*at).markable).collect();
        let (ours, theirs) = match preface {
            Some(ListPosition::First) => (system.first(), system.last()),
            Some(ListPosition::Last) => (None, system.iter().nth_back(1).or(system.last())),
            None => (None, system.last()),
        };
        let opening = (self.head..self.len()).filter(|at| self.segment(*at).markable).nth_back(1);
        self.shared =
            [self.tools.ours.checked_sub(1), ours.copied().or(tools.checked_sub(1)), theirs.copied(), opening];
    }
}

/// A shape while it is being built.
struct ChainBuilder<'a> {
    chain: &'a mut PrefixChain,
    request: &'a Request,
    /// What the next segment depends on, beside the prefix and its own content.
    salt: Digest,
    previous: Option<(Role, BlockKind)>,
}

impl ChainBuilder<'_> {
    fn push(&mut self, message: &Message, place: impl Fn(usize) -> Place) {
        for (index, part) in message.parts().iter().enumerate() {
            let at = self.chain.len();
            let last = at.checked_sub(1).map(|last| self.chain.segment(last));
            let (mut key, weight, position) =
                last.map_or(Default::default(), |last| (last.key, last.weight, last.position));
            if part.kind != BlockKind::Attribution {
                if self.previous.is_none_or(|(role, _)| role != message.role()) {
                    key = key.then(std::mem::take(&mut self.salt)).tagged([message.role() as u8]);
                }
                key = key.then(part.digest);
            }
            self.chain.parts.push(Segment {
                key,
                weight: weight
                    + u64::from(part.weight)
                    + FRAMING
                    + if index == 0 { u64::from(message.expansion) } else { 0 },
                position: position + u32::from(self.counts(message, index, part)),
                place: place(index),
                markable: part.markable.is_some(),
            });
            self.previous = Some((message.role(), part.kind)).filter(|_| part.kind != BlockKind::Attribution);
            part.markers
                .iter()
                .enumerate()
                .for_each(|(nth, marker)| self.mark(at, marker.lifetime, Origin::Client(nth)));
        }
    }

    /// Anthropic counts blocks, and a run of calls or results as one. OpenAI counts the client's messages.
    fn counts(&self, message: &Message, index: usize, part: &Part) -> bool {
        match self.chain.caching.style {
            CacheStyle::Explicit => {
                !(matches!(part.kind, BlockKind::Call | BlockKind::Result)
                    && self.previous == Some((message.role(), part.kind)))
            }
            CacheStyle::Implicit | CacheStyle::Automatic => index == 0 && message.role() != Role::Assistant,
        }
    }

    fn mark(&mut self, at: usize, named: Option<Lifetime>, origin: Origin) {
        let named = named.or(self.request.options.lifetime);
        self.chain.marks.push(Breakpoint {
            at,
            lifetime: named.unwrap_or(self.chain.caching.short),
            named: named.is_some(),
            origin,
        });
    }

    fn apply(&mut self, edit: MarkerEdit) {
        let at = edit.place().and_then(|place| match place {
            Place::Tool(at) => Some(at),
            _ => self
                .chain
                .parts
                .binary_search_by_key(&place, |part| part.place)
                .ok()
                .map(|at| at + self.chain.tools.ends.len()),
        });
        let (origin, lifetime) = match edit {
            MarkerEdit::Add(_, lifetime) => {
                return at.into_iter().for_each(|at| self.mark(at, lifetime, Origin::Added));
            }
            MarkerEdit::Retime(_, nth, lifetime) => (Origin::Client(nth), Some(lifetime)),
            MarkerEdit::Remove(_, nth) => (Origin::Client(nth), None),
            MarkerEdit::Automatic(lifetime) => (Origin::Automatic, lifetime),
        };
        self.chain.marks.retain_mut(|mark| {
            let meant = mark.origin == origin && at.is_none_or(|at| at == mark.at);
            mark.lifetime = lifetime.filter(|_| meant).unwrap_or(mark.lifetime);
            !meant || lifetime.is_some()
        });
    }
}

const LOOKBACK: u32 = 20;

/// The bytes that stand for the few tokens around each block.
const FRAMING: u64 = 11;
