//! What agents and workloads are called.

use super::words::name;
use crate::ledger::report::Report;
use crate::ledger::report::source::Source;

/// An agent, its model and its tenant.
pub fn workload_title(report: &Report, source: &Source) -> String {
    format!("{} on {} · tenant {}", agent_title(report, source), name(&source.model), name(&source.tenant))
}

/// An agent and its tenant.
pub fn agent_of_tenant(report: &Report, source: &Source) -> String {
    format!("{} · tenant {}", agent_title(report, source), name(&source.tenant))
}

/// An agent's name. No prompt is kept, so the best clue to an agent that has none is the tool that it calls most.
pub fn agent_title(report: &Report, source: &Source) -> String {
    if source.is_other_agent() {
        return "Other agents".to_owned();
    }
    if !source.agent_name.is_empty() {
        return format!("Agent {}", source.agent_name);
    }
    for workload in &report.workloads {
        if workload.source.agent == source.agent
            && workload.source.tenant == source.tenant
            && let Some(most_called) = workload.tools.first()
            && most_called.usage.calls > 0
        {
            return format!("Agent {} (calls {})", source.agent, most_called.offered.name);
        }
    }
    format!("Agent {}", source.agent)
}
