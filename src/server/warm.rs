//! Renews idle prefixes while the chance of a return repays it. The requests are held in memory only.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::tally::{Tally, outcome_of};
use super::upstream::{Outbound, collect};
use super::{Proxy, headers};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::conversation::context::Context;
use crate::conversation::settle::Renewal;
use crate::ledger::row::{Outcome, Row, Treatment};
use crate::model::Model;
use crate::model::charge::Charge;
use crate::model::tokens::TokenKind;
use crate::planner::keep_warm;
use crate::planner::rates::Rates;
use crate::planner::statistics::Statistics;
use crate::store::{Record, Store, Write};
use crate::wire::Api;

#[derive(Default)]
pub struct Warmer(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    /// By conversation.
    idle: HashMap<Digest, Idle>,
    bytes: usize,
}

struct Idle {
    renewal: Renewal,
    outbound: Outbound,
    api: Api,
    model: Arc<Model>,
    rates: Rates,
    statistics: Arc<RwLock<Statistics>>,
    /// What each renewal's row begins as, with the id and time of the conversation's last request.
    row: Row,
    /// When the prefix was last read.
    touched: Time,
}

impl Warmer {
    /// A conversation's latest request takes the place of the one before, here and on other replicas.
    pub fn hold(&self, proxy: &Proxy, context: &Context, row: &Row, renewal: Option<Renewal>, mut outbound: Outbound) {
        proxy.store.put_behind(vec![Record { key: latest(row), value: row.id.clone().into(), write: Write::Replace }]);
        headers::forget_body(&mut outbound.headers);
        let mut shelf = self.0.lock();
        shelf.bytes -= shelf.idle.remove(&row.conversation).map_or(0, |idle| idle.size());
        let idle = renewal.map(|renewal| Idle {
            renewal,
            outbound,
            api: context.request.api,
            model: context.model.clone(),
            rates: context.rates(),
            statistics: context.statistics.clone(),
            row: renewal_row(row),
            touched: row.at,
        });
        idle.into_iter().for_each(|idle| shelf.put(idle, context.caller.config.keep_warm.memory));
    }
}

impl Shelf {
    fn put(&mut self, idle: Idle, room: usize) {
        if self.bytes + idle.size() <= room && !self.idle.contains_key(&idle.row.conversation) {
            self.bytes += idle.size();
            self.idle.insert(idle.row.conversation, idle);
        }
    }
}

pub fn renew_due(proxy: &Arc<Proxy>) {
    let (now, enabled) = (Time::now(), proxy.settings.load().config.keep_warm.enabled);
    let mut shelf = proxy.warmer.0.lock();
    let due: Vec<Idle> = shelf
        .idle
        .extract_if(|_, idle| !enabled || now.since(idle.touched) >= keep_warm::period(idle.renewal.write))
        .map(|(_, idle)| idle)
        .collect();
    shelf.bytes -= due.iter().map(Idle::size).sum::<usize>();
    for idle in due.into_iter().filter(|idle| enabled && idle.pays(now)) {
        tokio::spawn(idle.renew(proxy.clone(), now));
    }
}

impl Idle {
    fn size(&self) -> usize {
        self.renewal.body.len() + 2048
    }

    fn pays(&self, now: Time) -> bool {
        let (write, statistics) = (self.renewal.write, self.statistics.read());
        now.since(self.touched) < write.lifetime.duration()
            && keep_warm::pays(&statistics.workload(self.row.agent).tails, now.since(self.row.at), write, &self.rates)
    }

    async fn renew(mut self, proxy: Arc<Proxy>, now: Time) {
        let (config, store) = (proxy.settings.load().config.clone(), &*proxy.store);
        let is_latest = store
            .get(&[latest(&self.row)])
            .await
            .is_ok_and(|found| found.into_iter().flatten().any(|found| found.value == self.row.id));
        let expected = self.renewal.tokens as f64 * self.rates.read;
        if !is_latest {
            return;
        } else if !spend(store, now, expected, config.keep_warm.daily_budget).await {
            return *proxy.memory.out_of_budget.lock() = Some(now.day());
        }
        let mut tally = Tally::new(proxy.clone());
        let (id, at) = (tally.row.id.clone(), tally.row.at);
        tally.row = Row { id, at, outcome: Outcome::UpstreamError, ..self.row.clone() };
        let Ok(response) = self.outbound.send(self.renewal.body.clone().into()).await else { return };
        let Ok(response) = collect(response, &config.limits, &mut tally.buffered).await else { return };
        tally.heard(&response);
        tally.row.outcome = outcome_of(response.status());
        let summary = self.api.dialect().read_reply(response.body(), &Default::default()).map(|(summary, _)| summary);
        let Some(charge) = summary.and_then(|summary| {
            Some(Charge::of(summary.usage?, &summary.model, &self.model, |name| {
                self.outbound.pool.upstream.model(name)
            }))
        }) else {
            return;
        };
        (tally.row.tokens, tally.row.cache_reported) = (Some(charge.tokens), charge.usage.cache_reported);
        (tally.row.dollars, tally.row.direct_dollars) = (charge.dollars, charge.dollars.map(|_| 0.0));
        spend(store, now, charge.dollars.unwrap_or(expected) - expected, f64::INFINITY).await;
        proxy.memory.cache_state.cache.store(&self.renewal.stores, now);
        // A renewal that missed has paid for a write, and is not tried again.
        if charge.tokens[TokenKind::Read] * 2 > self.renewal.tokens {
            self.touched = now;
            proxy.warmer.0.lock().put(self, config.keep_warm.memory);
        }
    }
}

/// Adds to the day's spend, unless that would pass the budget. The sum is in the store, so it outlives a restart.
async fn spend(store: &dyn Store, now: Time, dollars: f64, budget: f64) -> bool {
    let key = Digest::of(format!("keep-warm spend on day {}", now.day()));
    for _ in 0..TRIES {
        let Ok(mut found) = store.get(&[key]).await else { break };
        let before = found.pop().flatten().map(|found| found.value);
        let after =
            before.as_deref().and_then(<[u8]>::first_chunk).map_or(0.0, |bytes| f64::from_le_bytes(*bytes)) + dollars;
        if after > budget {
            break;
        }
        if store.swap(key, before, Bytes::copy_from_slice(&after.to_le_bytes())).await.unwrap_or(false) {
            return true;
        }
    }
    false
}

fn renewal_row(last: &Row) -> Row {
    let mut row = Row { id: last.id.clone(), at: last.at, treatment: Treatment::KeepWarm, ..Row::default() };
    (row.upstream, row.model, row.tenant) = (last.upstream.clone(), last.model.clone(), last.tenant.clone());
    (row.limits_count_reads, row.api) = (last.limits_count_reads, last.api);
    (row.agent, row.conversation, row.lifetime) = (last.agent, last.conversation, last.lifetime);
    (row.prefix, row.prefix_tokens, row.context_tokens) = (last.prefix, last.prefix_tokens, last.context_tokens);
    row
}

fn latest(row: &Row) -> Digest {
    row.conversation.tagged("latest request")
}

const TRIES: usize = 64;
