//! Anthropic's limits on the strict tools of one request, from all of which it builds one grammar.

use crate::base::json::{Json, Maybe};
use crate::wire::Api;
use crate::wire::tools::Tool;

const MAX_SCHEMA_DEPTH: u8 = 10;

/// What Anthropic counts, over all strict tools.
#[derive(Default)]
pub struct StrictLoad {
    pub tools: usize,
    pub optional_parameters: usize,
    pub union_parameters: usize,
}

impl StrictLoad {
    /// The most that one request may have.
    pub const LIMITS: Self = Self { tools: 20, optional_parameters: 24, union_parameters: 16 };

    pub fn is_within_limits(&self) -> bool {
        self.tools <= Self::LIMITS.tools
            && self.optional_parameters <= Self::LIMITS.optional_parameters
            && self.union_parameters <= Self::LIMITS.union_parameters
    }

    pub fn add_tools(&mut self, api: Api, tools: &[Tool]) {
        for tool in tools.iter().filter(|tool| tool.strict) {
            self.add_tool(tool.schema(api));
        }
    }

    /// Counts one strict tool, given its schema.
    pub fn add_tool(&mut self, schema: Option<Json>) {
        self.tools += 1;
        self.add_schema(schema, MAX_SCHEMA_DEPTH);
    }

    fn add_schema(&mut self, schema: Option<Json>, depth: u8) {
        let Some(schema) = schema else { return };
        if depth == 0 {
            return;
        }
        let [properties, required, items] = schema.pick(["properties", "required", "items"]);
        let mut count: usize = 0;
        for property in properties.into_iter().flat_map(Json::members) {
            count += 1;
            let [types, any_of] = property.value.pick(["type", "anyOf"]);
            if any_of.is_some() || types.is_some_and(Json::is_array) {
                self.union_parameters += 1;
            }
            self.add_schema(Some(property.value), depth - 1);
        }
        self.optional_parameters += count.saturating_sub(required.elements().count());
        self.add_schema(items, depth - 1);
    }
}
