//! Holds a request against its dialect's lists of known features.

use std::sync::Arc;

use super::Request;
use crate::base::json::Maybe;
use crate::wire::dialect::vocabulary::{FeatureKind, GLOBAL_MARKER, is_global};
use crate::wire::outline::Message;

impl Request {
    /// The request's features beside which a hidden turn is not known to be safe, by names such as `field:foo`. Those of
    /// its tools and messages were found when these were first parsed.
    pub fn unsafe_features(&self) -> impl Iterator<Item = Arc<str>> {
        let known = self.api.known();
        let fields = self.field_names().filter_map(|name| known.unsafe_feature(FeatureKind::Field, &name));
        let marker = self.options.has_global_marker.then(|| GLOBAL_MARKER.into());
        let parts = self.system.iter().chain(&self.messages).flat_map(Message::parts);
        let cached = self.toolset.unsafe_features.iter().chain(parts.flat_map(|part| &part.unsafe_features));
        fields.chain(self.options.unsafe_setting.clone()).chain(marker).chain(cached.cloned())
    }

    /// Whether each of the request's fields lets us add markers.
    pub fn fields_allow_markers(&self) -> bool {
        self.field_names().all(|name| self.api.known().safety(FeatureKind::Field, &name).markers)
    }

    /// Whether a marker on a tool, on the system prompt or on the request as a whole is a global one.
    pub(in crate::wire) fn has_global_marker(&self) -> bool {
        let mut markers = self.instructions().flat_map(Message::parts).flat_map(|part| &part.markers);
        self.toolset.has_global_marker
            || self.field(self.marker_spelling().key).is_some_and(is_global)
            || markers.any(|marker| marker.is_global)
    }

    /// A field that is null counts as absent.
    fn field_names(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        self.members()
            .filter(|member| !member.value.is_null())
            .map(|member| self.api.fields().usual_spelling(Some(member.key).word()))
    }
}
