//! Splices a prompt into the client's body. Whatever we have not changed keeps its bytes, and is not copied.

use std::sync::Arc;

use super::markers::edit_marker;
use super::{MarkerEdit, Place, Prompt};
use crate::base::json::Json;
use crate::base::splice::{Change, Patch, Rope, apply, edit_members, set};
use crate::wire::dialect::Adjustment;
use crate::wire::outline::Message;
use crate::wire::request::Request;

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

    fn changed_settings<'a>(&self, request: &'a Request) -> Vec<Change<'a>> {
        let mut fields = self.fields.clone();
        for mark in &self.marker_edits {
            if let MarkerEdit::Automatic(lifetime) = *mark {
                self.api.dialect().adjust(request, &mut fields, Adjustment::AutomaticBreakpoint(lifetime));
            }
        }
        fields.into_changes(request)
    }

    fn change_system<'a>(&self, request: &'a Request, changes: &mut Vec<Change<'a>>) {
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
            changes.push(set(request.spelling_of(key), apply(&system.raw, patches)));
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
