//! Where a result names its tool, the result of a call that went through our dispatcher must name the dispatcher.

use std::borrow::Cow;

use crate::conversation::context::Context;
use crate::conversation::prompt::plan::Plan;
use crate::wire::dialect::Pairing;
use crate::wire::outline::{BlockKind, Message};

/// The client's messages, with such results in the form that the upstream expects under `plan`.
pub fn with_redirected_results<'a>(context: &'a Context, plan: Option<&Plan>) -> Cow<'a, [Message]> {
    let (api, clients) = (context.api(), &context.request.messages);
    let mut messages = Cow::Borrowed(&clients[..]);
    let Some(plan) = plan.filter(|_| api.rules().pairing == Pairing::ByNameAndOrder) else { return messages };
    let rename = |tool: &str| plan.dispatcher().filter(|_| plan.is_called_as_loaded(tool));
    for reply in &context.history.replies {
        let turn = &clients[reply.messages.clone()];
        let mut tools = turn.iter().flat_map(Message::parts).filter_map(|part| part.tool.as_ref());
        if tools.any(|tool| rename(tool).is_some())
            && let Some(results) = clients.get(reply.messages.end)
            && results.parts().iter().any(|part| part.kind == BlockKind::Result)
            && let Some(raw) = api.dialect().redirect_results(turn, results, &rename)
        {
            messages.to_mut()[reply.messages.end] = Message::new(api, raw);
        }
    }
    messages
}
