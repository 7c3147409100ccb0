//! One request's way through its model calls: the hidden-turn state machine, for any API, streamed or not.

use std::sync::Arc;

use bytes::Bytes;

use super::context::Context;
use super::entry::{Recovery, Standing};
use super::gate::{Gate, GateContext, Verdict};
use super::outlook::{self, World};
use super::plan::Plan;
pub use super::recorder::JournalWrite;
use super::recorder::{Need, Recorder};
use super::restore::dress;
use super::start::Draft;
use crate::base::splice::{Rope, apply};
use crate::base::time::Time;
use crate::config::Mode;
use crate::ledger::account::{Account, ModelledPrompt};
use crate::model::CacheStyle;
use crate::model::charge::Charge;
use crate::model::tokens::Tokens;
use crate::wire::call::Call;
use crate::wire::endpoint::Purpose;
use crate::wire::outline::{BlockKind, ContentBlock, IssuedId};
use crate::wire::reply::{CallSummary, JoinedReply};
use crate::wire::stored;

pub struct Exchange {
    pub context: Arc<Context>,
    pub account: Account,
    pub(super) draft: Draft,
    pub(super) recorder: Recorder,
    pub(super) gate: Gate,
    /// One for each model call that has ended or broken off. `None` where it reported no usage.
    pub(super) charges: Vec<Option<Charge>>,
    pub(super) replies: Vec<String>,
    served_by: String,
    pub(super) tokens: Vec<IssuedId>,
    repairs: usize,
    unwrapped: bool,
    breaks_policy: bool,
    /// The blocks that the client gets, once the reply is whole and if they differ from the only call's.
    joined: Option<Vec<ContentBlock>>,
}

/// A block that has begun.
#[derive(Clone, Copy)]
pub struct Opened {
    slot: usize,
    /// Whether it must be whole before the client gets any of it.
    pub held: bool,
}

/// What the client gets of a block that has ended.
pub enum Shown {
    AsItCame,
    Instead(ContentBlock),
    Nothing,
}

pub enum Next {
    /// Call the model again, with the new `body`.
    Again,
    Done,
    Fail(&'static str),
}

impl Exchange {
    pub fn begin(context: Arc<Context>, recovery: Option<Recovery>) -> Self {
        let statistics = context.statistics.read();
        context.panic_if_asked("panic-in-request");
        let mut draft = Draft::new(&context, &statistics, recovery);
        let account = outlook::open_account(&context, &statistics, &mut draft);
        drop(statistics);
        let mut entry = std::mem::take(&mut draft.entry);
        entry.state.footprint = account.footprint();
        let decided = entry.state.standing == Standing::Optimized || context.caller.observes;
        let counts_calls = context.caller.policy().is_some_and(|policy| policy.max_calls.is_some());
        let need = match () {
            () if (decided && context.history.latest.is_none()) || draft.replanned || counts_calls => Need::Yes,
            () if decided && !context.history.anchored && !context.is_continuation() => Need::IfUnguessable,
            () => Need::No,
        };
        Self {
            gate: Gate::new(entry.state.calls),
            recorder: Recorder::new(entry, need),
            context,
            account,
            draft,
            charges: Vec::new(),
            replies: Vec::new(),
            served_by: String::new(),
            tokens: Vec::new(),
            repairs: 0,
            unwrapped: false,
            breaks_policy: false,
            joined: None,
        }
    }

    /// The body of the next model call. `None` if it is the client's own.
    pub fn body(&self) -> Option<Rope> {
        self.draft.prompt.write(&self.context.request)
    }

    /// The same, as work for another thread.
    pub fn body_later(&self) -> impl FnOnce() -> Option<Rope> + use<> {
        let (prompt, context) = (self.draft.prompt.clone(), self.context.clone());
        move || prompt.write(&context.request)
    }

    pub fn betas(&self) -> Vec<&'static str> {
        let mut used = self.draft.writer.used;
        if self.recovery() == Some(Recovery::DropUnbound) {
            used = used.with(crate::model::Features::REASONING_CONTROLS);
        }
        self.context.request.api.dialect().betas(used)
    }

    pub fn recovery(&self) -> Option<Recovery> {
        self.recorder.entry.state.recovery
    }

    pub fn is_optimized(&self) -> bool {
        self.draft.plan.is_some()
    }

    /// As the request spells it, or else as the reply does.
    pub fn model_name(&self) -> &str {
        if self.context.request.model.is_empty() { &self.served_by } else { &self.context.request.model }
    }

    pub fn pinned_plan(&self) -> Option<&Arc<Plan>> {
        self.draft.pinned.as_ref()
    }

    /// Whether the reply reaches the client byte for byte.
    pub fn is_transparent(&self) -> bool {
        let context = &self.context;
        let guards = context.enforces()
            || (context.toolset.is_none() && context.caller.config.mode == Mode::Optimize && !context.caller.observes);
        let several_choices = context.request.options.single_call
            && context.request.api.rules().turn_layout.eq(&crate::wire::dialect::TurnLayout::Fields);
        several_choices
            || context.caller.signed
            || !(self.draft.plan.is_some() || guards || !context.history.aliases.is_empty())
    }

    pub fn open(&mut self, piece: &ContentBlock, behind_held: bool) -> Opened {
        let opened = self.reserve(piece, behind_held);
        if !opened.held && matches!(piece.kind, BlockKind::Call | BlockKind::TypedCall | BlockKind::ServerCall) {
            self.recorder.show(&self.context, opened.slot, piece.clone());
        }
        opened
    }

    fn reserve(&mut self, piece: &ContentBlock, behind_held: bool) -> Opened {
        let slot = self.recorder.reserve(piece.kind);
        let held = !self.is_transparent()
            && match piece.kind {
                BlockKind::Call => {
                    behind_held || self.scene().must_hold(&Call::read(self.context.request.api, piece.value()).name)
                }
                BlockKind::TypedCall => behind_held || self.context.caller.policy().is_some(),
                _ => false,
            };
        Opened { slot, held }
    }

    /// `piece` is `None` for a block that the upstream took back, or never finished.
    pub fn close(&mut self, Opened { slot, held }: Opened, piece: Option<ContentBlock>) -> Shown {
        let Some(piece) = piece else {
            self.recorder.withdraw(slot);
            return if held { Shown::Nothing } else { Shown::AsItCame };
        };
        let scene = GateContext {
            context: &self.context,
            plan: self.draft.plan.as_deref(),
            view: &self.draft.writer.view,
            agent: self.recorder.entry.state.agent,
        };
        let verdict = match piece.kind {
            BlockKind::Call => self.gate.judge(scene, &piece, held),
            BlockKind::TypedCall if !self.gate.admit_typed(scene, &piece) && held => {
                self.breaks_policy = true;
                return Shown::Nothing;
            }
            _ => Verdict::Pass,
        };
        let request = &self.context.request;
        let is_held_bare = piece.kind == BlockKind::Call
            && held
            && request.options.stores
            && !request.api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads);
        if is_held_bare
            && scene.plan.is_some_and(Plan::loads_natively)
            && scene.is_unseen(&Call::read(request.api, piece.value()).name)
        {
            self.recorder.flatten_next();
        }
        match verdict {
            Verdict::Pass => {
                self.recorder.show(&self.context, slot, piece);
                Shown::AsItCame
            }
            Verdict::Unwrap(call) => {
                self.unwrapped = true;
                self.recorder.show(&self.context, slot, call.clone());
                Shown::Instead(call)
            }
            Verdict::Answer(answer) => {
                let name = Call::read(self.context.request.api, piece.value()).name;
                let native = scene.plan.filter(|plan| plan.dispatcher().is_none());
                let json =
                    apply(&piece.json, dress(self.context.request.api, native, piece.value(), &name)).into_bytes();
                self.recorder.hide(slot, ContentBlock { kind: piece.kind, json }, Some(answer));
                Shown::Nothing
            }
        }
    }

    /// Takes a reply that was not streamed. `None` if it cannot be read.
    pub fn take_whole(&mut self, body: &Bytes, now: Time) -> Option<Next> {
        let (summary, pieces) = self.context.request.api.dialect().read_reply(body, &self.context.request.toolset)?;
        if self.context.purpose != Purpose::Generate {
            self.charge(&summary);
            return Some(Next::Done);
        }
        for piece in pieces {
            let opened = self.reserve(&piece, false);
            self.close(opened, Some(piece));
        }
        Some(self.end_call(&summary, now))
    }

    /// The last call's body as the client's reply.
    pub fn join_whole(&self, body: Bytes) -> Rope {
        let request = &self.context.request;
        match self.context.purpose {
            _ if self.is_transparent() => body.into(),
            Purpose::Generate => request.api.dialect().join_reply(&body, &self.joined(), request),
            _ => stored::Hidden {
                toolset: &request.toolset,
                ours: &self.fingerprints(),
                marked: request.has_markers(),
                dispatcher: self.draft.plan.as_ref().and_then(|plan| plan.dispatcher()),
            }
            .filter(&body),
        }
    }

    /// Books a call's usage, whether or not it came to its end.
    pub fn charge(&mut self, summary: &CallSummary) {
        let mut charge = summary.usage.clone().map(|usage| {
            Charge::of(usage, &summary.model, &self.context.model, |name| self.context.caller.upstream.model(name))
        });
        let looped = self
            .recorder
            .shown_now()
            .any(|(_, piece)| matches!(piece.kind, BlockKind::ServerCall | BlockKind::ServerResult));
        charge
            .iter_mut()
            .for_each(|charge| charge.usage.looped = looped || charge.usage.uses.iter().any(|(_, count)| *count > 0));
        self.charges.push(charge);
        self.replies.push(summary.id.clone());
        self.served_by.clone_from(&summary.model);
    }

    pub fn end_call(&mut self, summary: &CallSummary, now: Time) -> Next {
        self.context.panic_if_asked("panic-in-reply");
        self.charge(summary);
        self.tokens.clone_from(&summary.tokens);
        let config = &self.context.caller.config;
        self.repairs += usize::from(std::mem::take(&mut self.gate.repairing));
        let waits_for_client = self.recorder.shown_now().any(|(_, piece)| piece.kind.is_client_call());
        let is_last = waits_for_client || summary.cut_short || self.recorder.round().answers().next().is_none();
        if self.context.request.api.rules().turn_layout.eq(&crate::wire::dialect::TurnLayout::Fields)
            && (!is_last || self.charges.len() > 1)
        {
            self.recorder.keep_fields();
        }
        if self.breaks_policy {
            Next::Fail("the model made a call that the tenant's policy or its budget of calls does not allow")
        } else if is_last {
            let differs = self.charges.len() > 1
                || self.unwrapped
                || self.recorder.entry.hides_turns()
                || self.depends_on_us()
                || self.context.is_continuation();
            self.joined = differs.then(|| self.recorder.shown().cloned().collect());
            Next::Done
        } else if self.context.repairs() && self.repairs > config.gate.repairs {
            Next::Fail(
                "the model's tool call still does not fit the tool's schema after the tries that gate.repairs allows",
            )
        } else if self.charges.len() > config.tools.max_hidden_calls {
            Next::Fail("the model kept asking for tools and gave no reply within tools.max_hidden_calls")
        } else {
            self.hide_turn(summary, now);
            Next::Again
        }
    }

    pub fn joined(&self) -> JoinedReply<'_> {
        JoinedReply { pieces: self.joined.as_deref(), calls: self.charges.len() as u32, total: self.total() }
    }

    pub(super) fn total(&self) -> Tokens {
        let mut total = Tokens::default();
        self.charges.iter().flatten().for_each(|charge| total += charge.tokens);
        total
    }

    /// Answers the round's calls, and makes the prompt that of the next.
    fn hide_turn(&mut self, reply: &CallSummary, now: Time) {
        let (context, Draft { prompt, writer, .. }) = (&self.context, &mut self.draft);
        let before = prompt.messages.len();
        prompt.adjust(&context.request, crate::wire::dialect::Adjustment::ContinueFrom(reply));
        let on_server = context.request.options.stores
            && context.request.api.rules().server_history == crate::wire::dialect::ServerHistory::Threads;
        if !on_server {
            let round = self.recorder.whole(self.recorder.entry.rounds.len() - 1);
            writer.turn(&mut prompt.messages, &round.map(|(piece, _)| piece.clone()).collect::<Vec<_>>());
        }
        writer.answer(&mut prompt.messages, self.recorder.round().answers(), true, &[]);
        if context.model.caching.style == CacheStyle::Explicit && context.caller.allows_markers {
            prompt.follow_tail(before);
        }
        if on_server {
            prompt.keep_from(before);
        } else {
            let chain = outlook::chain(context, prompt, World::Sent, None);
            self.account.hidden =
                ModelledPrompt::new(chain, &context.memory.cache_state, &self.account.estimator, now).forecast.stores;
            self.recorder.entry.state.footprint = self.account.footprint();
        }
        self.recorder.next_round();
    }

    fn scene(&self) -> GateContext<'_> {
        GateContext {
            context: &self.context,
            plan: self.draft.plan.as_deref(),
            view: &self.draft.writer.view,
            agent: self.recorder.entry.state.agent,
        }
    }
}
