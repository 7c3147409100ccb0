//! Tells apart the tenants of one model that have separate rate limits.
//!
//! A provider limits an account, which may hold the keys of several tenants. We never see the account, only the limits
//! that its replies name. Tenants whose replies name different limits cannot share one. Those whose replies name the
//! same limits may, so they are added up, and each one's own peaks are kept for the reader who knows better.

use foldhash::HashMap;

use super::load::{Demand, Load};
use super::minute_use::{MinutePeaks, MinuteUse};
use super::sweep::ModelHistory;
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;

/// How many accounts of one model are told apart.
const MOST_ACCOUNTS: usize = 64;

/// In the order of `RESOURCES`.
type Limits = [Option<u64>; 4];

/// One model's traffic, by account.
#[derive(Default)]
pub(super) struct ModelAccounts {
    pub accounts: Vec<ModelHistory>,
    pub tenants: HashMap<ShortId, TenantHistory>,
    /// The last minute in which an account's limits were seen to change.
    changed_at: Option<Minute>,
}

/// One tenant's traffic to one model.
#[derive(Default)]
pub(super) struct TenantHistory {
    pub name: String,
    /// Where its latest requests counted, as a position in `ModelAccounts::accounts`.
    pub account: usize,
    pub total: Demand,
    pub wanted: MinutePeaks,
    /// As its replies last named them.
    limits: Limits,
}

/// How many more accounts and tenants a sweep may follow, which bounds its memory.
pub(super) struct Room {
    pub accounts: usize,
    pub tenants: usize,
}

impl ModelAccounts {
    /// Adds a load to its tenant's account. Returns false if that is a new one, and there is no room for it.
    pub fn add(&mut self, minute: Minute, load: &Load, room: &mut Room) -> bool {
        let key = ShortId::of(&load.tenant);
        let Some(index) = self.find_account(minute, key, load.limits).or_else(|| self.open_account(load, room)) else {
            return false;
        };
        if room.tenants > 0 && !self.tenants.contains_key(&key) {
            room.tenants -= 1;
            self.tenants.insert(key, TenantHistory { name: load.tenant.to_string(), ..TenantHistory::default() });
        }
        let account = &mut self.accounts[index];
        let Some(tenant) = self.tenants.get_mut(&key) else {
            account.add(minute, load, None);
            return true;
        };
        tenant.account = index;
        tenant.total += load.demand;
        for (latest, named) in tenant.limits.iter_mut().zip(load.limits) {
            *latest = named.or(*latest);
        }
        let wanted = account.add(minute, load, MinuteUse::of_average_request(&tenant.total));
        tenant.wanted.add(minute, wanted);
        true
    }

    fn find_account(&mut self, minute: Minute, tenant: ShortId, named: Limits) -> Option<usize> {
        let tenant = self.tenants.get(&tenant);
        if let Some(tenant) = tenant
            && agree(self.accounts[tenant.account].limits(), named)
        {
            return Some(tenant.account);
        }
        if let Some(index) = self.accounts.iter().position(|account| agree(account.limits(), named)) {
            return Some(index);
        }
        // A tenant whose own limits change takes its account along, so that a new tier does not cut the history in
        // two. For the rest of that minute, the account's other tenants may still name the old limits.
        let tenant = tenant?;
        if !agree(tenant.limits, named) {
            self.changed_at = Some(minute);
        }
        if self.changed_at == Some(minute) { Some(tenant.account) } else { None }
    }

    fn open_account(&mut self, load: &Load, room: &mut Room) -> Option<usize> {
        if room.accounts == 0 || self.accounts.len() >= MOST_ACCOUNTS {
            return None;
        }
        room.accounts -= 1;
        self.accounts.push(ModelHistory::new(&load.upstream, &load.model));
        Some(self.accounts.len() - 1)
    }
}

/// Whether no limit that both name differs. A reply may name only some limits, and an error often names none.
fn agree(left: Limits, right: Limits) -> bool {
    left.into_iter().zip(right).all(|(left, right)| left.is_none() || right.is_none() || left == right)
}
