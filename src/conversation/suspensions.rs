//! Remembers what an upstream keeps refusing, so that each new conversation does not have to find that out again.
//!
//! Only a request that was accepted once we left something out counts. So a client's own bad requests never turn a
//! feature off. Each replica learns this for itself.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::context::Context;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::ledger::row::Fallback;

/// The recent recoveries of each tenant, upstream and model.
#[derive(Default)]
pub struct Suspensions(RwLock<HashMap<(Digest, Fallback), Recoveries>>);

/// What is suspended for one request, and until when.
#[derive(Clone, Copy, Default)]
pub struct Suspended {
    /// Our markers and other optional additions.
    pub additions: Option<Time>,
    pub deferral: Option<Time>,
}

/// The conversations that one fallback has rescued lately.
#[derive(Default)]
struct Recoveries {
    conversations: Vec<(Digest, Time)>,
    suspended_until: Time,
}

impl Suspensions {
    pub fn of(&self, context: &Context) -> Suspended {
        let all = self.0.read();
        if all.is_empty() {
            return Suspended::default();
        }
        let key = key(context);
        let until = |fallback| Some(all.get(&(key, fallback))?.suspended_until).filter(|end| *end > context.caller.now);
        Suspended { additions: until(Fallback::WithoutAdditions), deferral: until(Fallback::ClientsRequest) }
    }

    /// Notes that the upstream refused a request of this conversation, and accepted it with this fallback.
    pub fn note_recovery(&self, context: &Context, conversation: Digest, fallback: Fallback) {
        let now = context.caller.now;
        let mut all = self.0.write();
        all.retain(|_, recoveries| {
            recoveries.conversations.retain(|(_, at)| now.since(*at) < DURATION);
            !recoveries.conversations.is_empty() || recoveries.suspended_until > now
        });
        let key = (key(context), fallback);
        if all.len() >= MAX_REMEMBERED && !all.contains_key(&key) {
            return;
        }
        let recoveries = all.entry(key).or_default();
        if recoveries.conversations.iter().all(|(other, _)| *other != conversation) {
            recoveries.conversations.push((conversation, now));
        }
        if recoveries.conversations.len() >= CONVERSATIONS_TO_SUSPEND {
            *recoveries = Recoveries { conversations: Vec::new(), suspended_until: now + DURATION };
        }
    }
}

impl Suspended {
    /// The suspension that a report should name. That of deferral costs more, so it comes first.
    pub fn gravest(self) -> Option<(Fallback, Time)> {
        let deferral = self.deferral.map(|until| (Fallback::ClientsRequest, until));
        deferral.or(self.additions.map(|until| (Fallback::WithoutAdditions, until)))
    }
}

fn key(context: &Context) -> Digest {
    context.caller.tenant.named(context.caller.upstream.name()).named(&context.request.model)
}

const CONVERSATIONS_TO_SUSPEND: usize = 3;
const DURATION: Duration = Duration::from_secs(3600);
const MAX_REMEMBERED: usize = 4096;
