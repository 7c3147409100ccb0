//! Fetches all that the core needs to know about a request, so that the core itself never waits.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::Proxy;
use super::compression::Encoding;
use super::failure::Failure;
use super::intake::LARGE;
use super::tally::Tally;
use crate::base::label;
use crate::conversation::context::{Caller, Context};
use crate::conversation::entry::Standing;
use crate::conversation::exchange::Exchange;
use crate::conversation::plan::Plan;
use crate::conversation::recognise::History;
use crate::store::Down;
use crate::store::front::learning::Family;
use crate::store::front::spellings::Spelled;
use crate::wire::Api;
use crate::wire::endpoint::Purpose;
use crate::wire::request::{Bounds, Request, Unreadable};
use crate::wire::tools::Toolset;

/// Where a request's lessons go, if the upstream accepts it.
pub struct Sources {
    pub spelled: Arc<Spelled>,
    pub family: Arc<Family>,
}

pub async fn begin(
    tally: &mut Tally,
    mut caller: Caller,
    api: Api,
    purpose: Purpose,
    body: &Bytes,
    encoding: Encoding,
) -> Result<(Exchange, Sources), Failure> {
    let (proxy, now) = (tally.proxy.clone(), caller.now);
    let request = read(tally, &mut caller, api, body.clone(), encoding).await?;
    let (mut history, mut store_is_up) = proxy.journal.history(&request, caller.keys(api), now).await;
    let (plan, toolset) = match pinned(&proxy, &request, &history).await {
        Ok(Some(found)) => found,
        lost => {
            store_is_up &= lost.is_ok();
            history.forget(&request);
            (None, Some(request.toolset.clone()).filter(|_| !history.is_in_thread(&request)))
        }
    };
    // The server holds our turns, and would be sent none of the results that it waits for.
    if history.continues
        && history.continued.is_none()
        && !store_is_up
        && caller.config.mode == crate::config::Mode::Optimize
    {
        return Err(Failure::store_is_down());
    }
    // A refreshed credential is still the same account.
    caller.account = history.latest.as_ref().map_or(caller.account, |latest| latest.state.account);
    let allowed = toolset.as_ref().and_then(|toolset| caller.filter(toolset));
    let offered = allowed.as_ref().or(toolset.as_ref()).unwrap_or(&request.toolset);
    let spelled = if history.is_in_thread(&request) {
        proxy.spellings.keep(caller.tenant, api, offered)
    } else {
        proxy.spellings.spell(caller.tenant, api, offered, now).await
    };
    let model = caller.upstream.model(&request.model);
    if model.pricing.is_some() {
        tally.row.model = label(&request.model).into();
    }
    let family_key = caller.tenant.tagged(&*caller.upstream.name).tagged(&request.model).tagged(api.name());
    let family = proxy.learning.family(family_key, history.latest.is_none(), now).await;
    let is_large = request.body.len() > LARGE;
    // A large request takes a copy, as it would hold the lock for long.
    let statistics =
        if is_large { Arc::new(family.statistics.read().clone().into()) } else { family.statistics.clone() };
    let (catalog, memory) = (spelled.catalog.clone(), proxy.memory.clone());
    let context = Context {
        caller,
        purpose,
        request,
        model,
        history,
        plan,
        toolset,
        allowed,
        catalog,
        statistics,
        store_is_up,
        memory,
    };
    if let Some(reason) = context.breach() {
        return Err(Failure::refused(
            StatusCode::FORBIDDEN,
            format!("a tool policy applies to this tenant, and cannot be held on this request: {reason}"),
        ));
    }
    let context = Arc::new(context);
    Ok((off_worker(is_large, || Exchange::begin(context, None)).await?, Sources { spelled, family }))
}

/// A body that we cannot read stands as an empty request that must not change, so that its reply is still counted.
async fn read(
    tally: &mut Tally,
    caller: &mut Caller,
    api: Api,
    body: Bytes,
    encoding: Encoding,
) -> Result<Request, Failure> {
    let (proxy, limits, tenant) = (tally.proxy.clone(), &caller.config.limits, caller.tenant);
    let (bounds, most) = (Bounds { nesting: limits.nesting, tools: limits.tools }, limits.decompressed);
    let plain = super::compression::decode_request(body, encoding, most, &mut tally.buffered).await?;
    let is_large = plain.as_ref().is_some_and(|plain| plain.len() > LARGE);
    let request = off_worker(is_large, move || {
        Request::read(api.into(), plain.ok_or(Unreadable::Malformed)?, tenant, bounds, &proxy.parse_cache)
    })
    .await;
    match request? {
        Ok(request) => Ok(request),
        Err(Unreadable::Malformed) if caller.policy().is_none() => {
            caller.signed = true;
            Request::read(api.into(), "{}".into(), tenant, bounds, &tally.proxy.parse_cache).map_err(|_| Failure::bug())
        }
        Err(error @ Unreadable::Malformed) => {
            Err(Failure::refused(StatusCode::BAD_REQUEST, format!("a tool policy applies to this tenant, and {error}")))
        }
        Err(error) => Err(Failure::refused(StatusCode::BAD_REQUEST, error.to_string())),
    }
}

/// The conversation's plan, and the client's tools. `None` if the store has lost one that the conversation needs.
async fn pinned(
    proxy: &Proxy,
    request: &Request,
    history: &History,
) -> Result<Option<(Option<Arc<Plan>>, Option<Arc<Toolset>>)>, Down> {
    let state = history.latest.as_ref().map(|latest| &latest.state);
    let plan = match state.and_then(|state| state.plan) {
        Some(id) => proxy.journal.plan(id).await?,
        None => None,
    };
    let toolset = match history.continued.as_ref().and_then(|entry| entry.held.as_ref()?.toolset) {
        _ if !history.is_in_thread(request) => Some(request.toolset.clone()),
        Some(id) => proxy.journal.toolset(id, request.api).await?,
        None => None,
    };
    let is_whole =
        state.is_none_or(|state| state.standing != Standing::Optimized) || (plan.is_some() && toolset.is_some());
    Ok(is_whole.then_some((plan, toolset)))
}

/// Work on a large body would hold up every other request on its worker.
pub async fn off_worker<T: Send + 'static>(
    is_large: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    if is_large { tokio::task::spawn_blocking(work).await.map_err(|_| Failure::bug()) } else { Ok(work()) }
}
