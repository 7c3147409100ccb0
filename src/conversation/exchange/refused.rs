//! What an exchange does when the upstream answers a model call with an error: it tries a remedy, or passes the error on.

use bytes::Bytes;
use http::StatusCode;

use super::recovery::{self, Remedy};
use super::{CallKind, Exchange, account, draft, no_stream};
use crate::conversation::context::Purpose;
use crate::conversation::failure::{Failure, outcome_of};
use crate::ledger::row::Fallback;
use crate::model::Features;
use crate::wire::refusal::{Refusal, with_clients_indexes};
use crate::wire::sniff::error_for_stream;

impl Exchange {
    pub(super) fn on_error(&mut self, status: StatusCode, mut body: Bytes) {
        if let Some(refusal) = Refusal::read(status, &body) {
            if let Some(remedy) = recovery::choose(&self.context, &self.reply, refusal) {
                // A prompt that was too long says nothing of what the upstream supports, whatever is refused next.
                if self.refusal != Some(Refusal::TooLong) {
                    self.refusal = Some(refusal);
                }
                self.apply(remedy);
                return;
            }
            body = with_clients_indexes(body, &self.reply.draft.prompt_to_send(&self.context), &self.context.request);
        }
        if self.stream.is_none() {
            self.pass_body(status, body);
        } else if let Some(error) = error_for_stream(self.context.api(), status, &body) {
            // The provider's own words go to the client, which may know what to do about them.
            self.end_stream_with(status, &error, outcome_of(status), None);
        } else {
            self.fail(no_stream(status));
        }
    }

    /// Sends the refused call again, in the form that the remedy gives it.
    fn apply(&mut self, remedy: Remedy) {
        let (context, caches) = (&self.context, &self.caches);
        let mut upstream_takes_usage = self.reply.draft.upstream_takes_usage;
        match remedy {
            Remedy::WaitForStore => {
                self.fail(Failure::store_is_down());
                return;
            }
            Remedy::GiveUpUsage => upstream_takes_usage = false,
            Remedy::SendWholeThread => {
                self.reply.draft.send_whole_thread();
                self.refusal = None;
            }
            Remedy::DropAdditions => {
                self.reply.draft.drop_optional_additions(context);
                let state = &mut self.reply.recorder.entry.state;
                state.fallback = Some(Fallback::WithoutAdditions);
                if self.last_answered_call.is_none() {
                    self.account =
                        account::open(context, caches, &context.statistics.read(), &mut self.reply.draft, state);
                    state.footprint = self.account.footprint();
                }
            }
            Remedy::Redraft(attempt) => match &self.last_answered_call {
                Some(last_call) if !recovery::can_start_again(&self.reply, self.stream.is_some()) => {
                    recovery::go_on_from_turns(context, caches, &mut self.reply, attempt, last_call);
                }
                last_answered_call => {
                    let (draft, entry, account) = draft(context, caches, attempt);
                    self.reply.start_again(draft, entry);
                    // The account is that of the first call that is paid for.
                    if last_answered_call.is_none() {
                        self.account = account;
                    }
                }
            },
        }
        self.reply.draft.upstream_takes_usage = upstream_takes_usage;
        self.send(if self.call == CallKind::Hidden { CallKind::Hidden } else { CallKind::Retry });
    }

    /// The upstream has accepted a call that it refused before, so what we left out was probably the cause.
    pub(super) fn note_recovery(&mut self, refusal: Refusal) {
        let state = self.reply.state();
        let Some(fallback) = state.fallback else { return };
        self.recovered_by = Some(fallback);
        // If reasoning was dropped too, that may have been the cure.
        let may_drop = state.reasoning_repair.is_some() || self.context.model.features.has(Features::DROPS_REASONING);
        let dropped_reasoning = matches!(refusal, Refusal::UnboundReasoning | Refusal::UnpairedReasoning)
            || (fallback == Fallback::ClientsRequest
                && may_drop
                && recovery::has_bound_reasoning(&self.context, &self.reply));
        // An upstream may count tokens by other rules than those by which it generates.
        if refusal != Refusal::TooLong && !dropped_reasoning && self.context.purpose == Purpose::Generate {
            self.caches.suspensions.note_recovery(&self.context, state.conversation, fallback);
        }
    }
}
