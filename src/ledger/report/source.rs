//! Whose requests a line of a report holds.

use serde::Serialize;

use super::entry::{RequestRecord, ShortId};

/// Stands for a name in the line that holds what a bounded list has no room for.
pub const OTHER: &str = "(other)";

/// Who sent a request, and to which model. Requests with the same source make up a workload.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    pub upstream: String,
    pub model: String,
    pub tenant: String,
    pub agent: ShortId,
    /// Empty if the agent has no name, and was guessed from its system prompt.
    pub agent_name: String,
}

/// Gives a line its agent's name, if it has none yet. A request with no name may go on with a named agent's conversation,
/// and so be the first on that agent's line.
pub(super) fn fill_name(name: &mut String, given: &str) {
    if name.is_empty() {
        name.push_str(given);
    }
}

impl Source {
    pub(super) fn of(request: &RequestRecord) -> Self {
        Self {
            upstream: request.upstream.to_owned(),
            model: request.model.to_owned(),
            tenant: request.tenant.to_owned(),
            agent: request.agent,
            agent_name: request.agent_name.to_owned(),
        }
    }

    /// The source of a line that holds the rest of a list.
    pub fn other() -> Self {
        Self {
            upstream: OTHER.to_owned(),
            model: OTHER.to_owned(),
            tenant: OTHER.to_owned(),
            agent: ShortId::of(OTHER),
            agent_name: OTHER.to_owned(),
        }
    }

    /// The source that stands for the same tenant's other agents on the same model.
    #[must_use]
    pub fn with_other_agent(self) -> Self {
        Self { agent: ShortId::of(OTHER), agent_name: OTHER.to_owned(), ..self }
    }

    /// Whether it stands for the agents that have no line of their own.
    pub fn is_other_agent(&self) -> bool {
        self.agent_name == OTHER
    }

    /// The key of its workload.
    pub fn key(&self) -> ShortId {
        workload_key(&self.upstream, &self.model, &self.tenant, self.agent)
    }

    /// The agent's name, or else its id. It is empty for requests that have no agent, such as a list of models.
    pub fn agent_label(&self) -> String {
        if !self.agent_name.is_empty() || self.agent == ShortId::default() {
            return self.agent_name.clone();
        }
        // A spreadsheet would take some bare ids, such as 12345e678901, for numbers.
        format!("guessed-{}", self.agent)
    }
}

/// The key of the requests of one agent of one tenant to one model.
pub fn workload_key(upstream: &str, model: &str, tenant: &str, agent: ShortId) -> ShortId {
    ShortId::of_model(upstream, model).and(ShortId::of(tenant)).and(agent)
}
