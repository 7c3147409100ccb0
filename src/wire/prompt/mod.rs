//! The prompt that we send upstream in place of the client's.

mod body;
mod fields;
mod markers;
mod tools;

use std::ops::Range;
use std::sync::Arc;

pub use self::fields::Fields;
use crate::base::json::Json;
use crate::base::splice::{Patch, concat};
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::dialect::Adjustment;
use crate::wire::outline::{Message, Part, Role};
use crate::wire::request::Request;
use crate::wire::tools::ToolList;

/// What we send for one model call. [`Prompt::write`] splices it into the client's body.
#[derive(Clone)]
pub struct Prompt {
    pub api: Api,
    /// `None` leaves the client's own `tools` as they are.
    pub tools: Option<Arc<ToolList>>,
    pub system: Option<Message>,
    pub messages: Vec<Message>,
    /// How many of the last messages we have put after the client's last, before the request's first model call.
    pub appended: usize,
    pub fields: Fields,
    /// Our changes to the cache markers, which are made only when the body is written.
    pub marker_edits: Vec<MarkerEdit>,
}

/// A place in a prompt that can carry a marker. Places sort in the order in which the provider caches them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// A tool, by its index among those that the model sees.
    Tool(usize),
    /// A part of the top-level system prompt.
    System(usize),
    /// The index of a message, and that of one of its parts.
    Message(usize, usize),
}

/// A change to a prompt's cache markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerEdit {
    /// Adds a marker, which may name a lifetime.
    Add(Place, Option<Lifetime>),
    /// Changes the lifetime of the client's marker that has this index among those at the place.
    Retime(Place, usize, Lifetime),
    /// Removes the client's marker that has this index among those at the place.
    Remove(Place, usize),
    /// Gives the provider's own breakpoint at the end of the prompt a lifetime, or turns it off.
    Automatic(Option<Lifetime>),
}

impl MarkerEdit {
    pub fn place(self) -> Option<Place> {
        match self {
            Self::Add(place, _) | Self::Retime(place, ..) | Self::Remove(place, _) => Some(place),
            Self::Automatic(_) => None,
        }
    }
}

/// Where our list of the deferred tools' names stands in the system prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListPosition {
    First,
    Last,
}

impl ListPosition {
    /// The patch that puts an element at this end of a list. Returns `None` for a value that is no list.
    pub(super) fn insert(self, list: Json, element: &[u8]) -> Option<Patch> {
        let comma: &[u8] = if list.is_empty_array() { b"" } else { b"," };
        list.is_array().then(|| match self {
            Self::First => Patch::prepend(list, concat([element, comma])),
            Self::Last => Patch::extend(list, concat([comma, element])),
        })
    }
}

impl Prompt {
    /// The prompt as the client sent it.
    pub fn of(request: &Request) -> Self {
        Self { messages: request.messages.clone(), ..Self::without_messages(request) }
    }

    /// The client's prompt with an empty history, for a caller that builds the history itself.
    pub fn without_messages(request: &Request) -> Self {
        Self {
            api: request.api,
            tools: None,
            system: request.system.clone(),
            messages: Vec::new(),
            appended: 0,
            fields: Fields::default(),
            marker_edits: Vec::new(),
        }
    }

    /// Replaces the client's tools.
    ///
    /// Its markers on tools become one marker on the last of these. That takes the longest of their lifetimes, because
    /// a marker may not come before one that lives longer.
    pub fn set_tools(&mut self, tools: Arc<ToolList>, request: &Request) {
        if let Some(lifetime) = request.tool_markers().iter().map(|(_, lifetime)| *lifetime).max()
            && let Some(last) = tools.ends.iter().rposition(|end| end.markable)
        {
            self.marker_edits.push(MarkerEdit::Add(Place::Tool(last), lifetime));
        }
        self.tools = Some(tools);
    }

    /// Changes the top-level settings of the request that this prompt is sent in.
    pub fn adjust(&mut self, request: &Request, adjustment: Adjustment) {
        self.api.dialect().adjust(request, &mut self.fields, adjustment);
    }

    /// Takes the top-level system prompt out of the request.
    pub fn take_system(&mut self) -> Option<Message> {
        self.fields.remove(self.api.fields().system?);
        self.system.take()
    }

    /// How many of the first messages are part of the system prompt.
    pub fn leading_instructions(&self) -> usize {
        self.messages.iter().take_while(|message| message.role() == Role::System).count()
    }

    /// If the first `before` messages end in a breakpoint, moves it to the end of the messages that we put after them.
    pub fn follow_tail(&mut self, before: usize) {
        let added = before..self.messages.len();
        let Some((new_tail, _)) = last_part(&self.messages, added, |part| part.markable.is_some()) else { return };
        let may_be_marked = |part: &Part| part.markable.is_some() || !part.markers.is_empty();
        let Some((old_tail, part)) = last_part(&self.messages, 0..before, may_be_marked) else { return };

        let Some(at) = self.marker_edits.iter().rposition(|edit| edit.place() == Some(old_tail)) else {
            if let Some(marker) = part.markers.last() {
                self.marker_edits.push(MarkerEdit::Remove(old_tail, part.markers.len() - 1));
                self.marker_edits.push(MarkerEdit::Add(new_tail, marker.lifetime));
            }
            return;
        };
        match self.marker_edits.remove(at) {
            MarkerEdit::Add(_, lifetime) => self.marker_edits.push(MarkerEdit::Add(new_tail, lifetime)),
            MarkerEdit::Retime(_, marker, lifetime) => {
                self.marker_edits.push(MarkerEdit::Remove(old_tail, marker));
                self.marker_edits.push(MarkerEdit::Add(new_tail, Some(lifetime)));
            }
            // A marker that we remove leaves nothing to move.
            other => self.marker_edits.push(other),
        }
    }

    /// Drops the messages before `first`, for a server that already holds them. Of our changes to markers, only those
    /// that add one to a remaining message are kept.
    pub fn keep_from(&mut self, first: usize) {
        self.messages.drain(..first);
        for edit in std::mem::take(&mut self.marker_edits) {
            if let MarkerEdit::Add(Place::Message(message, part), lifetime) = edit
                && message >= first
            {
                self.marker_edits.push(MarkerEdit::Add(Place::Message(message - first, part), lifetime));
            }
        }
    }
}

/// The last part that `accepts` takes, among the messages in `range`.
fn last_part(messages: &[Message], range: Range<usize>, accepts: impl Fn(&Part) -> bool) -> Option<(Place, &Part)> {
    for message in range.rev() {
        let parts = messages[message].parts();
        if let Some(part) = parts.iter().rposition(&accepts) {
            return Some((Place::Message(message, part), &parts[part]));
        }
    }
    None
}
