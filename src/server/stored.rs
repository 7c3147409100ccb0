//! Fetching, listing and deleting a response that the server holds, which may be several of the upstream's.

use bytes::Bytes;
use http::Response;

use super::body::Body;
use super::failure::Failure;
use super::tally::{Tally, outcome_of};
use super::upstream::{Outbound, collect};
use crate::conversation::context::Caller;
use crate::wire::Api;
use crate::wire::endpoint::Action;
use crate::wire::outline::IssuedId;
use crate::wire::stored::Hidden;

/// `None` for a response that we have had no hand in.
pub async fn serve(
    tally: &mut Tally,
    caller: &Caller,
    outbound: &Outbound,
    id: &str,
    action: Action,
) -> Result<Option<Response<Body>>, Failure> {
    let (proxy, api) = (tally.proxy.clone(), Api::Responses);
    let entry =
        proxy.journal.entry(caller.keys(api).alone(IssuedId::new(id))).await.map_err(|_| Failure::store_is_down())?;
    let Some(held) = entry
        .and_then(|entry| entry.held.clone())
        .filter(|held| held.rewritten && !outbound.target.contains("stream=true"))
    else {
        return Ok(None);
    };
    let mut outbound = outbound.clone();
    super::headers::ask_for_plain(&mut outbound.headers);
    // The first call's input is the client's. The reply to a deletion must be that for the client's id.
    let mut ids: Vec<&String> =
        held.replies.iter().take(if action == Action::ListInput { 1 } else { usize::MAX }).collect();
    if action == Action::Delete {
        ids.sort_by_key(|reply| *reply == id);
    }
    let (mut head, mut bodies) = (Response::new(()), Vec::<Bytes>::new());
    for reply in ids {
        let call = Outbound { target: outbound.target.replacen(id, reply, 1), ..outbound.clone() };
        let (parts, body) = collect(call.send(Bytes::new().into()).await?, &caller.config.limits, &mut tally.buffered)
            .await?
            .into_parts();
        head = Response::from_parts(parts, ());
        bodies.push(body);
        if !head.status().is_success() && action != Action::Delete {
            break;
        }
    }
    tally.heard(&head);
    tally.row.outcome = outcome_of(head.status());
    let toolset =
        proxy.journal.toolset(held.toolset.unwrap_or_default(), api).await.map_err(|_| Failure::store_is_down())?;
    let hidden = Hidden {
        ours: &held.ours,
        toolset: &toolset.unwrap_or_default(),
        dispatcher: held.dispatcher.as_deref(),
        marked: held.marked,
    };
    let last = bodies.last().cloned().unwrap_or_default();
    let shown = match action {
        _ if !head.status().is_success() => None,
        Action::Delete => None,
        Action::ListInput => Some(hidden.filter(&last)),
        Action::Fetch => hidden.join(&bodies, id, held.previous.clone(), held.explicit_only),
    };
    Ok(Some(head.map(|()| shown.map_or(last.into(), Body::from))))
}
