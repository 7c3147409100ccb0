//! Tools that change in mid-conversation.
//!
//! The tools stand at the start of the prompt, so a change to them would lose the whole cache. We keep the start as it
//! is, and tell the model about the change in a notice at the end.

use foldhash::HashSet;

use super::plan::Plan;
use super::{usable_features, wording};
use crate::base::digest::Digest;
use crate::catalog::{can_be_listed, names};
use crate::conversation::context::Context;
use crate::conversation::history::writer::notice_position;
use crate::conversation::journal::keys::identifier;
use crate::conversation::journal::knowledge::{Availability, ToolKnowledge, ToolUpdate};
use crate::conversation::journal::{ConversationState, Notice};
use crate::model::Features;
use crate::wire::Api;
use crate::wire::dialect::{Loading, ToolChange, ToolChangeKind};
use crate::wire::outline::{BlockKind, Message, Role};
use crate::wire::tools::{Tool, ToolClass};

/// How the tools that the client offers differ from those that the model knows of.
pub struct ToolChanges<'a> {
    context: &'a Context,
    plan: &'a Plan,
    knowledge: &'a ToolKnowledge,
    pub added: Vec<&'a Tool>,
    redefined: Vec<&'a Tool>,
    /// Tools that were never loaded, and have changed since their definition or their standing orders were quoted.
    requoted: Vec<&'a Tool>,
    returned: Vec<&'a str>,
    gone: Vec<&'a str>,
}

/// The change cannot be made at the end of the prompt. It goes upstream in `tools`, as it would have without us.
pub struct NeedsNewPlan;

/// Notices in the order in which they must be sent.
#[derive(Default)]
struct Notices {
    in_words: Vec<Notice>,
    /// The API's own changes are system messages, which only the model's turn may follow. So they go last.
    native: Vec<Notice>,
}

impl<'a> ToolChanges<'a> {
    pub fn find(context: &'a Context, plan: &'a Plan, knowledge: &'a ToolKnowledge) -> Self {
        let mut changes = Self {
            context,
            plan,
            knowledge,
            added: Vec::new(),
            redefined: Vec::new(),
            requoted: Vec::new(),
            returned: Vec::new(),
            gone: Vec::new(),
        };
        // Most requests offer the plan's own tools, and then only the few that the model was told about need a look.
        if context.catalog.id != plan.catalog || !changes.knowledge_is_current() {
            changes.compare_offered();
            changes.find_gone();
        }
        changes
    }

    /// The notices that tell the model about the changes.
    ///
    /// If no notice can be added to the prompt now, a change that can wait does so until the next user turn. A tool
    /// that is gone can wait, because the gate refuses a call to it either way.
    pub fn announce(&self, can_notify: bool) -> Result<Vec<Notice>, NeedsNewPlan> {
        let in_thread = self.context.is_in_thread();
        let must_go_in_tools =
            || self.plan.follows_client || self.changes_more_than_functions() || self.would_undo_clients_change();
        if !in_thread && !self.is_empty() && must_go_in_tools() {
            return Err(NeedsNewPlan);
        }
        let (listed, mut defined): (Vec<&Tool>, Vec<&Tool>) = self.added.iter().partition(|tool| self.can_defer(tool));
        defined.extend(&self.redefined);

        let mut notices = Notices::default();
        if !defined.is_empty() && !in_thread {
            if !can_notify {
                return Err(NeedsNewPlan);
            }
            self.define(&defined, &mut notices)?;
        }
        if !can_notify {
            return Ok(Vec::new());
        }
        self.list(&listed, &mut notices);
        self.requote(&mut notices);
        self.bring_back(&mut notices);
        self.take_away(&mut notices);
        notices.in_words.extend(notices.native);
        Ok(notices.in_words)
    }

    pub fn redefines_any(&self) -> bool {
        !self.redefined.is_empty()
    }

    fn knowledge_is_current(&self) -> bool {
        self.knowledge.iter().all(|(name, known)| {
            let Some(tool) = self.context.catalog.get(name) else { return false };
            known.availability == Availability::Available
                && self.definition_in_force(tool).or(known.quoted).is_none_or(|identity| identity == tool.identity)
        })
    }

    /// The identity of the definition that the model has been given, or that a load would give it. After a compaction
    /// the model has lost its loads, but `tools` still holds the definitions that those pointed to.
    fn definition_in_force(&self, tool: &Tool) -> Option<Digest> {
        let known = self.knowledge.get(&tool.name)?;
        if known.shown.is_some() {
            return known.shown;
        }
        let referenced = known.referenced.as_ref().filter(|json| **json != tool.json)?;
        Some(Tool::new(self.context.api(), referenced.clone()).identity)
    }

    fn compare_offered(&mut self) {
        for (index, tool) in self.context.catalog.tools.iter().enumerate() {
            if self.needs_requoting(index) {
                self.requoted.push(tool);
            }
            let resident = self.plan.resident(&tool.name).map(|resident| resident.identity);
            let seen = self.definition_in_force(tool).or(resident);
            match (seen, self.knowledge.availability(&tool.name)) {
                (Some(seen), _) if seen != tool.identity => self.redefined.push(tool),
                (_, Some(Availability::Withdrawn | Availability::Removed)) => self.returned.push(&tool.name),
                (None, None) if tool.class != ToolClass::Deferred && !self.plan.defers(&tool.name) => {
                    self.added.push(tool);
                }
                _ => {}
            }
        }
    }

    fn needs_requoting(&self, index: usize) -> bool {
        let catalog = &self.context.catalog;
        let tool = &catalog.tools[index];
        let known = self.knowledge.get(&tool.name);
        if known.is_some_and(|known| known.shown.is_some()) {
            return false;
        }
        if let Some(quoted) = known.and_then(|known| known.quoted) {
            return quoted != tool.identity;
        }
        let orders = catalog.standing_orders(index);
        !orders.is_empty() && self.plan.defers(&tool.name) && !self.plan.lists(&names::as_plain_text(orders))
    }

    fn find_gone(&mut self) {
        let planned = self.plan.resident.iter().map(|tool| &tool.name).chain(&self.plan.deferred);
        let never_mentioned = planned.filter(|name| self.knowledge.get(name).is_none());
        let available = self.knowledge.iter().filter(|(_, known)| known.availability == Availability::Available);
        for name in never_mentioned.chain(available.map(|(name, _)| name)) {
            if self.context.catalog.get(name).is_none() {
                self.gone.push(name);
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.added.is_empty() && self.redefined.is_empty() && self.returned.is_empty() && self.gone.is_empty()
    }

    /// Whether a change involves anything but a plain function of the client's. No notice can change a server tool.
    fn changes_more_than_functions(&self) -> bool {
        let is_plain = |tool: &&Tool| tool.class == ToolClass::Function && !self.plan.is_our_tool(&tool.name);
        let replaced = self.gone.iter().copied().chain(self.redefined.iter().map(|tool| &*tool.name));
        let mut were_resident = replaced.filter_map(|name| self.plan.resident(name));
        were_resident.any(|tool| tool.class != ToolClass::Function)
            || !self.added.iter().chain(&self.redefined).all(is_plain)
    }

    /// Whether the client's history changes a tool that we would define. Its change comes after `tools` and so wins over
    /// them, but our notice would come later still.
    fn would_undo_clients_change(&self) -> bool {
        let mut defined = self.added.iter().chain(&self.redefined);
        defined.any(|tool| {
            self.context.request.declarations().any(|change| change.tool().is_none_or(|name| *name == *tool.name))
        })
    }

    /// Whether the model could get this tool from the loader.
    fn can_defer(&self, tool: &Tool) -> bool {
        self.plan.loader.is_some() && can_be_listed(tool) && !(tool.strict && self.plan.dispatcher().is_some())
    }

    /// The features that our notices may use.
    fn features(&self) -> Features {
        // A thread must keep its betas, and a server that only imitates an API knows none of them.
        if self.context.is_in_thread() || self.plan.dispatcher().is_some() {
            return Features::NONE;
        }
        usable_features(self.context)
    }

    /// Gives the model whole definitions.
    fn define(&self, tools: &[&Tool], notices: &mut Notices) -> Result<(), NeedsNewPlan> {
        let api = self.context.api();
        // Many definitions at once are better deferred. And the first tool of all changes the prefix anyway.
        if self.plan.loader.is_none() && (self.plan.resident.is_empty() || tools.len() > MAX_DEFINED) {
            return Err(NeedsNewPlan);
        }
        let replaces_resident = tools.iter().any(|tool| self.plan.resident(&tool.name).is_some());
        if self.plan.dispatcher().is_some() && !replaces_resident && tools.iter().all(|tool| self.can_defer(tool)) {
            let text = wording::redefined(&wording::definitions_as_text(api, tools));
            notices.in_words.push(self.in_words(&text, defined(tools)));
            return Ok(());
        }
        if replaces_resident && api.rules().loading != Loading::ByReference {
            return Err(NeedsNewPlan);
        }
        notices.native.push(definition_notice(api, self.features(), tools).ok_or(NeedsNewPlan)?);
        Ok(())
    }

    /// Tells the model of new tools that it can load.
    fn list(&self, tools: &[&Tool], notices: &mut Notices) {
        let Some(loader) = &self.plan.loader else { return };
        if tools.is_empty() {
            return;
        }
        let text = match &loader.search {
            Some(search) if tools.len() > MAX_NAMED => {
                let catalog = &self.context.catalog;
                let indexes = tools.iter().filter_map(|tool| catalog.position(&tool.name));
                let with_orders = indexes.filter(|index| !catalog.standing_orders(*index).is_empty());
                wording::added_many(search, tools.len(), &loader.load, &names::describe_in(catalog, with_orders))
            }
            _ => wording::added(&loader.load, &names::describe(self.context.api(), tools.iter().copied())),
        };
        let names: Vec<&str> = tools.iter().map(|tool| &*tool.name).collect();
        notices.in_words.push(self.in_words(&text, set_availability(&names, Availability::Available)));
    }

    fn requote(&self, notices: &mut Notices) {
        if self.requoted.is_empty() {
            return;
        }
        let text = wording::redefined(&wording::definitions_as_text(self.context.api(), &self.requoted));
        let quoted = |tool: &&Tool| ToolUpdate::Quoted { name: tool.name.clone(), identity: tool.identity };
        notices.in_words.push(self.in_words(&text, self.requoted.iter().map(quoted).collect()));
    }

    /// Each tool comes back in the way in which it was taken away.
    fn bring_back(&self, notices: &mut Notices) {
        let was_removed = |name: &&str| self.knowledge.availability(name) == Some(Availability::Removed);
        let (removed, withdrawn): (Vec<&str>, Vec<&str>) = self.returned.iter().copied().partition(was_removed);
        if !removed.is_empty() {
            let updates = set_availability(&removed, Availability::Available);
            notices.native.extend(native_notice(
                self.context.api(),
                self.features(),
                ToolChange::Return(&removed),
                updates,
            ));
        }
        if !withdrawn.is_empty() {
            let text = wording::returned(&names::list(withdrawn.iter().copied()));
            notices.in_words.push(self.in_words(&text, set_availability(&withdrawn, Availability::Available)));
        }
    }

    fn take_away(&self, notices: &mut Notices) {
        let api = self.context.api();
        let can_remove = features_needed(api, self.features(), ToolChangeKind::ByName).is_some();
        // A tool that was defined in a notice is not in `tools`, so a later return by name could not point to it.
        let is_removable = |name: &&str| {
            can_remove
                && self.plan.declares(name, self.knowledge)
                && self.knowledge.get(name).is_none_or(|known| !known.is_inline)
        };
        let (removed, withdrawn): (Vec<&str>, Vec<&str>) = self.gone.iter().copied().partition(is_removable);
        if !removed.is_empty() {
            let updates = set_availability(&removed, Availability::Removed);
            notices.native.extend(native_notice(api, self.features(), ToolChange::Remove(&removed), updates));
        }
        if !withdrawn.is_empty() {
            let offered = &self.context.catalog.tools;
            let text = if offered.len() < withdrawn.len() {
                wording::only(&names::list(offered.iter().map(|tool| &*tool.name)))
            } else {
                wording::withdrawn(&names::list(withdrawn.iter().copied()))
            };
            notices.in_words.push(self.in_words(&text, set_availability(&withdrawn, Availability::Withdrawn)));
        }
    }

    fn in_words(&self, text: &str, updates: Vec<ToolUpdate>) -> Notice {
        Notice { message: self.context.api().dialect().notice(text), needs: Features::NONE, updates }
    }
}

/// Under a new plan, the provider's copy of the history still gives the definitions that were loaded before. This
/// notice replaces those that have changed since.
pub fn replace_stale_definitions(context: &Context, knowledge: &ToolKnowledge) -> Option<Notice> {
    let is_stale = |tool: &&Tool| knowledge.shown(&tool.name).is_some_and(|shown| shown != tool.identity);
    let stale: Vec<&Tool> = context.catalog.tools.iter().filter(is_stale).collect();
    if stale.is_empty() {
        return None;
    }
    definition_notice(context.api(), usable_features(context), &stale)
}

/// Gives the model the definitions of tools that it has called without loading them, as text.
///
/// The provider's copy of those calls would be refused once their tools were loaded. A new plan would avoid that, but
/// on some models it would also drop all reasoning so far. The model has shown that it can call these tools as they are.
pub fn quote_tools_called_unloaded(
    context: &Context,
    plan: &Plan,
    knowledge: &ToolKnowledge,
    state: &ConversationState,
) -> Option<Notice> {
    let called = [context.tools_called(), state.called_unloaded.clone()].concat();
    let was_called = |tool: &Tool| {
        called.contains(&tool.name) || knowledge.get(&tool.name).is_some_and(|known| known.quoted.is_some())
    };
    let tools: Vec<&Tool> = unloaded_tools(context, plan, knowledge).filter(|tool| was_called(tool)).collect();
    if tools.is_empty() {
        return None;
    }
    let message =
        context.api().dialect().notice(&wording::redefined(&wording::definitions_as_text(context.api(), &tools)));
    Some(Notice { message, needs: Features::NONE, updates: defined(&tools) })
}

/// Gives the model every deferred tool that it does not have yet, for a request in which it could not load any.
pub fn define_all_unloaded(context: &Context, plan: &Plan, knowledge: &ToolKnowledge) -> Option<Notice> {
    let tools: Vec<&Tool> = unloaded_tools(context, plan, knowledge).collect();
    if tools.is_empty() {
        return None;
    }
    definition_notice(context.api(), usable_features(context), &tools)
}

fn unloaded_tools<'a>(context: &'a Context, plan: &Plan, knowledge: &ToolKnowledge) -> impl Iterator<Item = &'a Tool> {
    let is_unloaded = |tool: &&Tool| plan.defers(&tool.name) && knowledge.shown(&tool.name).is_none();
    context.catalog.tools.iter().filter(is_unloaded)
}

/// Whether a notice may be added to these messages.
pub fn takes_notice(messages: &[Message]) -> bool {
    ends_in_ordinary_turn(&messages[..notice_position(messages)])
}

/// Whether anything may follow the last of these messages. After a server tool's call that has no result yet, after a
/// paused turn and after a system message, the provider would answer 400.
pub fn ends_in_ordinary_turn(messages: &[Message]) -> bool {
    // Our own answer to a load may end in a message of definitions, which other messages can follow.
    let is_our_definitions = |message: &&Message| message.source.is_none() && !message.outline.declares.is_empty();
    let last = messages.iter().rfind(|message| !is_our_definitions(message));
    last.is_some_and(|last| matches!(last.role(), Role::User | Role::Tool)) && !has_pending_server_call(messages)
}

pub fn has_pending_server_call(messages: &[Message]) -> bool {
    // Code that the provider runs may wait through several rounds of the client's results. So the model's last turn
    // reaches back to the last message in which the user spoke.
    let is_in_turn = |message: &&Message| {
        message.role() != Role::User || message.parts().first().is_some_and(|part| part.kind == BlockKind::Result)
    };
    let backwards = messages.iter().rev().skip_while(|message| message.role() != Role::Assistant);
    let parts = backwards.take_while(is_in_turn).flat_map(Message::parts);
    let answered: HashSet<_> =
        parts.clone().filter(|part| part.kind == BlockKind::ServerResult).map(identifier).collect();
    parts.filter(|part| part.kind == BlockKind::ServerCall).any(|call| !answered.contains(&identifier(call)))
}

/// The features that this kind of change needs. Returns `None` if the API has no such change, or `available` lacks them.
fn features_needed(api: Api, available: Features, kind: ToolChangeKind) -> Option<Features> {
    api.dialect().native_loading()?.features_for(kind).filter(|needs| available.has(*needs))
}

fn native_notice(api: Api, available: Features, change: ToolChange, updates: Vec<ToolUpdate>) -> Option<Notice> {
    let needs = features_needed(api, available, change.kind())?;
    Some(Notice { message: api.dialect().native_loading()?.change_tools(change), needs, updates })
}

fn definition_notice(api: Api, available: Features, tools: &[&Tool]) -> Option<Notice> {
    let definitions: Vec<_> = tools.iter().map(|tool| &tool.json).collect();
    native_notice(api, available, ToolChange::Define(&definitions), defined(tools))
}

fn defined(tools: &[&Tool]) -> Vec<ToolUpdate> {
    tools.iter().map(|tool| ToolUpdate::Defined { name: tool.name.clone(), identity: tool.identity }).collect()
}

fn set_availability(names: &[&str], availability: Availability) -> Vec<ToolUpdate> {
    names.iter().map(|name| ToolUpdate::Availability { name: (*name).into(), availability }).collect()
}

/// The most tools that one notice defines in a conversation with no loader.
const MAX_DEFINED: usize = 16;
/// The most new tools that one notice names, if the model can search for them.
const MAX_NAMED: usize = 1000;
