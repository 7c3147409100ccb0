//! A prompt as the provider's cache sees it: a chain of prefix hashes, and the breakpoints on it.

mod builder;

use std::sync::Arc;

use self::builder::ChainBuilder;
use super::sightings::Ending;
use crate::base::digest::Digest;
use crate::model::tokens::Lifetime;
use crate::model::{CacheStyle, Caching};
use crate::wire::prompt::{ListPosition, Place, Prompt};
use crate::wire::request::Request;
use crate::wire::tools::ToolList;

/// How many positions the provider searches for a cached prefix, from a breakpoint backwards.
const LOOKBACK: u32 = 20;

/// A prompt cut into segments, one for each tool and then one for each block. Segments are named by their index.
#[derive(Clone)]
pub struct PrefixChain {
    /// The first segments. Their hashes are computed once for all the requests that send this list.
    pub tools: Arc<ToolList>,
    /// The segments after the tools.
    blocks: Vec<Segment>,
    /// The upstream, tenant and model, which share no entries with others.
    scope: Digest,
    /// Whether the API takes a marker on a tool.
    tools_are_markable: bool,
    /// How many segments the tools and the system prompt make.
    pub head: usize,
    /// The bytes of instructions that the model reads after all the segments, and that are never cached.
    pub trailing_weight: u64,
    /// The last segment of each shared prefix that the prompt has, indexed by [`SharedPrefix`].
    pub shared: [Option<usize>; SharedPrefix::ALL.len()],
    /// The breakpoints, in the prompt's order.
    pub marks: Vec<Breakpoint>,
    pub caching: Caching,
    /// It is filled in only where we place markers.
    pub ending: Ending,
}

/// The end of one tool or block. Its hash and its size cover the whole prompt up to there.
#[derive(Clone, Copy)]
pub struct Segment {
    pub key: Digest,
    /// The bytes that the model reads.
    pub weight: u64,
    /// The distance from the prompt's start, as the provider's lookback counts it.
    pub position: u32,
    /// Where the tool or block stands in the request.
    pub place: Place,
    /// Whether it can carry a marker.
    pub markable: bool,
}

/// A prefix that several conversations may have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedPrefix {
    /// Our loader, with the names that all of a tenant's agents have.
    Loader,
    /// All that comes before the client's system prompt.
    Tools,
    /// All up to the end of the client's system prompt.
    System,
    /// All of a first request but its last block, which covers examples or a document before the question.
    Opening,
}

impl SharedPrefix {
    /// From the shortest prefix to the longest.
    pub const ALL: [Self; 4] = [Self::Loader, Self::Tools, Self::System, Self::Opening];
}

/// A place at which the provider writes a cache entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breakpoint {
    /// The last segment of the entry.
    pub at: usize,
    pub lifetime: Lifetime,
    /// Whether the request names the lifetime, so that it is not the planner's to change.
    pub named: bool,
    pub origin: Origin,
}

/// Who set a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The client did. A block can hold several markers, and this is the index among them.
    Client(usize),
    /// We did.
    Added,
    /// The provider does, at the end of the prompt.
    Automatic,
}

impl PrefixChain {
    /// The chain of `prompt`, which is sent in the place of `request`. `list_position` says where our list of names
    /// stands in the system prompt, if it has one.
    pub fn of(
        prompt: &Prompt,
        request: &Request,
        scope: Digest,
        caching: Caching,
        list_position: Option<ListPosition>,
    ) -> Self {
        let mut chain = ChainBuilder::new(prompt, request, scope, caching).build();
        chain.shared = chain.find_shared_prefixes(list_position);
        chain
    }

    /// The same, for a model that reads the top-level system prompt after the history.
    pub fn with_trailing_instructions(
        prompt: &Prompt,
        request: &Request,
        scope: Digest,
        caching: Caching,
        list_position: Option<ListPosition>,
    ) -> Self {
        let mut chain = ChainBuilder::new(prompt, request, scope, caching).trail_instructions().build();
        chain.shared = chain.find_shared_prefixes(list_position);
        chain
    }

    /// The number of segments.
    pub fn len(&self) -> usize {
        self.tools.ends.len() + self.blocks.len()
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
                markable: self.tools_are_markable && end.markable,
            },
            None => self.blocks[at - self.tools.ends.len()],
        }
    }

    pub fn last_segment(&self) -> Option<Segment> {
        let last = self.len().checked_sub(1)?;
        Some(self.segment(last))
    }

    /// The key of the cache entry for the prefix that ends with a segment.
    pub fn key(&self, at: usize) -> Digest {
        self.scope.then(self.segment(at).key)
    }

    /// The bytes of all the tools that the model sees.
    pub fn tool_weight(&self) -> u64 {
        self.tools.ends.last().map_or(0, |end| end.weight)
    }

    /// The last segment that can carry a marker.
    pub fn last_markable(&self) -> Option<usize> {
        self.markable(0..self.len()).next_back()
    }

    /// The last segment that can carry a marker, among the history's up to `last`.
    pub fn markable_up_to(&self, last: usize) -> Option<usize> {
        self.markable(self.head..last + 1).next_back()
    }

    /// The last segment of the first `count` messages.
    pub fn end_of_messages(&self, count: usize) -> Option<usize> {
        let blocks = self.blocks.partition_point(|segment| segment.place < Place::Message(count, 0));
        (self.tools.ends.len() + blocks).checked_sub(1)
    }

    /// Whether the provider would find an entry that ends with this segment, searching from the breakpoints.
    pub fn reaches(&self, at: usize) -> bool {
        self.caching.style == CacheStyle::Automatic || self.marks.iter().any(|mark| self.reaches_from(mark, at))
    }

    fn reaches_from(&self, mark: &Breakpoint, at: usize) -> bool {
        if mark.at <= at {
            return mark.at == at;
        }
        // A provider that sets a breakpoint of its own searches backwards only from that one.
        let looks_back = self.caching.style == CacheStyle::Explicit || mark.origin == Origin::Automatic;
        looks_back && self.segment(mark.at).position - self.segment(at).position < LOOKBACK
    }

    fn markable(&self, segments: std::ops::Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        segments.filter(|&at| self.segment(at).markable)
    }

    fn find_shared_prefixes(&self, list_position: Option<ListPosition>) -> [Option<usize>; SharedPrefix::ALL.len()] {
        let tool_count = self.tools.ends.len();
        // A cache that needs no markers can end an entry anywhere.
        let can_end_entry = |at: &usize| self.caching.style == CacheStyle::Automatic || self.segment(*at).markable;
        let system_blocks = || (tool_count..self.head).filter(can_end_entry);
        let mut tools = tool_count.checked_sub(1);
        let mut system = system_blocks().next_back();
        match list_position {
            // Our list is the first block of the system prompt, and changes only when the tools do.
            Some(ListPosition::First) => tools = system_blocks().next().or(tools),
            // Our list is the last block, so the client's own text ends before it.
            Some(ListPosition::Last) => system = system_blocks().nth_back(1).or(system),
            None => {}
        }
        let loader = self.tools.ours.checked_sub(1);
        let opening = (self.head..self.len()).filter(can_end_entry).nth_back(1);
        [loader, tools, system, opening]
    }
}
