//! A prompt on its way: its calls upstream, what is stored for it, and its account, which is settled on drop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Response;

use super::body::Body;
use super::cold::Lead;
use super::failure::Failure;
use super::gather::{Sources, off_worker};
use super::headers;
use super::intake::LARGE;
use super::tally::Tally;
use super::upstream::{Download, Outbound};
use crate::base::label;
use crate::base::time::Time;
use crate::conversation::exchange::{Exchange, JournalWrite};
use crate::conversation::joiner::Joiner;
use crate::ledger::row::Outcome;
use crate::store::front::journal::Blob;
use crate::wire::endpoint::Purpose;

pub struct Job {
    pub tally: Tally,
    pub exchange: Exchange,
    pub joiner: Option<Joiner>,
    sources: Sources,
    outbound: Outbound,
    /// The body as it came, which goes if we change nothing.
    original: Bytes,
    lead: Option<Lead>,
    accepted: bool,
    settled: bool,
    /// What must be stored with the first entry.
    blobs: Vec<Blob>,
}

impl Job {
    pub fn new(tally: Tally, exchange: Exchange, sources: Sources, mut outbound: Outbound, original: Bytes) -> Self {
        if !exchange.context.caller.signed {
            headers::ask_for_plain(&mut outbound.headers);
        }
        Self {
            tally,
            exchange,
            joiner: None,
            sources,
            outbound,
            original,
            lead: None,
            accepted: false,
            settled: false,
            blobs: Vec::new(),
        }
    }

    pub async fn wait_for_cold_prefix(&mut self, patience: Duration) {
        if self.exchange.context.purpose == Purpose::Generate {
            let (proxy, began) = (&self.tally.proxy, Instant::now());
            self.lead = proxy.cold_starts.wait(&mut self.exchange.account, &proxy.memory.cache_state, patience).await;
            self.tally.row.cold_wait =
                Some(began.elapsed()).filter(|waited| *waited >= Duration::from_millis(1)).unwrap_or_default();
        }
    }

    /// Sends the prompt as it stands. SDKs do not retry once a reply has begun, so we do for a `hidden` call, where
    /// the upstream has turned it away.
    pub fn call(&mut self, hidden: bool) -> impl Future<Output = Result<Response<Download>, Failure>> + use<> {
        let began = Instant::now();
        let is_large = self.exchange.context.request.body.len() > LARGE;
        let rewritten = if is_large { Err(Box::new(self.exchange.body_later())) } else { Ok(self.exchange.body()) };
        let (mut outbound, original) = (self.outbound(), self.original.clone());
        self.tally.row.overhead += began.elapsed();
        async move {
            let rewritten = match rewritten {
                Ok(body) => body,
                Err(write) => off_worker(true, write).await?,
            };
            if rewritten.is_some() {
                headers::forget_body(&mut outbound.headers);
            }
            let body = rewritten.unwrap_or_else(|| original.into());
            for attempt in 0..if hidden { RETRIES } else { 0 } {
                let backoff = BACKOFF * 2_u32.pow(attempt);
                let wait = match outbound.send(Body::from(body.clone())).await {
                    Ok(response)
                        if matches!(response.status().as_u16(), 429 | 529)
                            && headers::text(response.headers(), "x-should-retry") != "false" =>
                    {
                        match headers::retry_after(response.headers()).unwrap_or(backoff) {
                            wait if wait <= LONGEST_WAIT => wait,
                            _ => return Ok(response),
                        }
                    }
                    Err(failure) if failure.unsent => backoff,
                    other => return other,
                };
                tokio::time::sleep(wait).await;
            }
            outbound.send(body.into()).await
        }
    }

    /// A reply has begun. Only from here on does the request teach us anything, or leave any state.
    pub fn accepted(&mut self) {
        let (proxy, context) = (&self.tally.proxy, &self.exchange.context);
        if context.purpose == Purpose::Generate {
            self.exchange.account.accepted(&proxy.memory.cache_state);
        }
        self.lead = None;
        if !std::mem::replace(&mut self.accepted, true) && context.purpose == Purpose::Generate {
            self.tally.row.first_token = Some(self.tally.started.elapsed());
            let toolset = context.allowed.as_ref().or(context.toolset.as_ref());
            self.blobs.extend(toolset.into_iter().flat_map(|toolset| {
                proxy.spellings.accept(&self.sources.spelled, toolset, context.history.latest.is_none())
            }));
            self.blobs
                .extend(self.exchange.pinned_plan().and_then(|plan| proxy.journal.keep_plan(plan, context.caller.now)));
        }
    }

    /// How many of the stream's next bytes should go ahead of those that must wait for the store.
    pub fn ahead_of_store(&mut self) -> usize {
        let unbound = self.joiner.as_mut().map_or(0, |joiner| std::mem::take(&mut joiner.unbound));
        if self.exchange.is_urgent() || !self.blobs.is_empty() { unbound } else { 0 }
    }

    /// Stores what the client's next bytes depend on.
    pub async fn file_due(&mut self) {
        if let Some(filing) = self.exchange.due() {
            Box::pin(self.file(vec![filing])).await;
        }
    }

    /// A stream that is not `whole` yet has an id already, under which the server's copy can be fetched.
    pub async fn file_reply(&mut self, whole: bool, streamed: bool) {
        let context = self.exchange.context.clone();
        if context.purpose == Purpose::Generate {
            let (id, record) = context
                .tools_to_hold()
                .map(|toolset| self.tally.proxy.journal.keep_toolset(&toolset, context.request.api, context.caller.now))
                .unzip();
            self.blobs.extend(record.flatten());
            let filings = self.exchange.filings(whole, streamed, id);
            self.file(filings).await;
        }
    }

    /// Records the request. This comes before the client's last bytes, so that whoever has the reply finds it counted.
    pub fn settle(&mut self) {
        if std::mem::replace(&mut self.settled, true) || std::thread::panicking() {
            return;
        }
        self.joiner.iter_mut().for_each(|joiner| joiner.abandon(&mut self.exchange));
        let (proxy, context) = (Arc::clone(&self.tally.proxy), self.exchange.context.clone());
        self.exchange.describe(&mut self.tally.row);
        // Anyone can make up a name, so one counts only once the upstream has accepted it.
        if self.accepted || context.history.latest.is_some() || context.statistics.read().all.requests > 0.0 {
            let row = &mut self.tally.row;
            (row.model, row.tenant) = (label(self.exchange.model_name()).into(), context.caller.tenant_name.clone());
        }
        if self.accepted {
            self.exchange
                .settle(&mut self.tally.row)
                .into_iter()
                .for_each(|observation| proxy.learning.observe(&self.sources.family, observation));
            if self.exchange.depends_on_us() {
                proxy.admin.depends(self.tally.row.conversation, self.tally.row.at);
            }
            if context.caller.config.keep_warm.enabled && context.purpose == Purpose::Generate {
                let renewal = self.exchange.renewal().filter(|_| self.tally.row.outcome == Outcome::Ok);
                proxy.warmer.hold(&proxy, &context, &self.tally.row, renewal, self.outbound());
            }
        }
        self.tally.record();
    }

    async fn file(&mut self, filings: Vec<JournalWrite>) {
        self.tally.proxy.journal.file(filings, std::mem::take(&mut self.blobs), Time::now()).await;
    }

    fn outbound(&self) -> Outbound {
        let mut outbound = self.outbound.clone();
        headers::add_betas(&mut outbound.headers, &self.exchange.betas());
        outbound
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.settle();
    }
}

const RETRIES: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
