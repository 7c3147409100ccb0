//! The limits that keeping a plan could push a prompt past, although the client's own request is within them.

use crate::catalog::strict_load::StrictLoad;
use crate::conversation::context::Context;
use crate::conversation::history::writer::HistoryWriter;
use crate::conversation::journal::Notice;
use crate::conversation::journal::knowledge::ToolKnowledge;
use crate::conversation::prompt::plan::Plan;
use crate::wire::dialect::Loading;
use crate::wire::tools::Tool;

/// Whether what a new plan would take out of the prompt has grown larger than the client's whole request.
///
/// A tool that is redefined on every turn does this. The client sends one definition, and our prompt holds them all.
pub fn additions_outweigh_request(context: &Context, writer: &HistoryWriter, new_notices: &[Notice]) -> bool {
    let new_bytes: usize = new_notices.iter().map(|notice| notice.message.len()).sum();
    outweighs_request(context, writer.bytes_of_plan + new_bytes)
}

/// Whether so many bytes of our additions are more than the client's whole request, and could be taken out.
pub fn outweighs_request(context: &Context, additions: usize) -> bool {
    // Nothing can be taken out of a history that the provider holds.
    if context.is_continuation() || additions < MIN_OUTWEIGHING_BYTES {
        return false;
    }
    let request = &context.request;
    let tools = request.toolset.tools.iter().map(|tool| tool.weight as usize);
    let parts = request.system.iter().chain(&request.messages).flat_map(|message| message.parts());
    additions > tools.chain(parts.map(|part| part.weight as usize)).sum()
}

/// Whether the strict tools that only we still declare would take the request past the provider's limits on them.
///
/// The provider builds one grammar from all the strict tools in `tools`, even those that are deferred or removed.
pub fn exceeds_strict_limits(context: &Context, plan: &Plan, knowledge: &ToolKnowledge) -> bool {
    let api = context.api();
    if api.rules().loading != Loading::ByReference || context.is_in_thread() {
        return false;
    }
    let is_outdated = |old: &Tool| context.catalog.get(&old.name).is_none_or(|tool| tool.identity != old.identity);
    let referenced = knowledge.iter().filter_map(|(name, known)| {
        let json = known.referenced.as_ref()?;
        context.catalog.get(name).is_none_or(|tool| tool.json != *json).then(|| Tool::new(api, json.clone()))
    });
    let resident = plan.resident.iter().filter(|tool| tool.strict).cloned();
    let only_ours: Vec<Tool> = resident.chain(referenced).filter(|tool| tool.strict && is_outdated(tool)).collect();
    if only_ours.is_empty() {
        return false;
    }
    let mut load = StrictLoad::default();
    load.add_tools(api, &context.catalog.tools);
    // A model that takes the client's own request, although it is past these limits, has higher ones.
    let is_clients_within = load.is_within_limits();
    load.add_tools(api, &only_ours);
    is_clients_within && !load.is_within_limits()
}

/// Below this, our additions cannot matter to a context window, and a new plan would lose the cache for nothing.
const MIN_OUTWEIGHING_BYTES: usize = 16 << 10;
