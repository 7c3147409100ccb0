//! Decides how much of the entries that a request has found may go into its prompt.
//!
//! The ids that lead to an entry travel in shared chats and few-shot examples, and many users share one key. So an id
//! alone gives no right to what we hid. A request must also show the content that led to the reply. If it cannot, or
//! comes with another credential, it gets only what it could have known from its own tools.

use std::sync::Arc;

use foldhash::HashSet;

use super::History;
use crate::base::digest::Digest;
use crate::base::json::{Json, Maybe, quote};
use crate::catalog::{Catalog, names};
use crate::conversation::journal::knowledge::{Availability, ToolUpdate};
use crate::conversation::journal::{HiddenResult, JournalEntry, Notice, Slot, Turn};
use crate::conversation::prompt::plan::{LOAD, Plan};
use crate::conversation::prompt::wording;
use crate::wire::call::Call;
use crate::wire::outline::{BlockKind, ContentBlock, Message, Role};
use crate::wire::tools::{Tool, ToolClass};

/// What a request has shown of its right to an entry.
#[derive(Clone, Copy, Default)]
pub struct Claim {
    pub has_same_tenant: bool,
    /// Whether the content before the reply is the same as when the reply was made.
    pub has_same_content: bool,
}

impl Claim {
    pub fn is_proven(self) -> bool {
        self.has_same_tenant && self.has_same_content
    }
}

/// Whether the history's plan is another tenant's, and shows tools that this request does not hold. The history must
/// then be looked up again, among the tenant's own entries alone.
pub fn needs_other_tenants_plan(history: &History, catalog: &Catalog, plan: Option<&Plan>) -> bool {
    !history.latest_claim.has_same_tenant && plan.is_some_and(|plan| !holds_definitions_of(catalog, plan))
}

/// Takes out of the history's entries whatever the request has no right to. `catalog` holds the tools that it offers.
pub fn restrict(history: &mut History, catalog: &Catalog, plan: Option<&Plan>) {
    history.needs_new_plan =
        !history.latest_claim.is_proven() && plan.is_some_and(|plan| !holds_definitions_of(catalog, plan));
    let loader = plan.and_then(|plan| plan.loader.as_ref());
    let proven_latest = history.latest.as_ref().filter(|_| history.latest_claim.is_proven());
    let mut censor = Censor {
        catalog,
        plan: plan.filter(|_| !history.needs_new_plan),
        load: loader.map_or(LOAD, |loader| &loader.load),
        search: loader.and_then(|loader| loader.search.as_deref()),
        has_dropped_notice: false,
        cleared: proven_latest.iter().flat_map(|latest| &latest.state.cleared).copied().collect(),
    };
    for found in history.replies.iter_mut().flat_map(|reply| &mut reply.entries) {
        let holds_anything = found.entry.has_additions() || !found.entry.survives_compaction.0.is_empty();
        if !found.claim.is_proven() && holds_anything {
            found.entry = Arc::new(censor.restricted(&found.entry, found.claim));
            history.cleared.extend(shown_in(&found.entry));
        }
    }
    history.cleared.sort_unstable_by_key(|item| item.0);
    history.cleared.dedup();
    if !history.latest_claim.is_proven()
        && let Some(resumed) = &mut history.resumed
    {
        *resumed = Arc::new(censor.restricted(resumed, history.latest_claim));
    }
}

/// Whether the catalog has each definition that the plan was made from. It may have others too.
fn holds_definitions_of(catalog: &Catalog, plan: &Plan) -> bool {
    if catalog.id == plan.catalog {
        return true;
    }
    if plan.loader.is_none() {
        return plan.resident.iter().all(|tool| holds(catalog, &tool.name, tool.identity));
    }
    // A plan keeps only the names of its deferred tools, but a catalog's id is the sum of its definitions' identities.
    let is_planned = |tool: &&Tool| plan.has(&tool.name) || tool.class == ToolClass::Deferred;
    catalog.tools.iter().filter(is_planned).fold(Digest::default(), |id, tool| id.plus(tool.identity)) == plan.catalog
}

fn holds(catalog: &Catalog, name: &str, identity: Digest) -> bool {
    catalog.get(name).is_some_and(|tool| tool.identity == identity)
}

/// The hashes of the notices and the definitions that are left in a restricted entry.
fn shown_in(entry: &JournalEntry) -> impl Iterator<Item = Digest> {
    let disclosures = entry.turns.iter().flat_map(Turn::results).filter_map(|result| result.disclosure.as_ref());
    let updates = disclosures.flat_map(|disclosure| &disclosure.updates);
    entry.notices.iter().map(notice_hash).chain(updates.map(update_hash))
}

fn notice_hash(notice: &Notice) -> Digest {
    Digest::default().named(&notice.message)
}

fn update_hash(update: &ToolUpdate) -> Digest {
    match update {
        ToolUpdate::Availability { name, .. } => Digest::default().named(name.as_bytes()),
        ToolUpdate::Loaded { identity, .. }
        | ToolUpdate::Defined { identity, .. }
        | ToolUpdate::Quoted { identity, .. } => *identity,
    }
}

/// Makes copies of entries that show nothing but what one request holds itself.
///
/// An ordinary load keeps its bytes, so a client that trims its history or renews its key keeps its prompt.
struct Censor<'a> {
    catalog: &'a Catalog,
    /// The plan that goes upstream with this request, if it is the conversation's old one.
    plan: Option<&'a Plan>,
    /// The names of our tools.
    load: &'a str,
    search: Option<&'a str>,
    /// A notice may speak of tools that an earlier one brought, so none is kept after one that was dropped.
    has_dropped_notice: bool,
    /// What an earlier request of this conversation was let see. The prompt must not change when the client later
    /// withdraws or redefines a tool that it has shown to hold.
    cleared: HashSet<Digest>,
}

impl Censor<'_> {
    fn restricted(&mut self, entry: &JournalEntry, claim: Claim) -> JournalEntry {
        let mut entry = entry.clone();
        self.has_dropped_notice |= !entry.notices.iter().all(|notice| self.may_show_notice(notice));
        if self.has_dropped_notice {
            entry.notices.clear();
        }
        entry.survives_compaction.0.retain(|name, known| {
            let is_held = known.shown.is_none_or(|identity| holds(self.catalog, name, identity));
            self.knows(name) && is_held && known.referenced.is_none()
        });
        // The model may have quoted anything that it had read, including the notices that this request does not get.
        let may_show_words = claim.has_same_content && !self.has_dropped_notice;
        if !claim.has_same_content {
            entry.system_update = None;
        }
        let replayed = entry.replay.iter_mut().flat_map(|replay| &mut Arc::make_mut(replay).turns);
        for turn in entry.turns.iter_mut().chain(replayed) {
            if !may_show_words || !turn.results().all(|result| self.may_show_result(result)) {
                self.keep_only_loads(turn);
            }
        }
        entry
    }

    /// Whether the request shows a tool of this name to the model anyway.
    fn knows(&self, name: &str) -> bool {
        self.catalog.get(name).is_some() || self.plan.is_some_and(|plan| plan.has(name))
    }

    fn may_show(&self, update: &ToolUpdate) -> bool {
        if self.cleared.contains(&update_hash(update)) {
            return true;
        }
        match update {
            ToolUpdate::Availability { name, .. } => self.knows(name),
            ToolUpdate::Loaded { name, identity, .. }
            | ToolUpdate::Defined { name, identity }
            | ToolUpdate::Quoted { name, identity } => holds(self.catalog, name, *identity),
        }
    }

    fn may_show_result(&self, result: &HiddenResult) -> bool {
        let mut updates = result.disclosure.iter().flat_map(|disclosure| &disclosure.updates);
        updates.all(|update| self.may_show(update))
    }

    fn may_show_notice(&self, notice: &Notice) -> bool {
        if self.cleared.contains(&notice_hash(notice)) {
            return true;
        }
        if !notice.updates.iter().all(|update| self.may_show(update)) {
            return false;
        }
        // A notice of new tools quotes parts of their descriptions, which must be those of this request's tools.
        let mut added = Vec::new();
        for update in &notice.updates {
            if let ToolUpdate::Availability { name, availability: Availability::Available } = update
                && !self.plan.is_some_and(|plan| plan.has(name))
            {
                added.extend(self.catalog.position(name));
            }
        }
        if added.is_empty() {
            return true;
        }
        let text = quote(&wording::added(self.load, &names::describe_in(self.catalog, added)));
        memchr::memmem::find(&notice.message, text.as_bytes()).is_some()
    }

    fn keep_only_loads(&self, turn: &mut Turn) {
        for slot in &mut turn.slots {
            match slot {
                Slot::Hidden { block, result: Some(result) } => self.keep_only_load(block, result),
                Slot::Hidden { result: None, .. } => *slot = Slot::unfilled(),
                Slot::Visible { .. } => {}
            }
        }
        // The system messages here are the client's own reminders, which we repeated.
        turn.follow_up.retain(|raw| Message::new(self.catalog.api, raw.clone()).role() != Role::System);
    }

    /// Turns a hidden call into a load of no more than what it loaded. The call keeps its place and its ids, because the
    /// provider wants reasoning to be followed by the item that first followed it.
    fn keep_only_load(&self, block: &mut ContentBlock, result: &mut HiddenResult) {
        let api = self.catalog.api;
        let call = Call::read(api, block.value());
        let is_ours = call.name == self.load || Some(&*call.name) == self.search;
        let mut loaded: Vec<&str> = Vec::new();
        if is_ours && block.kind == BlockKind::Call && self.may_show_result(result) {
            let updates = result.disclosure.iter().flat_map(|disclosure| &disclosure.updates);
            loaded.extend(updates.map(|update| &**update.name()));
        }
        if !loaded.is_empty() && call.name == self.load && self.has_only_known_names(&call.arguments, &loaded) {
            return;
        }
        let arguments = serde_json::json!({"names": loaded}).to_string();
        if loaded.is_empty() {
            *result = HiddenResult { plain: api.dialect().result(&call.id, wording::NOT_KEPT, true), disclosure: None };
        }
        *block = Call { name: self.load.into(), arguments: arguments.into_bytes().into(), ..call }.write(api, block);
    }

    /// Whether a load's arguments are a list of tools that it has `loaded` or that the request knows, and nothing else.
    fn has_only_known_names(&self, arguments: &[u8], loaded: &[&str]) -> bool {
        let Ok(arguments) = Json::parse(arguments) else { return false };
        let names = arguments.get("names");
        let is_known = |name: Json| name.text().is_some_and(|name| loaded.contains(&&*name) || self.knows(&name));
        arguments.members().count() == 1 && names.is_some_and(Json::is_array) && names.elements().all(is_known)
    }
}
