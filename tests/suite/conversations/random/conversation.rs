//! One random conversation, which checks each exchange as it goes.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::World;
use crate::support::{Answer, Api, At, Call, Client, Fault, Habits, Provider, Reply, Response, Tool, catalog, task};

pub struct Conversation<'a> {
    world: &'a World,
    provider: &'a Provider,
    seed: u64,
    random: StdRng,
    client: Client,
    exchanges: u32,
    /// Requests since the last reply that was kept.
    sends: u32,
    /// The last upstream call, unless the client has since done something that would change the prefix directly too.
    last_call: Option<Arc<Call>>,
    /// The tools at the head of the last upstream call.
    resident: Vec<String>,
    /// Whether the prefix was once given up while the server held the history, after which tools go as they are.
    follows_client: bool,
    /// The tools that this turn must still call, and those that it calls without having seen them.
    wanted: Vec<String>,
    guessed: Vec<String>,
    story: Vec<String>,
}

/// A member whose bytes would not survive being parsed and written again.
const ODD: &str = r#""future":{"z":1.50, "a":"\u00e9"}"#;

impl<'a> Conversation<'a> {
    pub fn new(world: &'a World, seed: u64) -> Conversation<'a> {
        let mut random = StdRng::seed_from_u64(seed);
        let (api, compatible) = (Api::ALL[random.random_range(0..3)], random.random_bool(0.2));
        let first_tool = random.random_range(0..4) * 7;
        let tools = (first_tool..first_tool + random.random_range(1..9)).map(catalog::tool).collect();
        let mut client = Client::new(api, world.proxy.borrow().address()).streamed(random.random()).with_tools(tools);
        // Tenants come and go, since a workload whose pinned deferral never pays is in time left alone.
        (client.http, client.key) =
            (world.http.clone(), format!("sk-tenant-{}-{}", seed / 300, random.random_range(0..3)));
        let mut sometimes = || random.random_bool(0.25);
        let stores = !compatible && api != Api::Chat && sometimes();
        let item_references = stores && api == Api::Responses && sometimes();
        client.habits = Habits {
            drops_fields: sometimes(),
            reorders_blocks: sometimes(),
            respells_arguments: sometimes(),
            strips_thinking: !stores && sometimes() && sometimes(),
            shuffles_tools: sometimes(),
            marks: sometimes(),
            server_state: stores && !item_references,
            item_references,
            skips_usage: sometimes(),
        };
        if sometimes() {
            client.model = api.other_model().into();
        }
        let story = vec![format!(
            "{api:?} {} compatible {compatible} stream {} {:?}",
            client.model, client.stream, client.habits
        )];
        let provider = if compatible { &world.compatible } else { &world.vendor };
        let (last_call, resident, follows_client, wanted, guessed) = Default::default();
        Conversation {
            world,
            provider,
            seed,
            random,
            client,
            exchanges: 0,
            sends: 0,
            last_call,
            resident,
            follows_client,
            wanted,
            guessed,
            story,
        }
    }

    pub fn story(&self) -> String {
        self.story.join(" | ")
    }

    pub async fn hold(&mut self) {
        for turn in 0..self.random.random_range(1..=4) {
            if turn > 0 {
                self.edit_history();
                self.change_tools(0.4);
            }
            self.ask(turn);
            while !self.step().await {
                self.change_tools(0.1);
                assert!(self.exchanges < 60, "the conversation does not end");
            }
            assert!(self.wanted.is_empty(), "the model never reached {:?}", self.wanted);
        }
    }

    fn ask(&mut self, turn: u32) {
        let mut text = format!("Conversation {}, turn {turn}.\n", self.seed);
        let mut named = Vec::new();
        self.guessed.clear();
        for line in 0..self.random.random_range(0..3) {
            let offered = self.random.random_bool(0.9);
            let name = if offered {
                self.some_tool().name.clone()
            } else {
                catalog::tool(self.random.random_range(0..30)).name
            };
            if named.contains(&name) {
                continue;
            }
            let (lines, wanted) = match self.random.random_range(0..10) {
                0 | 1 if line > 0 => (task::ahead(&name), false),
                2 | 3 if line > 0 => (task::also(&name), offered),
                4 if offered => (task::guess(&name, task::ARGUMENTS), offered),
                5 if offered => (task::guess(&name, r#"{"wrong":1}"#) + &task::call(&name), offered),
                _ => (task::call(&name), offered),
            };
            self.guessed.extend(lines.starts_with("GUESS").then(|| name.clone()));
            self.wanted.extend(wanted.then(|| name.clone()));
            text += &lines;
            named.push(name);
        }
        self.story.push(text.replace(task::ARGUMENTS, "").replace('\n', " "));
        self.client.say(&text);
    }

    fn change_tools(&mut self, chance: f64) {
        if !self.random.random_bool(chance) {
            return;
        }
        let (added, revision) = (catalog::tool(self.random.random_range(0..30)), self.random.random_range(1..4));
        let (kind, name) = match self.random.random_range(0..3) {
            0 if self.client.tools.iter().all(|tool| tool.name != added.name) => {
                ("add", self.client.tools.push_mut(added).name.clone())
            }
            1 if self.client.tools.len() > 1 && self.guessed.is_empty() => {
                let name = self.some_tool().name.clone();
                self.client.tools.retain(|tool| tool.name != name);
                self.wanted.retain(|wanted| *wanted != name);
                ("withdraw", name)
            }
            _ => {
                let tool = self.some_tool();
                tool.redefine(revision);
                ("redefine", tool.name.clone())
            }
        };
        self.story.push(format!("{kind} {name}"));
        if !self.can_absorb(kind, &name) {
            self.last_call = None;
            self.follows_client |= self.client.habits.server_state && self.client.api == Api::Responses;
        }
        if self.client.api == Api::Messages {
            // A thread's tools are fixed, so a new one begins.
            self.leave_thread();
        }
    }

    /// Whether the design promises that this change keeps the prefix.
    fn can_absorb(&self, kind: &str, name: &String) -> bool {
        let defines = match self.client.api {
            Api::Messages => self.client.model == Api::Messages.model(),
            Api::Responses => !self.resident.contains(name),
            Api::Chat => false,
        };
        self.holds_an_id() && !self.follows_client && (kind == "withdraw" || defines)
    }

    fn edit_history(&mut self) {
        let client = &mut self.client;
        let edits = ["trim", "compact", "forget reasoning", "switch model", "refresh the credential"];
        let Some(&edit) = edits.get(self.random.random_range(0..30)) else { return };
        match edit {
            "trim" => client.trim(1),
            "compact" => client.compact(),
            "forget reasoning" => client.forget_reasoning(),
            "switch model" => {
                let (usual, other) = (client.api.model(), client.api.other_model());
                client.model = if client.model == usual { other } else { usual }.into();
                if client.api == Api::Messages {
                    client.forget_reasoning();
                }
            }
            _ => client.key.push('+'),
        }
        self.story.push(edit.into());
        self.last_call = None;
    }

    /// Gets one reply into the history, and says whether it ends the turn.
    async fn step(&mut self) -> bool {
        let resendable = self.client.api != Api::Messages || !self.client.habits.server_state;
        let mishap = self.random.random_range(0..25);
        if mishap == 0 && resendable {
            self.story.push("a fork, or a reply thrown away".into());
            let _ = self.exchange().await;
        }
        if mishap == 1 && self.client.stream && !self.client.habits.server_state {
            let events = self.random.random_range(1..25);
            self.story.push(format!("interrupted after {events} events"));
            let script = [Reply::model().fault(At::Event(events), Fault::ErrorEvent)];
            self.provider.script_for(&format!("Conversation {},", self.seed), script);
        }
        match self.exchange().await {
            Ok((answer, last_call)) => {
                self.client.keep(&answer);
                self.client.give_results(&answer.calls);
                self.wanted.retain(|name| answer.calls.iter().all(|call| call.name != *name));
                let is_plain_text = self.client.api == Api::Chat && answer.calls.is_empty();
                let ambiguous = std::mem::take(&mut self.sends) > 1 && (is_plain_text || !self.holds_an_id());
                self.last_call = last_call.filter(|_| !self.client.habits.strips_thinking && !ambiguous);
                let Habits { server_state, item_references, .. } = self.client.habits;
                if self.client.api == Api::Responses && (server_state || item_references) && !self.guessed.is_empty() {
                    // The server holds a call with no namespace, so the tools must go as they are from here on.
                    (self.last_call, self.follows_client) = (None, true);
                }
                answer.calls.is_empty()
            }
            Err(partial) if self.client.stream && !self.client.habits.server_state && self.random.random() => {
                self.story.push("keeps half".into());
                self.client.keep_partial(&partial);
                self.client.say("Go on.");
                self.wanted.clear();
                self.last_call = None;
                false
            }
            Err(_) => {
                // The broken request may have used the thread up, and then the SDKs send everything again.
                if !resendable {
                    self.leave_thread();
                }
                false
            }
        }
    }

    /// Sends the next request. A broken reply gives the part of it that arrived.
    async fn exchange(&mut self) -> Result<(Answer, Option<Arc<Call>>), serde_json::Value> {
        if self.random.random_bool(self.world.kill_chance) {
            self.world.proxy.borrow_mut().restart();
            self.world.kills.update(|kills| kills + 1);
        }
        self.exchanges += 1;
        self.sends += 1;
        let (label, kills) = (format!("{}.{}", self.seed, self.exchanges), self.world.kills.get());
        self.client.headers = vec![("x-exchange".into(), label.clone())];
        let path = format!("{}{}", if self.is_compatible() { "/local" } else { "" }, self.client.api.path());
        let request = self.client.request();
        let body = request.to_string().replacen('{', &format!("{{{ODD},"), 1);
        let response = Response::read(self.client.open(&path, body.clone()).await).await;
        let calls = self.provider.take_calls_with("x-exchange", &label);
        let killed = self.world.kills.get() > kills;
        self.story.push(format!("{} calls{}", calls.len(), if killed { ", killed" } else { "" }));
        self.check_upstream(&calls);
        calls.iter().for_each(|call| self.resident.clone_from(&call.prompt().resident));
        match self.client.read(&request, response) {
            Ok(answer) => {
                let last_call = calls.last().expect("an upstream call").clone();
                self.check_answer(&answer, &last_call, calls.len());
                // A conversation that is left alone changes its prefix as it would directly.
                Ok((answer, Some(last_call).filter(|call| call.body != body)))
            }
            Err(failure) => {
                assert!(killed || failure.response.text().contains("Overloaded"), "{failure}");
                Err(failure.partial)
            }
        }
    }

    fn check_upstream(&self, calls: &[Arc<Call>]) {
        let said = self
            .client
            .history
            .iter()
            .filter(|entry| entry["role"] == "user")
            .filter_map(|entry| entry["content"].as_str());
        let mut earlier = self.last_call.as_ref();
        for call in calls {
            let prompt = call.prompt();
            assert_eq!(prompt.dropped_reasoning, 0);
            assert!(call.text().contains(ODD), "an unknown field lost its bytes");
            assert!(said.clone().all(|text| prompt.contains(text)), "a user's message is missing");
            assert_eq!(
                earlier.and_then(|earlier| prompt.divergence_from(earlier.prompt())),
                None,
                "the prefix changed"
            );
            earlier = Some(call);
        }
    }

    fn check_answer(&self, answer: &Answer, last_call: &Call, calls: usize) {
        for tool in self.client.tools.iter().filter(|tool| answer.calls.iter().any(|call| call.name == tool.name)) {
            assert!(
                self.guessed.contains(&tool.name) || last_call.prompt().knows(tool),
                "{} was shown stale",
                tool.name
            );
        }
        if !answer.body["usage"].is_null() {
            assert_eq!(answer.context_tokens(), last_call.bill.prompt(), "the context's size is misreported");
        }
        if calls == 1 && self.client.api == Api::Messages && answer.calls.is_empty() {
            assert_eq!(answer.response.body, last_call.reply_body, "a plain reply lost its bytes");
        }
    }

    /// The history that the client then sends may be spelled otherwise than the one that the server held.
    fn leave_thread(&mut self) {
        let Habits { server_state, respells_arguments, .. } = self.client.habits;
        self.last_call.take_if(|_| server_state && respells_arguments);
        self.client.held = None;
    }

    /// With no id that a vendor issued, a reply is known only by its request and tools, and the first such reply wins.
    fn holds_an_id(&self) -> bool {
        let history = serde_json::json!(self.client.history).to_string();
        ["call_01", "toolu_01", "signature", "encrypted_content", "item_reference"]
            .iter()
            .any(|id| history.contains(id))
    }

    fn some_tool(&mut self) -> &mut Tool {
        let index = self.random.random_range(0..self.client.tools.len());
        &mut self.client.tools[index]
    }

    fn is_compatible(&self) -> bool {
        std::ptr::eq(self.provider, &self.world.compatible)
    }
}
