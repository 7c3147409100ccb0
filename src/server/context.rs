//! Reads a prompt, and fetches all that its conversation needs from the store, so that the exchange never waits for it.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use parking_lot::RwLock;

use super::compression::{self, Encoding};
use super::failure::Failure;
use super::tracker::Tracker;
use super::{Proxy, offload, stored_pages};
use crate::base::time::Time;
use crate::config::Limits;
use crate::conversation::context::{Caller, Context, Purpose};
use crate::conversation::history::{History, entitlement};
use crate::conversation::journal::keys::KeyMaker;
use crate::conversation::prompt::plan::Plan;
use crate::ledger::row::Treatment;
use crate::store::Down;
use crate::store::front::journal::FoundHistory;
use crate::store::front::learning::LiveStatistics;
use crate::store::front::spellings::SpelledTools;
use crate::wire::request::{Bounds, Request, Target, Unreadable};
use crate::wire::tools::Toolset;

/// What stands for a body that we send without reading it.
pub const OPAQUE_BODY: &str = "{}";

/// A prompt as it came.
pub struct RawRequest {
    pub target: Target,
    pub body: Bytes,
    pub encoding: Encoding,
}

/// Where a request's spellings and statistics came from. What it teaches us goes back there.
pub struct Sources {
    pub spelled: Arc<SpelledTools>,
    pub statistics: Arc<LiveStatistics>,
}

/// What the store holds of a request's conversation.
struct Conversation {
    history: History,
    plan: Option<Arc<Plan>>,
    /// The client's tools. In a thread they are not in the request.
    toolset: Option<Arc<Toolset>>,
    store_is_up: bool,
}

pub async fn gather(
    tracker: &mut Tracker,
    mut caller: Caller,
    purpose: Purpose,
    mut request: Request,
) -> Result<(Arc<Context>, Sources), Failure> {
    let proxy = tracker.proxy.clone();
    let Conversation { mut history, mut plan, toolset, mut store_is_up } =
        find_callers_conversation(&proxy, &caller, &request).await;
    // The provider may hold hidden calls of ours, and this request would have none of the results that it waits for.
    if history.is_continuation && history.continued.is_none() && !store_is_up && !caller.settings.observe {
        return Err(Failure::store_is_down());
    }

    let model = caller.upstream.model(&request.model);
    request.serve_by(&model);
    let allowed = toolset.as_ref().and_then(|toolset| caller.allowed_tools(toolset));
    let offered = allowed.as_ref().or(toolset.as_ref()).unwrap_or(&request.toolset);
    let spelled = if history.is_in_thread(&request) {
        proxy.spellings.unchanged(caller.tenant, request.api, offered)
    } else {
        proxy.spellings.spell(caller.tenant, request.api, offered, caller.now).await
    };
    if entitlement::needs_other_tenants_plan(&history, &spelled.catalog, plan.as_deref()) {
        Conversation { history, plan, store_is_up, .. } =
            find_conversation(&proxy, history.keys.finding_only_own(), &request, caller.now).await;
    }
    entitlement::restrict(&mut history, &spelled.catalog, plan.as_deref());
    stored_pages::continue_chain(&proxy, &mut history, purpose, caller.now).await?;
    // A conversation keeps its cache when its credential is renewed.
    if let Some(latest) = &history.latest {
        caller.account = latest.state.account;
    }

    if caller.can_keep_warm {
        caller.can_keep_warm = model.can_prewarm && proxy.warmer.renews(caller.upstream.name(), &request.model);
    }
    if model.pricing.is_some() {
        tracker.names_known_model(&request.model);
    }

    let key = caller.tenant.tagged(caller.upstream.name()).tagged(&request.model).tagged(request.api.name());
    let live = match history.latest {
        Some(_) => proxy.learning.get(key).await,
        None => proxy.learning.get_fresh(key, caller.now).await,
    };
    // A large request takes its own copy, because it would hold the lock for long.
    let statistics = if offload::is_large(request.body.len(), offered) {
        Arc::new(RwLock::new(live.statistics.read().clone()))
    } else {
        live.statistics.clone()
    };

    let catalog = spelled.catalog.clone();
    let context =
        Context { caller, purpose, request, model, history, plan, toolset, allowed, catalog, statistics, store_is_up };
    if let Some(obstacle) = context.policy_obstacle() {
        let message = format!("a tool policy applies to this tenant, and cannot be held on this request: {obstacle}");
        return Err(Failure::refused(StatusCode::FORBIDDEN, message));
    }
    Ok((Arc::new(context), Sources { spelled, statistics: live }))
}

pub async fn read_request(
    tracker: &mut Tracker,
    limits: &Limits,
    caller: &mut Caller,
    prompt: RawRequest,
) -> Result<Request, Failure> {
    let RawRequest { target, body, encoding } = prompt;
    let read = match compression::decode_request(body, encoding, limits.decompressed, &mut tracker.buffered).await? {
        Some(plain) => {
            let bounds = Bounds { nesting: limits.nesting, tools: limits.tools };
            let (proxy, target, tenant) = (tracker.proxy.clone(), target.clone(), caller.tenant);
            // Until it has been read, any body may be all tools.
            let may_be_large = plain.len() > offload::LARGE_TOOLS;
            let read = move || Request::read(target, plain, tenant, bounds, &proxy.parse_cache);
            if may_be_large { offload::call(read).await } else { read() }
        }
        None => Err(Unreadable::Malformed),
    };
    match read {
        Ok(request) => Ok(request),
        // The body goes upstream as it came, which will have its own words for it. We still count the reply.
        Err(Unreadable::Malformed) if caller.policy.is_none() => {
            caller.body_is_fixed = true;
            opaque_request(&tracker.proxy, caller, target)
        }
        Err(error @ Unreadable::Malformed) => {
            Err(Failure::refused(StatusCode::BAD_REQUEST, format!("a tool policy applies to this tenant, and {error}")))
        }
        Err(error) => Err(Failure::refused(StatusCode::BAD_REQUEST, error.to_string())),
    }
}

/// An empty request, which stands for a body that we send without reading it.
pub fn opaque_request(proxy: &Proxy, caller: &Caller, target: Target) -> Result<Request, Failure> {
    let bounds = Bounds { nesting: 1, tools: 0 };
    Request::read(target, OPAQUE_BODY.into(), caller.tenant, bounds, &proxy.parse_cache).map_err(|_| Failure::bug())
}

/// A conversation that began before its key was given a name, or before tokens had subjects, is stored under its key.
async fn find_callers_conversation(proxy: &Proxy, caller: &Caller, request: &Request) -> Conversation {
    let conversation = find_conversation(proxy, caller.keys(request.api), request, caller.now).await;
    let history = &conversation.history;
    let has_unknown_past = history.latest.is_none() && (history.is_continuation || !history.replies.is_empty());
    if has_unknown_past && let Some(keys) = caller.keys(request.api).of_former_tenant() {
        let under_key = find_conversation(proxy, keys, request, caller.now).await;
        if under_key.history.latest.is_some() {
            return under_key;
        }
    }
    conversation
}

async fn find_conversation(proxy: &Proxy, keys: KeyMaker, request: &Request, now: Time) -> Conversation {
    let FoundHistory { history, store_is_up } = proxy.journal.history(request, keys, now).await;
    let mut conversation = Conversation { history, plan: None, toolset: None, store_is_up };
    let fetched = conversation.fetch_definitions(proxy, request).await;
    if fetched.is_err() {
        conversation.store_is_up = false;
    }
    if fetched.is_err() || !conversation.has_its_definitions() {
        // Its entries are of no use without their plan, so it goes on as a conversation that we do not know.
        conversation.history.forget(request);
        conversation.plan = None;
        conversation.toolset = (!conversation.history.is_in_thread(request)).then(|| request.toolset.clone());
    }
    conversation
}

impl Conversation {
    async fn fetch_definitions(&mut self, proxy: &Proxy, request: &Request) -> Result<(), Down> {
        if let Some(id) = self.history.latest.as_ref().and_then(|latest| latest.state.plan) {
            self.plan = proxy.journal.plan(id).await?;
        }
        if !self.history.is_in_thread(request) {
            self.toolset = Some(request.toolset.clone());
        } else if let Some(id) = self.history.continued.as_ref().and_then(|entry| entry.server_state.as_ref()?.toolset)
        {
            self.toolset = proxy.journal.toolset(id, request.api).await?;
        }
        Ok(())
    }

    /// Whether the store still has all that the conversation needs. Only one that we optimise needs anything.
    fn has_its_definitions(&self) -> bool {
        let is_optimized =
            self.history.latest.as_ref().is_some_and(|latest| latest.state.treatment == Treatment::Optimized);
        !is_optimized || (self.plan.is_some() && self.toolset.is_some())
    }
}
