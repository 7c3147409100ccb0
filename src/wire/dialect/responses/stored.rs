//! Responses that the server holds, shown without what we hid.

use bytes::Bytes;

use super::reply::{self, Echo};
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe};
use crate::base::splice::{Patch, Rope, apply, array, edit};
use crate::model::tokens::Tokens;
use crate::wire::Api;
use crate::wire::call::Call;
use crate::wire::dialect::openai::MARKER;
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId};
use crate::wire::reply::JoinedReply;
use crate::wire::tools::Toolset;

/// What we added to a conversation, and what the client sent instead.
pub struct Hidden<'a> {
    /// The `fingerprint` of each item that is ours.
    pub ours: &'a [Digest],
    pub toolset: &'a Toolset,
    pub dispatcher: Option<&'a str>,
    /// Whether the client has set any breakpoint. If not, all are ours.
    pub marked: bool,
}

/// What an item is known by, in whatever form the server gives it back.
pub fn fingerprint(item: &Bytes) -> Digest {
    let [call_id, content, tools] = Json::known(item).pick(["call_id", "content", "tools"]);
    let text = content.elements().next().get("text").or(content);
    let names = || tools.elements().filter_map(|tool| tool.get("name").string()).collect::<Vec<_>>().join(" ");
    IssuedId::of(call_id).map_or_else(|| Digest::of(text.string().unwrap_or_else(names)), |id| id.digest)
}

impl Hidden<'_> {
    /// The responses of one request's calls as the one that the client got.
    pub fn join(&self, bodies: &[Bytes], id: &str, previous: Option<String>, explicit_only: bool) -> Option<Rope> {
        let (mut pieces, mut total) = (Vec::new(), Tokens::default());
        for body in bodies {
            let (summary, items) = reply::read(body, self.toolset)?;
            total += summary.usage.map(|usage| usage.tokens).unwrap_or_default();
            pieces.extend(items.into_iter().filter_map(|item| self.show(item)));
        }
        let echo = Echo {
            id: Some(id.to_owned()),
            tools: Some(self.toolset.json()),
            previous,
            tool_choice: None,
            explicit_only,
        };
        Some(reply::join(
            bodies.last()?,
            &JoinedReply { pieces: Some(&pieces), calls: bodies.len() as u32, total },
            &echo,
        ))
    }

    /// A page of input items, or a compacted history.
    pub fn filter(&self, body: &Bytes) -> Rope {
        let [data, output, first, last, more] =
            Json::known(body).pick(["data", "output", "first_id", "last_id", "has_more"]);
        let Some(list) = data.or(output) else { return body.clone().into() };
        let items: Vec<_> = list
            .elements()
            .filter_map(|item| self.show(reply::piece(body.slice_ref(item.bytes()), self.toolset)))
            .collect();
        let mut patches = vec![Patch::replace(list, array(items.iter().map(|item| &item.json)))];
        // While pages follow, `last_id` is the cursor, and must get past our items too.
        for (bound, item) in [(first, items.first()), (last.filter(|_| !more.is_true()), items.last())] {
            let id = item.and_then(|item| item.value().get("id").map(|id| item.json.slice_ref(id.bytes())));
            patches.extend(bound.map(|bound| Patch::replace(bound, id.unwrap_or_else(|| "null".into()))));
        }
        apply(body, patches)
    }

    fn show(&self, item: ContentBlock) -> Option<ContentBlock> {
        if self.ours.contains(&fingerprint(&item.json)) {
            return None;
        }
        let parts = item.value().pick(["content", "output"]).into_iter().flat_map(Maybe::elements);
        let unmarked = parts.filter(|_| !self.marked).flat_map(|part| edit(part, vec![(MARKER, None)])).collect();
        let item = ContentBlock { kind: item.kind, json: apply(&item.json, unmarked).into_bytes() };
        let call = (item.kind == BlockKind::Call).then(|| Call::read(Api::Responses, item.value()));
        let inner = call.filter(|call| Some(call.name.as_str()) == self.dispatcher).and_then(|call| call.dispatched());
        Some(inner.map_or_else(|| item.clone(), |inner| inner.write(Api::Responses, &item)))
    }
}
