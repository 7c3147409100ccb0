//! Tools that change in mid-conversation: what the model must be told, so that the prefix can stay.

use std::sync::Arc;

use super::context::Context;
use super::entry::Notice;
use super::plan::Plan;
use super::recognise::mark;
use super::view::{Change, Presence, View};
use super::wording;
use crate::catalog::{can_be_listed, names};
use crate::model::Features;
use crate::wire::dialect::ToolChange;
use crate::wire::outline::{BlockKind, Message, Role};
use crate::wire::tools::{Tool, ToolClass};

/// How the offered tools differ from those that the model knows of.
#[derive(Default)]
pub struct Differences<'a> {
    pub added: Vec<&'a Tool>,
    redefined: Vec<&'a Tool>,
    /// Those of them that were never loaded, only quoted.
    requoted: Vec<&'a Tool>,
    returned: Vec<&'a Arc<str>>,
    gone: Vec<&'a Arc<str>>,
}

/// The change cannot be made at the end of the prompt, so it goes upstream as it would have directly.
pub struct NeedsNewPlan;

impl<'a> Differences<'a> {
    pub fn find(context: &'a Context, plan: &'a Plan, view: &'a View) -> Self {
        let (catalog, mut found) = (&context.catalog, Self::default());
        let is_current = |(name, known): (&Arc<str>, &super::view::Known)| {
            known.presence == Presence::Available
                && catalog
                    .get(name)
                    .is_some_and(|tool| known.shown.or(known.quoted).is_none_or(|shown| shown == tool.identity))
        };
        if catalog.id == plan.catalog && view.iter().all(is_current) {
            return found;
        }
        let presence = |name: &str| view.get(name).map(|known| known.presence);
        for tool in &catalog.tools {
            let quoted = view.get(&tool.name).filter(|known| known.shown.is_none()).and_then(|known| known.quoted);
            found.requoted.extend(quoted.is_some_and(|quoted| quoted != tool.identity).then_some(tool));
            let seen = view.shown(&tool.name).or(plan.resident(&tool.name).map(|resident| resident.identity));
            match (seen, presence(&tool.name)) {
                (Some(seen), _) if seen != tool.identity => found.redefined.push(tool),
                (_, Some(Presence::Withdrawn | Presence::Removed)) => found.returned.push(&tool.name),
                (None, None) if tool.class != ToolClass::Deferred && !plan.defers(&tool.name) => found.added.push(tool),
                _ => {}
            }
        }
        let planned =
            plan.resident.iter().map(|tool| &tool.name).chain(&plan.deferred).filter(|name| presence(name).is_none());
        let told = view.iter().filter(|(_, known)| known.presence == Presence::Available).map(|(name, _)| name);
        found.gone.extend(planned.chain(told).filter(|name| catalog.get(name).is_none()));
        found
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.redefined.is_empty() && self.returned.is_empty() && self.gone.is_empty()
    }

    /// What cannot be said now and can wait, waits: a withdrawn tool's call is refused either way.
    pub fn announce(
        &self,
        context: &Context,
        plan: &Plan,
        view: &View,
        can_speak: bool,
    ) -> Result<Vec<Notice>, NeedsNewPlan> {
        let (api, catalog, loader) = (context.request.api, &context.catalog, plan.loader.as_ref());
        let (dialect, emulates) = (api.dialect(), plan.dispatcher().is_some());
        // A thread must keep its betas, and a server that only imitates an API knows none of them.
        let in_thread = context.is_in_thread();
        let features = if in_thread || emulates { Features::NONE } else { context.model.features };
        let is_function =
            |tool: &Tool| tool.class == ToolClass::Function && loader.is_none_or(|loader| !loader.is_ours(&tool.name));
        let mut changed = self.added.iter().chain(&self.redefined).copied();
        let mut was_resident = self
            .gone
            .iter()
            .copied()
            .chain(self.redefined.iter().map(|tool| &tool.name))
            .filter_map(|name| plan.resident(name));
        let lost_its_kind = was_resident.any(|tool| tool.class != ToolClass::Function) || !changed.all(is_function);
        if !in_thread && !self.is_empty() && (plan.follows || lost_its_kind) {
            return Err(NeedsNewPlan);
        }
        let can_wait = |tool: &&Tool| loader.is_some() && can_be_listed(tool) && !(emulates && tool.strict);
        let (listed, mut defined): (Vec<&Tool>, Vec<&Tool>) = self.added.iter().copied().partition(can_wait);
        defined.extend(&self.redefined);
        let say = |text: String, changes| Notice { message: dialect.notice(&text), needs: Features::NONE, changes };
        let act = |change: ToolChange<'_>, changes| {
            change_tools(api, change, features).map(|(message, needs)| Notice { message, needs, changes })
        };
        let (mut words, mut acts) = (Vec::new(), Vec::new());
        if !defined.is_empty() && !in_thread {
            let resident = defined.iter().any(|tool| plan.resident(&tool.name).is_some());
            let jsons: Vec<_> = defined.iter().map(|tool| &tool.json).collect();
            // Many definitions at once are better deferred, and with no tool before them they cost a miss anyway.
            let fits = can_speak && (loader.is_some() || (!plan.resident.is_empty() && defined.len() <= MOST_DEFINED));
            if fits && emulates && !resident && defined.iter().all(can_wait) {
                words.push(say(wording::redefined(&super::loader::definitions(api, &defined)), defined_anew(&defined)));
            } else {
                let replaces =
                    !resident || api.rules().server_history.eq(&crate::wire::dialect::ServerHistory::Threads);
                acts.push(
                    act(ToolChange::Define(&jsons), defined_anew(&defined))
                        .filter(|_| fits && replaces)
                        .ok_or(NeedsNewPlan)?,
                );
            }
        }
        if !can_speak {
            return Ok(Vec::new());
        }
        let mark = |names: &[&str], presence| {
            names.iter().map(|name| Change::Presence((*name).into(), presence)).collect::<Vec<_>>()
        };
        if let Some(loader) = loader.filter(|_| !listed.is_empty()) {
            let text = match loader.search.as_ref().filter(|_| listed.len() > MOST_NAMED) {
                Some(search) => wording::added_many(search, listed.len()),
                None => wording::added(&loader.load, &names::describe(api, listed.iter().copied())),
            };
            words.push(say(
                text,
                listed.iter().map(|tool| Change::Presence(tool.name.clone(), Presence::Available)).collect(),
            ));
        }
        if !self.requoted.is_empty() {
            let changes =
                self.requoted.iter().map(|tool| Change::Quoted { name: tool.name.clone(), identity: tool.identity });
            words.push(say(wording::redefined(&super::loader::definitions(api, &self.requoted)), changes.collect()));
        }
        let was_removed = |name: &&str| view.get(name).is_some_and(|known| known.presence == Presence::Removed);
        let (removed, withdrawn): (Vec<&str>, Vec<&str>) =
            self.returned.iter().map(|name| &***name).partition(was_removed);
        acts.extend(
            act(ToolChange::Return(&removed), mark(&removed, Presence::Available)).filter(|_| !removed.is_empty()),
        );
        words.extend((!withdrawn.is_empty()).then(|| {
            say(wording::returned(&names::list(withdrawn.iter().copied())), mark(&withdrawn, Presence::Available))
        }));
        // A tool that was given by value is in no list that a later return could point to.
        let removes = change_tools(api, ToolChange::Remove(&[]), features).is_some();
        let is_listed = |name: &str| view.declares(plan, name) && view.get(name).is_none_or(|known| !known.inline);
        let (removed, withdrawn): (Vec<&str>, Vec<&str>) =
            self.gone.iter().map(|name| &***name).partition(|name| removes && is_listed(name));
        acts.extend(
            act(ToolChange::Remove(&removed), mark(&removed, Presence::Removed)).filter(|_| !removed.is_empty()),
        );
        if !withdrawn.is_empty() {
            let offered = catalog.tools.iter().map(|tool| &*tool.name);
            let text = if catalog.tools.len() < withdrawn.len() {
                wording::only(&names::list(offered))
            } else {
                wording::withdrawn(&names::list(withdrawn.iter().copied()))
            };
            words.push(say(text, mark(&withdrawn, Presence::Withdrawn)));
        }
        // A system message may be followed only by the model's turn.
        words.extend(acts);
        Ok(words)
    }
}

/// Under a new plan, replaces the old definitions that the server's copy of the history still gives.
pub fn overrule(context: &Context, view: &View, can_speak: bool) -> Vec<Notice> {
    let is_stale = |tool: &&Tool| can_speak && view.shown(&tool.name).is_some_and(|shown| shown != tool.identity);
    let stale: Vec<&Tool> = context.catalog.tools.iter().filter(is_stale).collect();
    let jsons: Vec<_> = stale.iter().map(|tool| &tool.json).collect();
    let message = change_tools(context.request.api, ToolChange::Define(&jsons), context.model.features);
    Vec::from_iter(message.filter(|_| !stale.is_empty()).map(|(message, needs)| Notice {
        message,
        needs,
        changes: defined_anew(&stale),
    }))
}

fn change_tools(api: crate::wire::Api, change: ToolChange, features: Features) -> Option<(bytes::Bytes, Features)> {
    let native = api.dialect().native_loading()?;
    let needs = native.features_for(change.kind()).filter(|needs| features.has(*needs))?;
    Some((native.change_tools(change), needs))
}

fn defined_anew(tools: &[&Tool]) -> Vec<Change> {
    tools.iter().map(|tool| Change::Defined { name: tool.name.clone(), identity: tool.identity }).collect()
}

/// Whether anything may follow the last message. After a pending server tool, a paused turn or a system message,
/// the provider would answer 400.
pub fn ends_in_ordinary_turn(messages: &[Message], pending_on_server: bool) -> bool {
    // Code that the server runs may wait through several rounds of the client's results.
    let goes_on = |message: &&Message| {
        message.role() != Role::User || message.parts().first().is_some_and(|part| part.kind == BlockKind::Result)
    };
    let last_turn = messages.iter().rev().skip_while(|message| message.role() != Role::Assistant).take_while(goes_on);
    let parts = || last_turn.clone().flat_map(Message::parts);
    let answered: foldhash::HashSet<_> =
        parts().filter(|part| part.kind == BlockKind::ServerResult).map(mark).collect();
    // Our own answer to a load may end in a message of definitions, which others can follow.
    let is_turn = |message: &&Message| message.source.is_some() || message.outline.declares.is_empty();
    !pending_on_server
        && messages.iter().rfind(is_turn).is_some_and(|last| matches!(last.role(), Role::User | Role::Tool))
        && parts().filter(|part| part.kind == BlockKind::ServerCall).all(|call| answered.contains(&mark(call)))
}

const MOST_DEFINED: usize = 16;
const MOST_NAMED: usize = 1000;
