//! One random conversation, which checks each exchange as it goes.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    World, clouds,
    setup::{Feature, MISTRAL, NEWEST_GPT, RESERVED_NAME, Setup},
};
use crate::support::{
    Answer, Api, At, Call, Client, Fault, Habits, Provider, Reply, Response, Tool, catalog, json::Json, task,
};

/// A client that acts at random, and what the design promises it so far.
pub struct Conversation<'a> {
    pub world: &'a World,
    provider: &'a Provider,
    pub seed: u64,
    pub random: StdRng,
    pub setup: Setup,
    pub client: Client,
    exchanges: u32,
    /// Requests since the last reply that was kept.
    sends: u32,
    /// The last upstream call, unless the client has since done something that would change the prefix directly too.
    pub last_call: Option<Arc<Call>>,
    /// The tools at the head of the last upstream call.
    pub resident: Vec<String>,
    /// Whether the proxy is sure to have a plan. Without one, a change of tools changes the prefix, as it does directly.
    pub has_plan: bool,
    pub has_changed_tools: bool,
    pub has_new_key: bool,
    /// Whether the upstream has accepted a loader or a notice.
    pub has_additions: bool,
    /// Whether the upstream has refused a call, after which the client's requests may go as they are.
    has_recovered: bool,
    /// Whether a recovery, a new plan or the client itself has changed what came before some reasoning.
    pub may_lose_reasoning: bool,
    /// Whether the provider did not store a turn of the present thread.
    has_lost_turn: bool,
    /// Whether the provider is to end the present stream early, with no error.
    ends_early: bool,
    /// Whether the conversation has met a refusal from which the design promises no recovery.
    is_over: bool,
    /// The tools that this turn must still call, and those that it calls without having seen them.
    pub wanted: Vec<String>,
    pub guessed: Vec<String>,
    pub story: Vec<String>,
}

/// Members whose bytes would not survive being parsed and written again. Each API has one, and none the last.
const ODD_METADATA: &str = r#""metadata":{"user_id" : "\u00e9"}"#;
const ODD_REQUEST_METADATA: &str = r#""requestMetadata":{"user_id" : "\u00e9"}"#;
const ODD_SAFETY_SETTINGS: &str = r#""safetySettings" : [ ]"#;
const ODD_FIELD: &str = r#""future":{"z":1.50, "a":"\u00e9"}"#;

impl<'a> Conversation<'a> {
    pub fn new(world: &'a World, seed: u64) -> Conversation<'a> {
        let mut random = StdRng::seed_from_u64(seed);
        let route = world.routes[random.random_range(0..world.routes.len())];
        let mut client = Client::on(route, world.proxy.borrow().address());
        client.http = world.http.clone();
        let setup = Setup::draw(seed, &mut random, &mut client);
        let provider = if setup.compatible { &world.compatible } else { &world.vendor };
        let mut story = vec![format!(
            "{route:?} {} stream {} array {} {setup:?} {:?}",
            client.model, client.stream, client.json_array, client.habits
        )];
        if let Some(refusing) = setup.draw_refusing(&mut random, &client.key) {
            story.push(format!("{refusing:?}"));
            provider.refuse(refusing);
        }
        Conversation {
            world,
            provider,
            seed,
            random,
            exchanges: 0,
            sends: 0,
            last_call: None,
            resident: Vec::new(),
            has_plan: setup.feature.has_plan(),
            has_changed_tools: false,
            has_new_key: false,
            has_additions: false,
            has_recovered: false,
            may_lose_reasoning: client.model.ends_with(NEWEST_GPT) && client.habits.strips_thinking,
            has_lost_turn: false,
            ends_early: false,
            is_over: false,
            wanted: Vec::new(),
            guessed: Vec::new(),
            story,
            setup,
            client,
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
            let lines = self.before_asking(turn).await;
            self.ask(turn, &lines);
            self.after_asking(turn);
            self.finish_turn(None).await;
            if self.is_over {
                return;
            }
            assert!(self.wanted.is_empty(), "the model never reached {:?}", self.wanted);
        }
    }

    /// Runs the tool loop to its end, with this reply to its first call.
    pub async fn finish_turn(&mut self, mut first_reply: Option<Reply>) {
        while !self.is_over && !self.step(first_reply.take()).await {
            self.change_tools(0.1);
            assert!(self.exchanges < 80, "the conversation does not end");
        }
    }

    fn ask(&mut self, turn: u32, first_lines: &str) {
        let mut text = format!("Conversation {}, turn {turn}.\n{first_lines}", self.seed);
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
            let offered = offered && self.client.offers(&name);
            let (lines, wanted) = match self.random.random_range(0..10) {
                0 | 1 if line > 0 => (task::ahead(&name), false),
                2 | 3 if line > 0 => (task::also(&name), offered),
                4 if offered => (task::guess(&name, task::ARGUMENTS), offered),
                // Two calls that are alike in all but their order, where there are no ids or the ids repeat.
                6 if offered && self.client.route.cloud().is_some() => (task::call(&name) + &task::also(&name), true),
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
        self.has_changed_tools = true;
        if !self.can_absorb(kind, &name) {
            self.give_up_prefix();
        }
        if self.client.api == Api::Messages {
            // A thread's tools are fixed, so a new one begins.
            self.leave_thread();
        }
    }

    /// The client has changed its tools in a way that may change the prefix.
    pub fn give_up_prefix(&mut self) {
        self.last_call = None;
        self.may_lose_reasoning |= self.client.model.ends_with(NEWEST_GPT);
        if self.binds_thinking() && !(self.has_plan && self.client.route.cloud().is_none()) {
            // The provider would refuse the old signatures directly too.
            self.client.forget_reasoning();
        }
        // Once the prefix is given up while the server holds the history, tools go as they are.
        self.has_plan &= !(self.client.habits.server_state && self.client.api == Api::Responses);
    }

    /// Whether the design promises that this change keeps the prefix.
    fn can_absorb(&self, kind: &str, name: &String) -> bool {
        let defines = match self.client.api {
            // No cloud is known to take a definition in mid-conversation.
            Api::Messages => self.client.model == Api::Messages.model() && self.client.route.cloud().is_none(),
            Api::Responses => !self.resident.contains(name),
            Api::Chat | Api::Converse | Api::Gemini => false,
        };
        // A tool that can never be deferred is changed in `tools` alone.
        name != RESERVED_NAME && self.holds_an_id() && self.has_plan && (kind == "withdraw" || defines)
    }

    fn edit_history(&mut self) {
        let binds_thinking = self.binds_thinking();
        let client = &mut self.client;
        let edits = ["trim", "compact", "forget reasoning", "switch model", "refresh the credential"];
        let Some(&edit) = edits.get(self.random.random_range(0..30)) else { return };
        match edit {
            "trim" => client.trim(1),
            "compact" => client.compact(),
            "forget reasoning" => client.forget_reasoning(),
            "switch model" if !self.setup.feature.survives_rough_edits() => return,
            // This model's stored calls to loaded tools have no namespace, and the simulated later models want one.
            // No proxy could mend the provider's copy.
            "switch model" if client.model == "gpt-5.6" && client.habits.server_state => return,
            "switch model" if client.model == "gpt-5.6" && client.habits.item_references => return,
            // Claude takes no ids of Kimi's form, and another vendor's model is behind another prefix here.
            "switch model" if clouds::prefix(client) == "/aws-deferring" => return,
            "switch model" => {
                let (usual, other) = (client.route.model(), client.route.other_model());
                client.model = if client.model == usual { other } else { usual };
                if binds_thinking {
                    client.forget_reasoning();
                }
            }
            _ => {
                client.key.push('+');
                self.has_new_key = true;
                // Another key gets a plan or a load only while it holds the same definitions.
                self.has_plan = false;
                if self.has_changed_tools {
                    self.give_up_prefix();
                }
            }
        }
        self.story.push(edit.into());
        // What is left may be taken for a new conversation, which gets no plan if it holds something made up.
        self.has_plan &= !matches!(self.setup.feature, Feature::MadeUpInput | Feature::MadeUpOutput);
        self.may_lose_reasoning |= self.client.model.ends_with(NEWEST_GPT) && edit != "refresh the credential";
        self.last_call = None;
    }

    /// Gets one reply into the history, and says whether it ends the turn.
    async fn step(&mut self, reply: Option<Reply>) -> bool {
        let resendable = self.client.api != Api::Messages || !self.client.habits.server_state;
        let mishap = self.random.random_range(0..25);
        self.ends_early = false;
        if mishap == 0 && resendable {
            self.story.push("a fork, or a reply thrown away".into());
            let _ = self.exchange().await;
        }
        let mut reply = reply.or_else(|| self.draw_reply());
        let is_scripted = reply.is_some();
        if is_scripted {
            self.story.push("the feature acts".into());
        }
        self.ends_early = mishap == 2 && self.client.route.cloud().is_some();
        if (mishap == 1 || self.ends_early) && self.client.stream && !self.client.habits.server_state {
            let events = self.random.random_range(1..25);
            let (fault, how) =
                if self.ends_early { (Fault::EndEarly, "ended") } else { (Fault::ErrorEvent, "interrupted") };
            self.story.push(format!("{how} after {events} events"));
            reply = Some(reply.unwrap_or_default().fault(At::Event(events), fault));
        }
        let name = format!("Conversation {},", self.seed);
        self.provider.script_for(&name, reply);
        let outcome = self.exchange().await;
        self.provider.clear_script_for(&name);
        match outcome {
            Ok((answer, last_call)) => {
                self.has_lost_turn = is_scripted && self.setup.loses_turns(&self.client);
                self.client.keep(&answer);
                self.client.give_results(&answer.calls);
                self.wanted.retain(|name| answer.calls.iter().all(|call| call.name != *name));
                // Two such replies to one request cannot be told apart, and the plan of the first wins.
                let is_unsigned = self.binds_thinking() && !answer.body.to_string().contains("\"signature\"");
                let has_no_id = is_unsigned || matches!(self.client.api, Api::Chat | Api::Gemini);
                let is_plain_text = has_no_id && answer.calls.is_empty();
                let ambiguous = std::mem::take(&mut self.sends) > 1 && (is_plain_text || !self.holds_an_id());
                self.last_call = last_call.filter(|_| !self.client.habits.strips_thinking && !ambiguous);
                let Habits { server_state, item_references, .. } = self.client.habits;
                if self.client.api == Api::Responses && (server_state || item_references) && !self.guessed.is_empty() {
                    // The server holds a call with no namespace, so the tools may go as they are from here on. On
                    // the newest GPT that would lose reasoning, so there the prefix must hold.
                    self.has_plan = false;
                    if !self.client.model.ends_with(NEWEST_GPT) {
                        self.last_call = None;
                    }
                }
                answer.calls.is_empty()
            }
            Err(partial) if self.can_keep_half() && self.random.random() => {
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

    fn can_keep_half(&self) -> bool {
        let is_valid = self.setup.feature.survives_rough_edits() && self.client.model != MISTRAL;
        is_valid && self.client.stream && !self.client.habits.server_state
    }

    /// Sends the next request. A broken reply gives the part of it that arrived.
    async fn exchange(&mut self) -> Result<(Answer, Option<Arc<Call>>), serde_json::Value> {
        if self.random.random_range(0..1_000_000) < self.world.kills_per_million {
            self.world.proxy.borrow_mut().restart();
            self.world.kills.update(|kills| kills + 1);
        }
        self.exchanges += 1;
        self.sends += 1;
        let (label, kills) = (format!("{}.{}", self.seed, self.exchanges), self.world.kills.get());
        self.client.headers.retain(|(name, _)| name != "x-exchange");
        self.client.headers.push(("x-exchange".into(), label.clone()));
        let request = self.client.request();
        let odd_member = match self.client.api {
            _ if self.setup.feature == Feature::MadeUpField => ODD_FIELD,
            Api::Converse => ODD_REQUEST_METADATA,
            Api::Gemini => ODD_SAFETY_SETTINGS,
            _ => ODD_METADATA,
        };
        let body = request.to_string().replacen('{', &format!("{{{odd_member},"), 1);
        let response = Response::read(self.client.open(&self.path(), body.clone()).await).await;
        let calls = self.provider.take_calls_with("x-exchange", &label);
        let killed = self.world.kills.get() > kills;
        let statuses: Vec<_> = calls.iter().map(|call| call.status).collect();
        self.story.push(format!("calls {statuses:?}{}", if killed { ", killed" } else { "" }));
        if self.world.is_verbose {
            println!("\nThe client sent {body}");
            for call in &calls {
                println!("The proxy sent {}\nThe provider said {:?} {}", call.text(), call.refusal, call.reply);
            }
        }
        self.check_upstream(&calls, odd_member);
        match self.client.read(&request, response) {
            Ok(answer) => {
                let last_call = calls.last().expect("an upstream call").clone();
                self.check_answer(&answer, &last_call, calls.len());
                // A conversation that is left alone changes its prefix as it would directly.
                let is_left_alone = last_call.body == body || self.has_recovered && self.client.habits.shuffles_tools;
                self.may_lose_reasoning |= is_left_alone && self.client.habits.shuffles_tools;
                Ok((answer, Some(last_call).filter(|_| !is_left_alone)))
            }
            Err(failure) => {
                self.is_over = self.is_beyond_recovery(&calls) || self.is_clients_fault(&calls, &body);
                let is_lost_turn =
                    (self.has_lost_turn && failure.response.status == 404) || self.has_lost_hidden_turn(&calls);
                let has_ended_early = self.ends_early && self.client.stream && failure.response.status == 200;
                let is_scripted = has_ended_early || failure.response.text().contains("Overloaded");
                assert!(killed || is_scripted || is_lost_turn || self.is_over, "the client got an error: {failure}");
                Err(failure.partial)
            }
        }
    }

    pub fn note_recovery(&mut self) {
        self.last_call = None;
        self.has_plan = false;
        self.has_recovered = true;
        self.may_lose_reasoning = true;
    }

    /// The history that the client then sends may be spelled otherwise than the one that the server held.
    pub fn leave_thread(&mut self) {
        let Habits { server_state, respells_arguments, .. } = self.client.habits;
        self.last_call.take_if(|_| server_state && respells_arguments);
        self.client.held = None;
    }

    /// Whether the proxy is sure to find the system prompt that it pinned.
    pub fn keeps_pin(&self) -> bool {
        // Converse and Gemini have no role in which to give the lines that have changed.
        let has_role = !matches!(self.client.api, Api::Converse | Api::Gemini);
        has_role && self.holds_an_id() && self.last_call.is_some() && !self.has_recovered && !self.has_new_key
    }

    /// With no id that a vendor issued, a reply is known only by its request and tools, and the first such reply wins.
    fn holds_an_id(&self) -> bool {
        let history = serde_json::json!(self.client.history);
        if self.client.api == Api::Gemini {
            // Only a call's signature is sure to come back. Each simulated one begins so, and the placeholder does not.
            let is_real = |signature: &str| signature.starts_with("+/+/") || signature.starts_with("-_-_");
            let mut parts = history.list().iter().flat_map(|entry| entry["parts"].list());
            return parts.any(|part| part["functionCall"].is_object() && is_real(part["thoughtSignature"].text()));
        }
        let history = history.to_string();
        let calls = ["call_01", "toolu_01", "toolu_bdrk", "toolu_vrtx", "tooluse_"];
        calls.iter().chain(&["signature", "encrypted_content", "item_reference"]).any(|id| history.contains(id))
    }

    /// Whether the API is one of Claude's, whose newer models bind their thinking to all that comes before it.
    pub fn binds_thinking(&self) -> bool {
        matches!(self.client.api, Api::Messages | Api::Converse)
    }

    pub fn some_tool(&mut self) -> &mut Tool {
        let index = self.random.random_range(0..self.client.tools.len());
        &mut self.client.tools[index]
    }

    pub fn path(&self) -> String {
        format!("{}{}", if self.setup.compatible { "/local" } else { clouds::prefix(&self.client) }, self.client.path())
    }
}

impl Drop for Conversation<'_> {
    fn drop(&mut self) {
        self.provider.stop_refusing(self.client.key.trim_end_matches('+'));
    }
}
