//! Writes a prompt's tools into the client's body, wherever its API keeps them.

use bytes::Bytes;

use super::markers::add_marker;
use super::{MarkerEdit, Place, Prompt};
use crate::base::json::Json;
use crate::base::splice::{Change, Patch, Rope, apply, concat, edit, edit_members, set};
use crate::wire::dialect::ToolsPlace;
use crate::wire::request::Request;
use crate::wire::tools::{TOOL_MARKER, ToolList, groups};

impl Prompt {
    pub(super) fn change_tools(&self, request: &Request, changes: &mut Vec<Change>) {
        let Some(tools) = &self.tools else { return };
        if self.fields.overrides("tools") {
            return;
        }
        if tools.ends.is_empty() && tools.deferred == 0 {
            if !request.toolset.tools.is_empty() {
                self.remove_tools(request, changes);
            }
            return;
        }
        let theirs = request.field("tools").map(Json::bytes);
        if let ToolsPlace::InGroups(key) = self.api.fields().tools {
            let ours = groups::group(tools, key);
            if !theirs.is_some_and(|theirs| ours.equals(theirs)) {
                changes.push(set("tools", ours));
            }
            return;
        }
        let patches = self.tool_patches(tools, request);
        if !patches.is_empty() || theirs != Some(&tools.json) {
            changes.push(with_tools(request, vec![set("tools", apply(&tools.json, patches))]));
        }
    }

    /// When none of the client's tools is left, the settings that concern tools must go too.
    fn remove_tools(&self, request: &Request, changes: &mut Vec<Change>) {
        let has_calls = self.messages.iter().flat_map(|message| message.parts()).any(|part| part.kind.is_client_call());
        match self.api.fields().tools {
            ToolsPlace::TopLevel => {
                changes.extend([("tools", None), ("tool_choice", None), ("parallel_tool_calls", None)])
            }
            ToolsPlace::InGroups(_) => changes.extend([("tools", None), ("toolConfig", None), ("tool_config", None)]),
            // Such an API refuses a history of calls unless the request has a tool.
            ToolsPlace::InObject(_) if has_calls => {
                let stub = self.api.dialect().define("tools__none", "Not for use.", r#"{"type":"object"}"#);
                changes
                    .push(with_tools(request, vec![set("tools", concat([b"[", &stub, b"]"])), ("toolChoice", None)]));
            }
            ToolsPlace::InObject(key) => changes.push((key, None)),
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
}

/// The change to a top-level field that makes these changes to the object which holds the tools. The first is to the tools.
fn with_tools(request: &Request, mut changes: Vec<Change<'static>>) -> Change<'static> {
    let ToolsPlace::InObject(key) = request.api.fields().tools else { return changes.swap_remove(0) };
    let Some(object) = request.field(key) else {
        let empty = Bytes::from("{}");
        return set(key, apply(&empty, edit(Json::known(&empty), changes)));
    };
    let mut edited = Rope::default();
    edited.patched(&request.body, object.bytes(), edit_members(object, request.tool_settings(), changes));
    set(key, edited)
}
