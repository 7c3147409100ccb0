//! A request's whole way: read, recognise, plan or restore, splice, send, relay.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::body::Body;
use super::failure::Failure;
use super::job::Job;
use super::tally::{Tally, outcome_of, stamp};
use super::upstream::{Outbound, collect};
use super::{Proxy, caller, gather, headers, intake, pass, relay, route, stored};
use crate::config::UpstreamKind;
use crate::conversation::context::Caller;
use crate::conversation::exchange::{Exchange, Next};
use crate::conversation::remedy::Remedy;
use crate::wire::Api;
use crate::wire::endpoint::{Endpoint, Purpose};

/// `admitted` is false on a connection past the limit.
pub async fn respond(proxy: Arc<Proxy>, request: Request<Incoming>, admitted: bool) -> Response<Body> {
    let tally = Tally::new(proxy);
    let (id, (head, body)) = (tally.id(), request.into_parts());
    let endpoint = Endpoint::of(&head.method, head.uri.path());
    let api = route::spoken(&head, &endpoint);
    let served = AssertUnwindSafe(serve(tally, head, body, endpoint, api, admitted)).catch_unwind().await;
    stamp(served.unwrap_or_else(|_| Failure::bug().response(api)), id)
}

async fn serve(
    mut tally: Tally,
    head: http::request::Parts,
    mut body: Incoming,
    endpoint: Endpoint,
    api: Api,
    admitted: bool,
) -> Response<Body> {
    let waits_for_us = head.headers.contains_key(http::header::EXPECT);
    let refuse = |tally: &mut Tally, failure: Failure, body: Incoming| {
        (!waits_for_us && failure.status != StatusCode::REQUEST_TIMEOUT).then(|| intake::linger(body));
        tally.refuse(&failure, api)
    };
    let (caller, outbound) = match admit(&mut tally, head, api, admitted) {
        Ok(admitted) => admitted,
        Err(failure) => return refuse(&mut tally, failure, body),
    };
    let Endpoint::Prompt(_, purpose) = endpoint else {
        return Box::pin(other(tally, caller, outbound, endpoint, api, body)).await;
    };
    tally.row.api = if purpose == Purpose::CountTokens { "other" } else { api.name() };
    let bytes = match intake::read(&mut body, &caller.config.limits, &mut tally.buffered).await {
        Ok(bytes) => bytes,
        Err(failure) => return refuse(&mut tally, failure, body),
    };
    let read = Instant::now();
    let (exchange, sources) = match gather::begin(
        &mut tally,
        caller,
        api,
        purpose,
        &bytes,
        super::compression::Encoding::of(&outbound.headers),
    )
    .await
    {
        Ok(begun) => begun,
        Err(failure) => return tally.refuse(&failure, api),
    };
    tally.row.overhead = read.elapsed();
    converse(Box::new(Job::new(tally, exchange, sources, outbound, bytes))).await
}

fn admit(
    tally: &mut Tally,
    mut head: http::request::Parts,
    api: Api,
    admitted: bool,
) -> Result<(Caller, Outbound), Failure> {
    let settings = tally.proxy.settings.load();
    let route::Route { pool, target } = route::find(&settings, &head, api)?;
    let upstream = pool.upstream.clone();
    (tally.row.upstream, tally.row.limits_count_reads) =
        (upstream.name.clone(), upstream.kind != UpstreamKind::Anthropic);
    admitted.then_some(()).ok_or_else(|| Failure::busy("limits.connections"))?;
    tally.take_slot()?;
    let caller = caller::identify(&head.headers, settings.config.clone(), upstream, &tally.proxy.secret, tally.row.at)?;
    headers::for_upstream(&mut head.headers);
    Ok((caller, Outbound { pool, method: head.method, target, headers: head.headers }))
}

/// Calls the model until the client has its reply, or its stream has begun.
async fn converse(mut job: Box<Job>) -> Response<Body> {
    let api = job.exchange.context.request.api;
    let config = job.exchange.context.caller.config.clone();
    job.wait_for_cold_prefix(if job.exchange.is_optimized() { config.cache.cold_start_wait } else { Duration::ZERO })
        .await;
    let (mut hidden, mut retried) = (false, false);
    let mut response = loop {
        let response = match job.call(hidden).await {
            Ok(response) => response,
            Err(failure) => break job.tally.refuse(&failure, api),
        };
        job.tally.heard(&response);
        let status = response.status();
        let may_recover = status == StatusCode::BAD_REQUEST || status == StatusCode::UNPROCESSABLE_ENTITY;
        let readable = super::compression::Encoding::of(response.headers()) != super::compression::Encoding::Unknown;
        if status.is_success() && readable && headers::is_event_stream(response.headers()) && !hidden {
            let labels = labels(&job.exchange);
            let mut response = relay::begin(job, response);
            response.headers_mut().extend(labels);
            return response;
        }
        if status.is_success() && job.exchange.context.purpose != Purpose::CountTokens {
            job.accepted();
        }
        let response = match collect(response, &config.limits, &mut job.tally.buffered).await {
            Ok(response) => response,
            Err(failure) => break job.tally.refuse(&failure, api),
        };
        job.tally.row.outcome = outcome_of(status);
        match (may_recover && !hidden && !retried).then(|| job.exchange.remedy(response.body())).flatten() {
            Some(Remedy::Retry(recovery)) => {
                (job.exchange, retried) = (Exchange::begin(job.exchange.context.clone(), Some(recovery)), true)
            }
            Some(Remedy::Unavailable) => break job.tally.refuse(&Failure::store_is_down(), api),
            None if !status.is_success() || job.exchange.context.purpose == Purpose::CountTokens => {
                break response.map(Body::from);
            }
            None => match take_whole(&mut job, response).await {
                Ok(Some(response)) => break response,
                Ok(None) => hidden = true,
                Err(failure) => break job.tally.refuse(&failure, api),
            },
        }
        job.tally.row.outcome = crate::ledger::row::Outcome::Cancelled;
    };
    response.headers_mut().extend(labels(&job.exchange));
    response
}

/// `None` where the model must be called again.
async fn take_whole(job: &mut Job, response: Response<Bytes>) -> Result<Option<Response<Body>>, Failure> {
    match job.exchange.take_whole(response.body(), crate::base::time::Time::now()) {
        Some(Next::Again) => Ok(None),
        Some(Next::Fail(reason)) => Err(Failure::failed(StatusCode::BAD_GATEWAY, reason)),
        Some(Next::Done) => {
            job.file_reply(true, false).await;
            Ok(Some(response.map(|body| job.exchange.join_whole(body).into())))
        }
        None if job.exchange.context.enforces() && job.exchange.context.purpose == Purpose::Generate => {
            Err(Failure::upstream(
                StatusCode::BAD_GATEWAY,
                "the upstream's reply cannot be read, so its tool calls cannot be checked",
            ))
        }
        None => Ok(Some(response.map(Body::from))),
    }
}

/// Any request but a prompt.
async fn other(
    mut tally: Tally,
    caller: Caller,
    outbound: Outbound,
    endpoint: Endpoint,
    api: Api,
    body: Incoming,
) -> Response<Body> {
    if let Endpoint::Stored { id, action } = &endpoint {
        match stored::serve(&mut tally, &caller, &outbound, id, *action).await {
            Ok(Some(response)) => return response,
            Ok(None) => {}
            Err(failure) => return tally.refuse(&failure, api),
        }
    }
    match pass::send(&mut tally, &caller, &endpoint, &outbound, body).await {
        Ok(response) => pass::relay(tally, response),
        Err(failure) => tally.refuse(&failure, api),
    }
}

fn labels(exchange: &Exchange) -> impl Iterator<Item = (http::HeaderName, HeaderValue)> + use<> {
    let miss = (exchange.context.purpose == Purpose::Generate)
        .then(|| exchange.account.predicted().map_or("none", |reason| reason.code()));
    let labels =
        [(headers::MISS, miss), (headers::RECOVERED, exchange.recovery().and_then(|recovery| recovery.code()))];
    labels.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::from_static(value?))))
}
