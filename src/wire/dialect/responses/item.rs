//! The items that the model writes.
//!
//! A call to a tool that we loaded comes with a `namespace`, which is the tool's own name. The client declared no such
//! namespace, so we take it off on the way out, and put it back when the call returns in a later request.

use bytes::Bytes;

use super::known::KNOWN;
use crate::base::json::{Json, Maybe};
use crate::base::splice::{Patch, apply, edit};
use crate::wire::dialect::vocabulary::FeatureKind;
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::tools::{ToolClass, Toolset};

/// An item's kind, and the id that clients are surest to send back.
pub fn classify(item: Json<'_>) -> (BlockKind, Option<Json<'_>>) {
    let [kind, role, id, call_id, encrypted, name, namespace] =
        item.pick(["type", "role", "id", "call_id", "encrypted_content", "name", "namespace"]);
    if role.is_some() {
        return (BlockKind::Text, None);
    }
    match &*kind.word() {
        "reasoning" => (BlockKind::Reasoning, encrypted.or(id)),
        "function_call" if namespace.is_none() || namespace == name => (BlockKind::Call, call_id),
        "item_reference" | "" => (kind_by_id(&id.word()), id),
        "mcp_approval_request" => (BlockKind::TypedCall, id),
        // An output in a reply is the server's own answer to a call, whatever the call's type.
        kind if kind.ends_with("_output") && call_id.is_some() => (BlockKind::ServerResult, call_id),
        kind if call_id.is_some() && is_hosted_call(kind, item) => (BlockKind::ServerCall, call_id),
        _ if call_id.is_some() => (BlockKind::TypedCall, call_id),
        _ => (BlockKind::Other, id),
    }
}

/// Whether a call says that the provider runs it. One that does not say so may still be answered in its own reply.
fn is_hosted_call(kind: &str, call: Json) -> bool {
    let [execution, environment] = call.pick(["execution", "environment"]);
    matches!(kind, "program" | "clock_call")
        || execution.is("server")
        || environment.get("type").word().starts_with("container")
}

/// Whether an output in a history came in a reply, and is not the client's answer to a call.
pub fn is_hosted_output(kind: &str, output: Json) -> bool {
    match kind {
        "program_output" | "clock_call_output" => true,
        "function_call_output"
        | "custom_tool_call_output"
        | "apply_patch_call_output"
        | "computer_call_output"
        | "local_shell_call_output" => false,
        _ => {
            // The provider gives each of its items an id, and a client has no need to.
            let [id, call_id, execution] = output.pick(["id", "call_id", "execution"]);
            call_id.is_some() && execution.map_or(id.is_some(), |execution| execution.is("server"))
        }
    }
}

/// Whether an item that has no role, and answers no call, is no part of a model's reply.
pub fn is_from_client(kind: &str, item: Json) -> bool {
    if matches!(kind, "compaction" | "configuration_update" | "current_time_reminder" | "reasoning_deadline") {
        return true;
    }
    // An item of a type that we do not know is the client's, unless it bears a field that only the provider gives.
    !kind.is_empty()
        && !KNOWN.lists(FeatureKind::Item, kind)
        && item.pick(["id", "call_id", "status"]).iter().all(Option::is_none)
}

/// Whether an item only names one that the provider has stored.
pub fn is_reference(item: Json) -> bool {
    let [kind, role] = item.pick(["type", "role"]);
    role.is_none() && kind.is_none_or(|kind| kind.is("item_reference"))
}

/// A reference to a stored item has only the item's id, whose prefix tells its kind.
fn kind_by_id(id: &str) -> BlockKind {
    match id.split('_').next() {
        Some("rs") => BlockKind::Reasoning,
        Some("msg") => BlockKind::Text,
        Some("fc") => BlockKind::Call,
        _ => BlockKind::Other,
    }
}

/// Reads an item of a reply, in the form in which the client gets it.
pub fn read_item(json: Bytes, toolset: &Toolset) -> ContentBlock {
    let item = Json::known(&json);
    let (kind, _) = classify(item);
    let patches = strip_namespace(item, toolset);
    ContentBlock { kind, json: if patches.is_empty() { json } else { apply(&json, patches).into_bytes() } }
}

/// The patches that take the namespace off a call to a tool that we loaded. A client that defers a tool by itself
/// expects the namespace, so calls to such a tool keep it.
pub fn strip_namespace(item: Json, toolset: &Toolset) -> Vec<Patch> {
    let Some(namespace) = item.get("namespace") else { return Vec::new() };
    let is_ours = toolset.tools.iter().any(|tool| tool.class == ToolClass::Function && namespace.is(&tool.name));
    let (kind, _) = classify(item);
    if is_ours && kind == BlockKind::Call { edit(item, vec![("namespace", None)]) } else { Vec::new() }
}
