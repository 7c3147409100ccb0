//! Splices a prompt into the client's body. Whatever we have not changed keeps its bytes, and is not copied.

use std::sync::Arc;

use super::{MarkerEdit, Place, Prompt};
use crate::base::json::{Json, quote};
use crate::base::splice::{Change, Patch, Rope, apply, concat, edit, edit_members, edited, set};
use crate::model::tokens::Lifetime;
use crate::wire::dialect::Adjustment;
use crate::wire::outline::{Message, Part};
use crate::wire::request::Request;
use crate::wire::tools::{TOOL_MARKER, ToolList};

impl Prompt {
    /// The body to send. Returns `None` if it would be the client's own.
    pub fn write(&self, request: &Request) -> Option<Rope> {
        let mut changes = self.changed_settings(request);
        self.change_tools(request, &mut changes);
        self.change_system(request, &mut changes);
        if !self.has_clients_history(request) {
            changes.push(set(self.api.fields().history, self.write_history(request)));
        }
        if changes.is_empty() {
            return None;
        }
        let object = Json::known(request.body.trim_ascii());
        Some(apply(&request.body, edit_members(object, request.members(), changes)))
    }

    fn changed_settings(&self, request: &Request) -> Vec<Change<'static>> {
        let mut fields = self.fields.clone();
        for mark in &self.marker_edits {
            if let MarkerEdit::Automatic(lifetime) = *mark {
                self.api.dialect().adjust(request, &mut fields, Adjustment::AutomaticBreakpoint(lifetime));
            }
        }
        fields.into_changes()
    }

    fn change_tools(&self, request: &Request, changes: &mut Vec<Change>) {
        let Some(tools) = &self.tools else { return };
        if self.fields.overrides("tools") {
            return;
        }
        if tools.ends.is_empty() && tools.deferred == 0 {
            // When none of the client's tools is left, the settings that concern tools must go too.
            if !request.toolset.tools.is_empty() {
                changes.extend([("tools", None), ("tool_choice", None), ("parallel_tool_calls", None)]);
            }
            return;
        }
        let patches = self.tool_patches(tools, request);
        if !patches.is_empty() || request.field("tools").map(Json::bytes) != Some(&tools.json) {
            changes.push(set("tools", apply(&tools.json, patches)));
        }
    }

    /// The patches that put markers and credentials into a list of tools, which has neither.
    fn tool_patches(&self, tools: &ToolList, request: &Request) -> Vec<Patch> {
        let toolset = &request.toolset;
        let mut patches = Vec::new();
        for mark in &self.marker_edits {
            if let MarkerEdit::Add(Place::Tool(at), lifetime) = *mark {
                patches.extend(add_marker(tools.definition(&tools.ends[at].span), lifetime, request));
            }
        }
        if let Some(marker) = &toolset.gateway_marker
            && request.tool_markers().is_empty()
            && let Some(last) = tools.ends.last()
        {
            patches.extend(edit(tools.definition(&last.span), vec![set(TOOL_MARKER, marker.clone())]));
        }
        if !toolset.secrets.is_empty() {
            for tool in &tools.typed {
                let secrets = toolset.secrets.iter().filter(|secret| secret.tool == tool.identity);
                let changes = secrets.map(|secret| set(secret.key, secret.value.clone())).collect();
                patches.extend(edit(tools.definition(&tool.span), changes));
            }
        }
        patches
    }

    fn change_system(&self, request: &Request, changes: &mut Vec<Change>) {
        let (Some(key), Some(system)) = (self.api.fields().system, &self.system) else { return };
        if self.fields.overrides(key) {
            return;
        }
        let patches = self.marker_patches(request, system, |place| match place {
            Place::System(part) => Some(part),
            _ => None,
        });
        let is_clients = request.system.as_ref().is_some_and(|theirs| Arc::ptr_eq(&theirs.outline, &system.outline));
        if !patches.is_empty() || !is_clients {
            changes.push(set(key, apply(&system.raw, patches)));
        }
    }

    /// Whether the messages are the client's own, with no change to their markers.
    fn has_clients_history(&self, request: &Request) -> bool {
        let mut pairs = self.messages.iter().zip(&request.messages).enumerate();
        self.messages.len() == request.messages.len()
            && pairs.all(|(index, (ours, theirs))| ours.raw.as_ptr() == theirs.raw.as_ptr() && !self.is_marked(index))
    }

    fn write_history(&self, request: &Request) -> Rope {
        let mut out = Rope::from("[");
        let mut index = 0;
        while let Some(message) = self.messages.get(index) {
            if index > 0 {
                out.push(",");
            }
            let run = self.unchanged_run(index);
            if let Some(last) = run.last() {
                // The whole run goes as one span of the client's body, commas and all.
                let start = message.json().span_in(&request.body).start;
                let end = last.json().span_in(&request.body).end;
                out.share(&request.body, &request.body[start..end]);
                index += run.len();
            } else {
                let patches = self.marker_patches(request, message, |place| match place {
                    Place::Message(at, part) if at == index => Some(part),
                    _ => None,
                });
                out.patched(&message.raw, &message.raw, patches);
                index += 1;
            }
        }
        out.push("]");
        out
    }

    /// The messages from `first` on that are unchanged and follow each other in the client's body too.
    fn unchanged_run(&self, first: usize) -> &[Message] {
        let rest = &self.messages[first..];
        let Some(source) = rest[0].source else { return &[] };
        let mut length = 0;
        while length < rest.len() && rest[length].source == Some(source + length) && !self.is_marked(first + length) {
            length += 1;
        }
        &rest[..length]
    }

    /// Whether we change a marker in the message with this index.
    fn is_marked(&self, index: usize) -> bool {
        self.marker_edits.iter().any(|mark| matches!(mark.place(), Some(Place::Message(at, _)) if at == index))
    }

    /// The patches that change the markers of one message. `part_at` gives the index of the part that a place stands
    /// for, or `None` for a place outside the message.
    fn marker_patches(
        &self,
        request: &Request,
        message: &Message,
        part_at: impl Fn(Place) -> Option<usize>,
    ) -> Vec<Patch> {
        let mut patches = Vec::new();
        for &mark in &self.marker_edits {
            if let Some(index) = mark.place().and_then(&part_at)
                && let Some(part) = message.parts().get(index)
            {
                patches.extend(edit_marker(mark, message, part, request).unwrap_or_default());
            }
        }
        patches
    }
}

/// The patches for one change to a part's markers. Returns `None` if the part does not allow the change.
fn edit_marker(mark: MarkerEdit, message: &Message, part: &Part, request: &Request) -> Option<Vec<Patch>> {
    match mark {
        MarkerEdit::Add(_, lifetime) => Some(add_marker(message.span(part.markable.as_ref()?), lifetime, request)),
        MarkerEdit::Retime(_, index, lifetime) => {
            let marker = part.markers.get(index)?;
            Some(edit(
                message.span(&marker.holder).get(marker.key(request.api.fields()))?,
                vec![set("ttl", quote(lifetime.name()))],
            ))
        }
        MarkerEdit::Remove(_, index) => {
            let marker = part.markers.get(index)?;
            Some(edit(message.span(&marker.holder), vec![(marker.key(request.api.fields()), None)]))
        }
        MarkerEdit::Automatic(_) => None,
    }
}

/// Marks an object. A string is first made into the one text block that it stands for.
fn add_marker(target: Json, lifetime: Option<Lifetime>, request: &Request) -> Vec<Patch> {
    let spelling = request.marker_spelling();
    let mut marker = spelling.bare.into();
    if let Some(lifetime) = lifetime {
        marker = edited(&marker, vec![set("ttl", quote(lifetime.name()))]);
    }
    if target.is_object() {
        return edit(target, vec![set(spelling.key, marker)]);
    }
    let opening = format!(r#"[{{"type":"{}","text":"#, request.api.fields().text_type);
    let closing = concat([b",\"", spelling.key.as_bytes(), b"\":", &marker, b"}]"]);
    vec![Patch::before(target, opening), Patch::after(target, closing)]
}
