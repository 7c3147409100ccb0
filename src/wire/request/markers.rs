//! How a request's prompt is marked for the cache, which depends on its model as well as on its API.
//!
//! A gateway, such as OpenRouter or LiteLLM, serves Claude in OpenAI's formats. Claude then still caches by Anthropic's
//! rules, and only at Anthropic's markers.

use super::Request;
use crate::model::Model;
use crate::model::tokens::Lifetime;
use crate::wire::dialect::{ANTHROPIC_MARKER, MarkerSpelling, MarkerStyle, ParameterScope};
use crate::wire::outline::{Marker, lifetime_of};

/// The settings that a gateway turns into those which are part of Claude's cached prefix.
pub(super) const GATEWAY_PARAMETERS: &[&str] = &[
    "tool_choice",
    "parallel_tool_calls",
    "reasoning",
    "reasoning_effort",
    "thinking",
    "response_format",
    "verbosity",
];

impl Request {
    /// Reads the request as this model will. Until then, its markers are taken to be the API's own.
    pub fn serve_by(&mut self, model: &Model) {
        self.model_takes_tool_markers = model.takes_tool_markers;
        if !model.takes_cache_control {
            return;
        }
        self.marker_style = self.api.fields().claude_markers;
        if self.marker_style == MarkerStyle::Gateway {
            self.options.automatic = self.field(ANTHROPIC_MARKER.key).map(lifetime_of);
            self.options.explicit_only |= self.has_global_marker();
            // OpenAI's lifetimes are none of Claude's.
            self.options.lifetime = None;
        }
    }

    pub fn takes_markers_on_tools(&self) -> bool {
        self.model_takes_tool_markers
            && (self.api.rules().markers_on_tools || self.marker_style == MarkerStyle::Gateway)
    }

    /// For each of the client's markers on tools, the index of the tool among those that the model sees, and the lifetime.
    pub fn tool_markers(&self) -> &[(usize, Option<Lifetime>)] {
        if self.takes_markers_on_tools() { &self.toolset.markers } else { &[] }
    }

    /// Whether one of the client's markers sets a breakpoint. One that is meant for Claude does so for no other model.
    pub fn heeds(&self, marker: &Marker) -> bool {
        !marker.is_for_gateway || self.marker_style == MarkerStyle::Gateway
    }

    /// Whether a marker is spelled as ours are, so that it can be given one of the model's lifetimes.
    pub fn can_retime(&self, marker: &Marker) -> bool {
        marker.is_for_gateway == (self.marker_style == MarkerStyle::Gateway)
    }

    pub fn parameter_scope(&self) -> ParameterScope {
        match self.marker_style {
            MarkerStyle::Gateway => ParameterScope::MessagesOnly,
            MarkerStyle::Native | MarkerStyle::Unknown => self.api.rules().parameter_scope,
        }
    }

    /// How the markers that we add are written.
    pub(in crate::wire) fn marker_spelling(&self) -> MarkerSpelling {
        let names = self.api.fields();
        match self.marker_style {
            MarkerStyle::Gateway => ANTHROPIC_MARKER,
            MarkerStyle::Native | MarkerStyle::Unknown => MarkerSpelling { key: names.marker, bare: names.bare_marker },
        }
    }
}
