//! What a request's model calls have cost so far.

use crate::conversation::context::Context;
use crate::conversation::reply::ReplyBuilder;
use crate::model::charge::Charge;
use crate::model::tokens::{TokenKind, Tokens};
use crate::model::usage::Amounts;
use crate::wire::reply::CallSummary;

/// The charges of one request.
#[derive(Default)]
pub struct Bill {
    /// Whether the upstream has accepted any call of the request.
    is_open: bool,
    /// One for each model call that has ended or broken off. `None` for a call that reported no usage.
    charges: Vec<Option<Charge>>,
    /// The model that the last reply names.
    pub served_by: String,
    /// The most blocks of earlier reasoning that the provider kept from the model in any one call.
    pub reasoning_dropped: u32,
}

impl Bill {
    /// Notes that the upstream has accepted a call. Returns whether that is the first.
    pub fn open(&mut self) -> bool {
        !std::mem::replace(&mut self.is_open, true)
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Adds the call whose blocks are `reply`'s current turn.
    pub fn add(&mut self, context: &Context, summary: &CallSummary, reply: &ReplyBuilder) {
        let charge = summary.usage.clone().map(|mut usage| {
            usage.looped = reply.ran_server_tool() || usage.uses.iter().any(|(_, count)| *count > 0);
            Charge::of(usage, &summary.model, &context.model, |name| context.caller.upstream.model(name))
        });
        self.charges.push(charge);
        self.reasoning_dropped = self.reasoning_dropped.max(summary.reasoning_dropped);
        self.served_by.clone_from(&summary.model);
    }

    pub fn calls(&self) -> u32 {
        self.charges.len() as u32
    }

    pub fn first(&self) -> Option<&Charge> {
        self.charges.first()?.as_ref()
    }

    pub fn last(&self) -> Option<&Charge> {
        self.charges.last()?.as_ref()
    }

    /// The charges of the calls that reported their usage.
    pub fn known(&self) -> impl DoubleEndedIterator<Item = &Charge> {
        self.charges.iter().flatten()
    }

    pub fn total_tokens(&self) -> Tokens {
        let mut total = Tokens::default();
        for charge in self.known() {
            total += charge.tokens;
        }
        total
    }

    pub fn total_amounts(&self) -> Amounts {
        let mut total = Amounts::default();
        for charge in self.known() {
            total.add(&charge.usage.amounts);
        }
        total
    }

    /// The tokens that the model wrote in the hidden turns.
    pub fn hidden_output(&self) -> u64 {
        self.charges.iter().rev().skip(1).flatten().map(|charge| charge.tokens[TokenKind::Output]).sum()
    }
}
