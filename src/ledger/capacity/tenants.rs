//! Each tenant's part in the use of an account's limits.

use serde::Serialize;

use super::accounts::TenantHistory;
use super::sweep::ModelHistory;
use super::{Resource, headroom};

/// What one tenant needs of a model, as if it had the limits to itself.
#[derive(Debug, Serialize)]
pub struct TenantPlan {
    pub tenant: String,
    /// For the same resources as the model's own.
    pub per_minute: Vec<TenantUsage>,
    /// Replies of 429, as observed.
    pub rate_limited: u64,
}

/// One tenant's busiest minute for one resource.
#[derive(Debug, Serialize)]
pub struct TenantUsage {
    pub resource: &'static str,
    /// Throttled requests are included. It grows in proportion to the traffic.
    pub peak: f64,
    /// The share of the limit that this peak alone leaves.
    pub headroom: Option<f64>,
}

impl TenantPlan {
    pub(super) fn new(tenant: &TenantHistory, account: &ModelHistory, growth: f64) -> Self {
        let mut per_minute = Vec::new();
        for &resource in Resource::of(&account.total) {
            let peak = (growth * tenant.wanted.of(resource)).round();
            let headroom = headroom(peak, account.limit(resource));
            per_minute.push(TenantUsage { resource: resource.name(), peak, headroom });
        }
        Self { tenant: tenant.name.clone(), per_minute, rate_limited: tenant.total.rate_limited }
    }

    /// The resource with the least headroom.
    pub fn tightest(&self) -> Option<&TenantUsage> {
        super::least_headroom(&self.per_minute, |usage| usage.headroom)
    }

    pub(super) fn urgency(&self) -> super::Urgency<'_> {
        let headroom = self.tightest().and_then(|usage| usage.headroom);
        super::Urgency::new(headroom, self.per_minute[Resource::InputTokens as usize].peak, &self.tenant)
    }
}
