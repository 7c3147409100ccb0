//! What we send upstream, and how it is spliced into the client's body.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::json::{Json, quote};
use crate::base::splice::{self, Patch, Rope, edit, edit_members, edited, set};
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::dialect::{Adjustment, FieldNames};
use crate::wire::outline::{Message, Role};
use crate::wire::request::Request;
use crate::wire::tools::{TOOL_MARKER, ToolList};

#[derive(Clone)]
pub struct Prompt {
    pub api: Api,
    /// `None` leaves the client's own `tools` as they are.
    pub tools: Option<Arc<ToolList>>,
    pub system: Option<Message>,
    pub messages: Vec<Message>,
    pub fields: Fields,
    pub marks: Vec<MarkerEdit>,
}

/// A part of a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    Tool(usize),
    System(usize),
    Message(usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MarkerEdit {
    Add(Place, Option<Lifetime>),
    /// Of the client's markers on that part, the one with this index.
    Retime(Place, usize, Lifetime),
    Remove(Place, usize),
    /// Gives the provider's own breakpoint at the end of the prompt a lifetime, or turns it off.
    Automatic(Option<Lifetime>),
}

/// Where our list of names stands in the system prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ListPosition {
    First,
    Last,
}

/// Top-level fields that differ from the client's.
#[derive(Clone, Default)]
pub struct Fields(Vec<(&'static str, Option<Bytes>)>);

impl Prompt {
    /// The prompt as the client sent it.
    pub fn of(request: &Request) -> Self {
        Self { messages: request.messages.clone(), ..Self::without_messages(request) }
    }

    pub fn without_messages(request: &Request) -> Self {
        Self {
            api: request.api,
            tools: None,
            system: request.system.clone(),
            messages: Vec::new(),
            fields: Fields::default(),
            marks: Vec::new(),
        }
    }

    /// The client's markers on tools become one on the last of these: the longest-lived, which may precede any other.
    pub fn set_tools(&mut self, tools: Arc<ToolList>, request: &Request) {
        let lifetime = request.toolset.markers.iter().map(|(_, lifetime)| *lifetime).max();
        let last = tools.ends.iter().rposition(|end| end.markable);
        self.marks.extend(last.zip(lifetime).map(|(last, lifetime)| MarkerEdit::Add(Place::Tool(last), lifetime)));
        self.tools = Some(tools);
    }

    /// Changes the top-level settings of the request that this prompt is sent in.
    pub fn adjust(&mut self, request: &Request, adjustment: Adjustment) {
        self.api.dialect().adjust(request, &mut self.fields, adjustment);
    }

    /// How many of the first messages are part of the system prompt.
    pub fn leading_instructions(&self) -> usize {
        self.messages.iter().take_while(|message| message.role() == Role::System).count()
    }

    /// Moves the breakpoint at the tail of the first `before` messages onto those that we put after them.
    pub fn follow_tail(&mut self, before: usize) {
        let places = |range: std::ops::Range<usize>| {
            let parts = |at: usize| {
                self.messages[at].parts().iter().enumerate().map(move |(index, part)| (Place::Message(at, index), part))
            };
            range.flat_map(parts).rev()
        };
        let Some((target, _)) = places(before..self.messages.len()).find(|(_, part)| part.markable.is_some()) else {
            return;
        };
        let Some((place, part)) =
            places(0..before).find(|(_, part)| part.markable.is_some() || !part.markers.is_empty())
        else {
            return;
        };
        let theirs = part.markers.len().checked_sub(1).map(|last| (last, part.markers[last].lifetime));
        let edited = self.marks.iter().rposition(|mark| mark.place() == Some(place)).map(|at| self.marks.remove(at));
        let moved = match (edited, theirs) {
            (Some(MarkerEdit::Add(_, lifetime)), _) => vec![MarkerEdit::Add(target, lifetime)],
            (Some(MarkerEdit::Retime(_, at, lifetime)), _) => {
                vec![MarkerEdit::Remove(place, at), MarkerEdit::Add(target, Some(lifetime))]
            }
            (None, Some((at, lifetime))) => vec![MarkerEdit::Remove(place, at), MarkerEdit::Add(target, lifetime)],
            (other, _) => Vec::from_iter(other),
        };
        self.marks.extend(moved);
    }

    /// Forgets all but the messages from `first` on, for a server that holds the rest.
    pub fn keep_from(&mut self, first: usize) {
        self.messages.drain(..first);
        let shifted = |mark: &MarkerEdit| match *mark {
            MarkerEdit::Add(Place::Message(at, part), lifetime) => {
                Some(MarkerEdit::Add(Place::Message(at.checked_sub(first)?, part), lifetime))
            }
            _ => None,
        };
        self.marks = self.marks.iter().filter_map(shifted).collect();
    }

    /// The body to send. `None` if it would be the client's own.
    pub fn write(&self, request: &Request) -> Option<Rope> {
        let names = self.api.fields();
        let mut fields = self.fields.clone();
        for mark in &self.marks {
            if let MarkerEdit::Automatic(lifetime) = mark {
                self.api.dialect().adjust(request, &mut fields, Adjustment::AutomaticBreakpoint(*lifetime));
            }
        }
        let mut changes: Vec<_> = fields.0.into_iter().map(|(key, value)| (key, value.map(Rope::from))).collect();
        let removed = |key: &str| self.fields.0.iter().any(|(changed, _)| *changed == key);
        if let Some(tools) = self.tools.as_ref().filter(|_| !removed("tools")) {
            let patches = self.marks.iter().flat_map(|mark| match *mark {
                MarkerEdit::Add(Place::Tool(at), lifetime) => {
                    add_marker(Json::known(&tools.json[tools.ends[at].span.clone()]), lifetime, names)
                }
                _ => Vec::new(),
            });
            let mut patches: Vec<_> = patches.collect();
            if let Some((marker, last)) = request.toolset.gateway_marker.as_ref().zip(tools.ends.last()) {
                patches
                    .extend(edit(Json::known(&tools.json[last.span.clone()]), vec![set(TOOL_MARKER, marker.clone())]));
            }
            for (identity, span) in tools.typed.iter().filter(|_| !request.toolset.secrets.is_empty()) {
                let secrets = request.toolset.secrets.iter().filter(|(tool, ..)| tool == identity);
                patches.extend(edit(
                    Json::known(&tools.json[span.clone()]),
                    secrets.map(|(_, key, value)| set(key, value.clone())).collect(),
                ));
            }
            if tools.ends.len() + tools.deferred == 0 {
                changes.extend(
                    ["tools", "tool_choice", "parallel_tool_calls"]
                        .map(|key| (key, None))
                        .into_iter()
                        .filter(|_| !request.toolset.tools.is_empty()),
                );
            } else if !patches.is_empty() || request.field("tools").map(Json::bytes) != Some(&tools.json) {
                changes.push(set("tools", splice::apply(&tools.json, patches)));
            }
        }
        if let Some((key, system)) = names.system.filter(|key| !removed(key)).zip(self.system.as_ref()) {
            let patches = self.patches(system, |place| if let Place::System(part) = place { Some(part) } else { None });
            if !patches.is_empty()
                || request.system.as_ref().is_none_or(|theirs| !Arc::ptr_eq(&theirs.outline, &system.outline))
            {
                changes.push(set(key, splice::apply(&system.raw, patches)));
            }
        }
        changes.extend(self.history(request).map(|history| set(names.history, history)));
        let whole = Json::known(request.body.trim_ascii());
        (!changes.is_empty()).then(|| splice::apply(&request.body, edit_members(whole, request.members(), changes)))
    }

    /// `None` if it is the client's own. Runs of the client's messages go as one span.
    fn history(&self, request: &Request) -> Option<Rope> {
        let marked = |index: usize| {
            self.marks.iter().any(|mark| matches!(mark.place(), Some(Place::Message(at, _)) if at == index))
        };
        let same = |(index, (ours, theirs)): (usize, (&Message, &Message))| {
            ours.raw.as_ptr() == theirs.raw.as_ptr() && !marked(index)
        };
        if self.messages.len() == request.messages.len()
            && self.messages.iter().zip(&request.messages).enumerate().all(same)
        {
            return None;
        }
        let (mut out, mut index) = (Rope::from("["), 0);
        while let Some(message) = self.messages.get(index) {
            out.push(if index > 0 { "," } else { "" });
            let follows = |at: &usize| {
                message.source.is_some_and(|first| self.messages[*at].source == Some(first + *at - index))
                    && !marked(*at)
            };
            if let Some(last) = (index..self.messages.len()).take_while(follows).last() {
                let span =
                    message.json().span_in(&request.body).start..self.messages[last].json().span_in(&request.body).end;
                out.share(&request.body, &request.body[span]);
                index = last;
            } else {
                let here =
                    |place| if let Place::Message(at, part) = place { (at == index).then_some(part) } else { None };
                out.patched(&message.raw, &message.raw, self.patches(message, here));
            }
            index += 1;
        }
        out.push("]");
        Some(out)
    }

    fn patches(&self, message: &Message, part_at: impl Fn(Place) -> Option<usize>) -> Vec<Patch> {
        let names = self.api.fields();
        let patch = |mark: &MarkerEdit| {
            let part = message.parts().get(part_at(mark.place()?)?)?;
            let holder = |at: usize| part.markers.get(at).map(|marker| message.span(&marker.holder));
            Some(match *mark {
                MarkerEdit::Add(_, lifetime) => add_marker(message.span(part.markable.as_ref()?), lifetime, names),
                MarkerEdit::Retime(_, at, lifetime) => {
                    edit(holder(at)?.get(names.marker)?, vec![set("ttl", quote(lifetime.name()))])
                }
                MarkerEdit::Remove(_, at) => edit(holder(at)?, vec![(names.marker, None)]),
                MarkerEdit::Automatic(_) => return None,
            })
        };
        self.marks.iter().filter_map(patch).flatten().collect()
    }
}

impl MarkerEdit {
    pub fn place(self) -> Option<Place> {
        match self {
            Self::Add(place, _) | Self::Retime(place, ..) | Self::Remove(place, _) => Some(place),
            Self::Automatic(_) => None,
        }
    }
}

impl Fields {
    /// Sets the value at a path of one or two keys, keeping its neighbours.
    pub fn set(&mut self, request: &Request, path: &[&'static str], value: impl Into<Bytes>) {
        let value = match *path {
            [outer, inner] => {
                let ours = self.0.iter().find(|(key, _)| *key == outer).and_then(|(_, value)| value.clone());
                let theirs = || request.field(outer).filter(|value| value.is_object()).map(splice::copy);
                edited(&ours.or_else(theirs).unwrap_or_else(|| "{}".into()), vec![set(inner, value.into())])
            }
            _ => value.into(),
        };
        self.put(path[0], Some(value));
    }

    pub fn set_text(&mut self, request: &Request, path: &[&'static str], text: &str) {
        self.set(request, path, quote(text));
    }

    pub(super) fn remove(&mut self, key: &'static str) {
        self.put(key, None);
    }

    fn put(&mut self, key: &'static str, value: Option<Bytes>) {
        self.0.retain(|(other, _)| *other != key);
        self.0.push((key, value));
    }
}

/// Marks an object, or makes a string the one text block that it stands for and marks that.
fn add_marker(at: Json, lifetime: Option<Lifetime>, names: &FieldNames) -> Vec<Patch> {
    let ttl = lifetime.map(|lifetime| set("ttl", quote(lifetime.name())));
    let marker = edited(&names.bare_marker.into(), Vec::from_iter(ttl));
    if at.is_object() {
        return edit(at, vec![set(names.marker, marker)]);
    }
    let closing = splice::concat([b",\"", names.marker.as_bytes(), b"\":", &marker, b"}]"]);
    vec![Patch::before(at, format!(r#"[{{"type":"{}","text":"#, names.text_type)), Patch::after(at, closing)]
}
