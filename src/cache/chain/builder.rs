//! Builds a prompt's chain of prefix hashes, block by block.

use super::{Breakpoint, Origin, PrefixChain, Segment};
use crate::base::digest::Digest;
use crate::model::tokens::Lifetime;
use crate::model::{CacheStyle, Caching};
use crate::wire::dialect::{MarkerStyle, ParameterScope};
use crate::wire::outline::{BlockKind, Message, Part, Role};
use crate::wire::prompt::{MarkerEdit, Place, Prompt};
use crate::wire::request::Request;

/// The bytes that stand for the few tokens which the provider puts around each block.
const BLOCK_OVERHEAD: u64 = 11;

pub(super) struct ChainBuilder<'a> {
    chain: PrefixChain,
    prompt: &'a Prompt,
    request: &'a Request,
    /// The top-level system prompt, if it comes before the history.
    system: Option<&'a Message>,
    /// The hash of the settings that the provider makes part of the cached prompt, such as `tool_choice`.
    parameters: Digest,
    /// What is hashed in at the start of the next turn. It carries the parameters to the first turn of the history.
    next_turn_salt: Digest,
    /// The role and the kind of the block before the next one.
    previous: Option<(Role, BlockKind)>,
}

impl<'a> ChainBuilder<'a> {
    pub fn new(prompt: &'a Prompt, request: &'a Request, mut scope: Digest, mut caching: Caching) -> Self {
        if request.marker_style == MarkerStyle::Unknown {
            // We can neither see nor set such a request's breakpoints, so we model it as on any unknown server.
            caching.style = CacheStyle::Automatic;
        }
        let mut parameters = Digest::default();
        for (name, value) in request.parameters() {
            parameters = parameters.then(value).tagged(name);
        }
        if request.parameter_scope() == ParameterScope::WholePrompt {
            scope = scope.then(parameters);
        }
        let block_count = prompt.system.iter().chain(&prompt.messages).map(|message| message.parts().len()).sum();
        let chain = PrefixChain {
            tools: prompt.tools.as_ref().unwrap_or(&request.toolset.list).clone(),
            blocks: Vec::with_capacity(block_count),
            scope,
            tools_are_markable: request.takes_markers_on_tools(),
            head: 0,
            trailing_weight: 0,
            shared: Default::default(),
            marks: Vec::new(),
            ending: Default::default(),
            caching,
        };
        let system = prompt.system.as_ref();
        Self { chain, prompt, request, system, parameters, next_turn_salt: Digest::default(), previous: None }
    }

    /// Leaves the top-level system prompt out of the segments, and keeps only its size.
    pub fn trail_instructions(mut self) -> Self {
        if let Some(system) = self.system.take() {
            self.chain.trailing_weight =
                system.parts().iter().map(|part| u64::from(part.weight) + BLOCK_OVERHEAD).sum();
        }
        self
    }

    pub fn build(mut self) -> PrefixChain {
        self.mark_client_tools();
        self.push_messages();
        self.mark_automatic();
        for &edit in &self.prompt.marker_edits {
            self.apply(edit);
        }

        let mut chain = self.chain;
        if chain.caching.style == CacheStyle::Automatic {
            // Such a provider ignores markers.
            chain.marks.clear();
        }
        let length = chain.len();
        chain.marks.retain(|mark| mark.at < length);
        chain.marks.sort_by_key(|mark| mark.at);
        chain
    }

    /// The client's markers on its tools hold only while we send its own list.
    fn mark_client_tools(&mut self) {
        if self.prompt.tools.is_none() {
            for &(at, lifetime) in self.request.tool_markers() {
                self.mark(at, lifetime, Origin::Client(0));
            }
        }
        if self.request.marker_style == MarkerStyle::Gateway {
            // These are in any list that holds their tools, and we cannot change their lifetimes.
            for (at, lifetime) in self.chain.tools.inner_markers.clone() {
                self.mark(at, lifetime.or(Some(self.chain.caching.short)), Origin::Client(0));
            }
        }
    }

    fn push_messages(&mut self) {
        let prompt = self.prompt;
        if let Some(system) = self.system {
            self.push_message(system, Place::System);
        }
        // In some APIs the system prompt is the first few messages.
        let instructions = prompt.leading_instructions();
        for (index, message) in prompt.messages.iter().enumerate().take(instructions) {
            self.push_message(message, |part| Place::Message(index, part));
        }

        self.chain.head = self.chain.len();
        self.next_turn_salt = self.parameters;
        for (index, message) in prompt.messages.iter().enumerate().skip(instructions) {
            self.push_message(message, |part| Place::Message(index, part));
        }
    }

    /// Adds a segment for each part of a message. `place_of` gives the place of the part with an index.
    fn push_message(&mut self, message: &Message, place_of: impl Fn(usize) -> Place) {
        let role = message.role();
        for (index, part) in message.parts().iter().enumerate() {
            if part.is_only_marker && part.markers.is_empty() {
                continue;
            }
            let (mut key, mut weight, mut position) = match self.chain.last_segment() {
                Some(last) => (last.key, last.weight, last.position),
                None => Default::default(),
            };
            weight += u64::from(part.weight) + BLOCK_OVERHEAD;
            if index == 0 {
                weight += u64::from(message.expansion);
            }
            if self.is_new_position(role, index, part) {
                position += 1;
            }
            if part.kind == BlockKind::Attribution {
                // The provider leaves this block out of its cache key.
                self.previous = None;
            } else {
                key = self.extend_key(key, role, part);
                self.previous = Some((role, part.kind));
            }

            let at = self.chain.len();
            let markable = part.markable.is_some();
            self.chain.blocks.push(Segment { key, weight, position, place: place_of(index), markable });
            for (nth, marker) in part.markers.iter().enumerate() {
                if self.request.can_retime(marker) {
                    self.mark(at, marker.lifetime, Origin::Client(nth));
                } else if self.request.heeds(marker) {
                    self.mark(at, Some(self.chain.caching.short), Origin::Client(nth));
                }
            }
        }
    }

    /// The role is hashed only where it changes, because providers join consecutive messages of one role into a turn.
    fn extend_key(&mut self, mut key: Digest, role: Role, part: &Part) -> Digest {
        let starts_turn = self.previous.is_none_or(|(previous_role, _)| previous_role != role);
        if starts_turn {
            let salt = std::mem::take(&mut self.next_turn_salt);
            key = key.then(salt).tagged([role as u8]);
        }
        key.then(part.digest)
    }

    /// Whether the lookback counts this part. Anthropic counts blocks, but a run of calls or of results as one. OpenAI
    /// counts the messages that are not the model's.
    fn is_new_position(&self, role: Role, index: usize, part: &Part) -> bool {
        match self.chain.caching.style {
            CacheStyle::Explicit => {
                let is_tool_block = matches!(part.kind, BlockKind::Call | BlockKind::Result);
                !is_tool_block
                    || self.request.api.rules().looks_back_by_call
                    || self.previous != Some((role, part.kind))
            }
            CacheStyle::Implicit | CacheStyle::Automatic => index == 0 && role != Role::Assistant,
        }
    }

    /// Adds the provider's own breakpoint, if the request asks for it or gets it without asking.
    fn mark_automatic(&mut self) {
        let options = &self.request.options;
        let is_implied = self.chain.caching.style == CacheStyle::Implicit && !options.explicit_only;
        if (options.automatic.is_some() || is_implied)
            && let Some(end) = self.chain.last_markable()
        {
            self.mark(end, options.automatic.flatten(), Origin::Automatic);
        }
    }

    fn mark(&mut self, at: usize, lifetime: Option<Lifetime>, origin: Origin) {
        let named_lifetime = lifetime.or(self.request.options.lifetime);
        let lifetime = named_lifetime.unwrap_or(self.chain.caching.short);
        self.chain.marks.push(Breakpoint { at, lifetime, named: named_lifetime.is_some(), origin });
    }

    /// Changes the breakpoints as one of our edits will change the request's markers.
    fn apply(&mut self, edit: MarkerEdit) {
        let at = edit.place().and_then(|place| self.segment_at(place));
        match edit {
            MarkerEdit::Add(_, lifetime) => {
                if let Some(at) = at {
                    self.mark(at, lifetime, Origin::Added);
                }
            }
            MarkerEdit::Retime(_, nth, lifetime) => self.retime(Origin::Client(nth), at, lifetime),
            MarkerEdit::Remove(_, nth) => self.unmark(Origin::Client(nth), at),
            MarkerEdit::Automatic(Some(lifetime)) => self.retime(Origin::Automatic, at, lifetime),
            MarkerEdit::Automatic(None) => self.unmark(Origin::Automatic, at),
        }
    }

    fn retime(&mut self, origin: Origin, at: Option<usize>, lifetime: Lifetime) {
        for mark in &mut self.chain.marks {
            if is_target(mark, origin, at) {
                mark.lifetime = lifetime;
            }
        }
    }

    fn unmark(&mut self, origin: Origin, at: Option<usize>) {
        self.chain.marks.retain(|mark| !is_target(mark, origin, at));
    }

    fn segment_at(&self, place: Place) -> Option<usize> {
        if let Place::Tool(at) = place {
            return Some(at);
        }
        let block = self.chain.blocks.binary_search_by_key(&place, |segment| segment.place).ok()?;
        Some(self.chain.tools.ends.len() + block)
    }
}

/// Whether an edit means this breakpoint. An edit with no segment means every breakpoint of its origin.
fn is_target(mark: &Breakpoint, origin: Origin, at: Option<usize>) -> bool {
    mark.origin == origin && at.is_none_or(|at| at == mark.at)
}
