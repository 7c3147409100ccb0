//! The features of an API that we know, and what we may do beside each.
//!
//! A *feature* is a request field, or a type of tool, block or item. Each dialect lists its own in `known.rs`. The APIs
//! gain features all the time, so one that is not listed is taken to be unsafe.

use std::sync::Arc;

use crate::base::json::{Json, Maybe};
use crate::wire::outline::Part;

/// The feature of a marker that is shared beyond its account. The provider refuses one after any that is not.
pub const GLOBAL_MARKER: &str = "marker:global";

/// The most bytes of a client's word that go into a feature's name.
const MAX_NAME_BYTES: usize = 48;

/// One dialect's lists.
pub struct Vocabulary {
    pub fields: &'static [Group],
    pub tools: &'static [Group],
    pub blocks: &'static [Group],
    pub items: &'static [Group],
}

/// Features beside which the same things are safe.
pub struct Group {
    safety: Safety,
    names: &'static [&'static str],
}

/// What we may do beside a feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Safety {
    pub hidden_turns: bool,
    /// For a field, whether we may add markers to its request. For the rest, whether it may carry one of ours.
    pub markers: bool,
}

/// Which list a feature belongs to.
#[derive(Clone, Copy)]
pub enum FeatureKind {
    Field,
    Tool,
    Block,
    Item,
}

impl Group {
    /// Hidden turns and markers are both safe.
    pub const fn safe(names: &'static [&'static str]) -> Self {
        Self { safety: Safety { hidden_turns: true, markers: true }, names }
    }

    /// Hidden turns are safe, and markers are not.
    pub const fn without_markers(names: &'static [&'static str]) -> Self {
        Self { safety: Safety { hidden_turns: true, markers: false }, names }
    }

    /// Markers are safe, and hidden turns are not.
    pub const fn without_hidden_turns(names: &'static [&'static str]) -> Self {
        Self { safety: Safety { hidden_turns: false, markers: true }, names }
    }

    /// Neither is safe.
    pub const fn without_either(names: &'static [&'static str]) -> Self {
        Self { safety: Safety { hidden_turns: false, markers: false }, names }
    }
}

impl Vocabulary {
    pub fn safety(&self, kind: FeatureKind, name: &str) -> Safety {
        match self.group_of(kind, name) {
            Some(group) => group.safety,
            // A marker changes no reply, so a strange field elsewhere in the request is no reason to go without.
            None => Safety { hidden_turns: false, markers: matches!(kind, FeatureKind::Field) },
        }
    }

    pub fn lists(&self, kind: FeatureKind, name: &str) -> bool {
        self.group_of(kind, name).is_some()
    }

    fn group_of(&self, kind: FeatureKind, name: &str) -> Option<&Group> {
        let groups = match kind {
            FeatureKind::Field => self.fields,
            FeatureKind::Tool => self.tools,
            FeatureKind::Block => self.blocks,
            FeatureKind::Item => self.items,
        };
        groups.iter().find(|group| group.names.contains(&name))
    }

    /// The feature's full name, if a hidden turn is not known to be safe beside it.
    pub fn unsafe_feature(&self, kind: FeatureKind, name: &str) -> Option<Arc<str>> {
        if self.safety(kind, name).hidden_turns { None } else { Some(kind.qualify(name)) }
    }

    /// Holds a part to what is safe for its type. A plain string, a message or a tool may leave its type out.
    pub fn restrict(&self, part: &mut Part, kind: FeatureKind, type_name: Option<Json>) {
        if type_name.is_none() {
            return;
        }
        let name = type_name.word();
        let safety = self.safety(kind, &name);
        if !safety.markers {
            part.markable = None;
        }
        if !safety.hidden_turns {
            part.add_unsafe_feature(kind.qualify(&name));
        }
    }

    /// Does the same for each of a message's parts that is a block.
    pub fn restrict_blocks(&self, parts: &mut [Part], message: Json) {
        for part in parts {
            let block = Json::known(&message.bytes()[part.span.clone()]);
            self.restrict(part, FeatureKind::Block, block.get("type"));
        }
    }
}

impl FeatureKind {
    /// A name such as `field:foo`. The client chose the word, and it will be a metric's label, so it is kept short and
    /// plain.
    pub fn qualify(self, word: &str) -> Arc<str> {
        let kind = match self {
            Self::Field => "field",
            Self::Tool => "tool",
            Self::Block => "block",
            Self::Item => "item",
        };
        let plain = |letter: char| if letter.is_ascii_alphanumeric() || "-.".contains(letter) { letter } else { '_' };
        let word: String = word.chars().take(MAX_NAME_BYTES).map(plain).collect();
        format!("{kind}:{word}").into()
    }
}

/// Whether a cache marker is a [`GLOBAL_MARKER`].
pub fn is_global(marker: Json) -> bool {
    marker.get("scope").is("global")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Api;

    #[test]
    fn a_name_is_short_and_plain_whatever_the_client_wrote() {
        assert_eq!(&*FeatureKind::Block.qualify("a\"b\n<é>"), "block:a_b____");
        assert_eq!(FeatureKind::Field.qualify(&"é".repeat(1000)).len(), "field:".len() + MAX_NAME_BYTES);
    }

    #[test]
    fn no_feature_is_listed_twice() {
        for api in [Api::Messages, Api::Responses, Api::Chat, Api::Converse, Api::Gemini] {
            let known = api.known();
            for groups in [known.fields, known.tools, known.blocks, known.items] {
                let mut seen = std::collections::HashSet::new();
                for name in groups.iter().flat_map(|group| group.names) {
                    assert!(seen.insert(name), "{api:?} lists {name} twice");
                }
            }
        }
    }
}
