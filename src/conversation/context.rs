//! All that is known about a request before it is sent.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::entry::Held;
use super::plan::Plan;
use super::recognise::{History, Keys};
use super::shelf::Shelf;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::catalog::Catalog;
use crate::catalog::check::Checker;
use crate::config::{Config, GateMode, Policy, Upstream, UpstreamKind};
use crate::ledger::account::CacheState;
use crate::model::Model;
use crate::planner::layout::Planner;
use crate::planner::rates::Rates;
use crate::planner::statistics::Statistics;
use crate::wire::Api;
use crate::wire::endpoint::Purpose;
use crate::wire::request::Request;
use crate::wire::tools::Toolset;

/// What the core remembers in one process. All of it can be lost.
#[derive(Default)]
pub struct Memory {
    pub shelf: Shelf,
    pub cache_state: CacheState,
    pub checker: Checker,
    /// The last day on which keep-warm's budget ran out.
    pub out_of_budget: Mutex<Option<u64>>,
}

/// Who asks, of whom, and under which settings.
#[derive(Clone)]
pub struct Caller {
    pub config: Arc<Config>,
    pub upstream: Arc<Upstream>,
    pub tenant: Digest,
    pub tenant_name: Arc<str>,
    /// The provider's account, which may be another than the tenant's usual one. Caches are not shared across them.
    pub account: Digest,
    /// Whether a header asks us only to observe.
    pub observes: bool,
    pub allows_markers: bool,
    /// Whether the credential is a consumer's login.
    pub subscription: bool,
    /// Whether a signature covers the body, so that no byte of it can change.
    pub signed: bool,
    pub now: Time,
    pub random: Digest,
}

pub struct Context {
    pub caller: Caller,
    pub purpose: Purpose,
    pub request: Request,
    pub model: Arc<Model>,
    pub history: History,
    pub plan: Option<Arc<Plan>>,
    /// The client's tools, from this request or from the first of its thread. `None` for a thread that we do not know.
    pub toolset: Option<Arc<Toolset>>,
    /// Those of them that the policy allows, where it hides any.
    pub allowed: Option<Arc<Toolset>>,
    /// The tools that may be called.
    pub catalog: Arc<Catalog>,
    pub statistics: Arc<RwLock<Statistics>>,
    pub store_is_up: bool,
    pub memory: Arc<Memory>,
}

impl Caller {
    pub fn keys(&self, api: Api) -> Keys {
        Keys::new(api, self.tenant, self.upstream.kind != UpstreamKind::Compatible)
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.config.policies.iter().find(|policy| policy.tenants.is_match(&*self.tenant_name))
    }

    pub fn allows(&self, tool: &str) -> bool {
        self.policy().is_none_or(|policy| policy.allow.is_match(tool) && !policy.deny.is_match(tool))
    }

    /// `None` if the policy hides none of them.
    pub fn filter(&self, toolset: &Toolset) -> Option<Arc<Toolset>> {
        let hides = self.policy().is_some() && !toolset.tools.iter().all(|tool| self.allows(&tool.name));
        hides.then(|| Arc::new(toolset.only(|tool| self.allows(&tool.name))))
    }
}

impl Context {
    /// Why the policy cannot be held on this request, if it cannot.
    pub fn breach(&self) -> Option<&'static str> {
        self.caller.policy()?;
        let request = &self.request;
        let declared = request.messages.iter().flat_map(|message| message.outline.declares.iter().cloned());
        let mut nested = request.toolset.tools.iter().flat_map(|tool| tool.members()).chain(declared).peekable();
        let has_tools = !request.toolset.tools.is_empty() || nested.peek().is_some() || self.is_continuation();
        if request.toolset.repeats_a_name {
            Some("two of its tools have the same name")
        } else if nested.any(|name| !name.is_empty() && !self.caller.allows(&name)) {
            Some("it declares a denied tool in a namespace or in its history")
        } else if self.caller.signed && has_tools {
            Some("a signature covers its body")
        } else if request.options.unseen_tools || (request.options.single_call && has_tools) {
            Some("it asks for several choices, runs in the background, or uses tools that are not in `tools`")
        } else {
            None
        }
    }

    pub fn can_hide(&self) -> bool {
        !self.caller.signed && !self.request.options.single_call
    }

    pub fn repairs(&self) -> bool {
        self.caller.config.gate.mode == GateMode::Repair && self.can_hide()
    }

    /// Whether calls are refused even in a conversation that we do not optimise.
    pub fn enforces(&self) -> bool {
        self.repairs() || (self.caller.policy().is_some() && self.can_hide())
    }

    /// Whether the server holds the conversation so far.
    pub fn is_continuation(&self) -> bool {
        self.history.continues
    }

    pub fn held(&self) -> Option<&Held> {
        self.history.continued.as_ref()?.held.as_deref()
    }

    pub fn is_in_thread(&self) -> bool {
        self.history.is_in_thread(&self.request)
    }

    /// The tools to store with a reply that the server will hold. A thread's go as they were spelled upstream.
    pub fn tools_to_hold(&self) -> Option<Arc<Toolset>> {
        let toolset = self.toolset.as_ref().filter(|_| self.request.options.stores)?;
        let differs = self.request.api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads)
            && toolset.spelling != self.catalog.spelling;
        Some(if differs { Arc::new(toolset.respelled(|name| self.catalog.get(name))) } else { toolset.clone() })
    }

    /// Lets a test make a debug build panic, by the name of its model.
    pub fn panic_if_asked(&self, model: &str) {
        debug_assert!(cfg!(fuzzing) || self.request.model != model);
    }

    pub fn list_rates(&self) -> Rates {
        Rates::new(&self.model, self.request.api, self.caller.config.tools.wait_price)
    }

    /// Those of the rates that are ours to choose among.
    pub fn rates(&self) -> Rates {
        let rates = self.list_rates();
        let is_open = self.caller.config.cache.lifetimes && self.request.options.lifetime.is_none();
        Rates { long: rates.long.filter(|_| is_open), ..rates }
    }

    /// Whether renewals can bridge this conversation's pauses.
    pub fn is_kept_warm(&self) -> bool {
        self.caller.config.keep_warm.enabled
            && *self.memory.out_of_budget.lock() != Some(self.caller.now.day())
            && self.request.options.can_prewarm
    }

    pub fn planner<'a>(&'a self, statistics: &'a Statistics, agent: Digest) -> Planner<'a> {
        let estimator = statistics.calibration.estimator(self.model.tool_preamble);
        Planner { statistics, agent, catalog: &self.catalog, rates: self.rates(), estimator }
    }

    /// The names of the tools that the conversation has called, in order.
    pub fn used(&self) -> Vec<Arc<str>> {
        let mut used = self.held().map(|held| held.used.clone()).unwrap_or_default();
        for name in
            self.request.messages.iter().flat_map(|message| message.parts()).filter_map(|part| part.tool.as_ref())
        {
            if used.len() < MOST_USED && !used.contains(name) {
                used.push(name.clone());
            }
        }
        used
    }
}

const MOST_USED: usize = 100;
