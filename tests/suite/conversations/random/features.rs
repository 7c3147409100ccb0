//! What a conversation's feature makes its client and its model do along the way.

use rand::{RngExt, seq::IndexedRandom};
use serde_json::json;

use super::{
    conversation::Conversation,
    setup::{Feature, PROGRAMMATIC_TOOL, strict_tools},
};
use crate::support::{
    Api, Block, Reply, Tool,
    json::{Json, remove},
    task,
};

pub const MADE_UP_INPUT: &str = "future_input";

impl Conversation<'_> {
    /// What the client does before it asks for its next task. Returns lines to add to that task.
    pub async fn before_asking(&mut self, turn: u32) -> String {
        match self.setup.feature {
            Feature::BadSchema if turn == 0 => self.offer_bad_schema().await,
            _ if self.random.random() => {}
            Feature::ProgrammaticCalls => {
                let call = Block::Programmatic(PROGRAMMATIC_TOOL.into(), task::ARGUMENTS.into());
                self.aside("Run the code.", Some(Reply::blocks([Block::Thinking, call]))).await;
            }
            Feature::CompactionAtThreshold if turn > 0 => {
                self.aside("Think it over.", Some(Reply::blocks([Block::Compaction, Block::text("I have.")]))).await;
            }
            Feature::CompactionOnDemand if turn > 0 => {
                self.client.extra["compaction"] = json!({"type": "summarize"});
                self.aside("Sum up.", None).await;
                remove(&mut self.client.extra, "compaction");
                self.last_call = None;
            }
            Feature::StrictTools if turn > 0 => {
                self.story.push("swap the strict tools".into());
                self.client.tools.retain(|tool| tool.extra["strict"] != true);
                self.client.tools.extend(strict_tools(turn as usize));
                self.give_up_prefix();
                self.leave_thread();
            }
            Feature::Clock => {
                self.story.push("the clock moves".into());
                let steady = self.client.system.lines().next().unwrap_or_default();
                self.client.system = format!("{steady}\nIt is 9:1{turn}.");
                self.has_changed_tools = true;
                if !self.keeps_pin() {
                    self.last_call = None;
                    self.client.forget_reasoning();
                }
            }
            Feature::ConfigurationUpdates => return self.update_configuration(turn),
            _ => {}
        }
        String::new()
    }

    /// What the client puts after its task.
    pub fn after_asking(&mut self, turn: u32) {
        let entry = match self.setup.feature {
            _ if self.random.random() => return,
            Feature::Reminders => {
                json!({"role": "system", "content": format!("Reminder {turn}."), "clear_at": "next_user_message"})
            }
            Feature::MadeUpInput => {
                // Only a conversation that already has a plan is sure to have one from here on.
                self.has_plan &= self.last_call.is_some();
                let (block, member) =
                    (json!({"type": MADE_UP_INPUT, "data": turn}), json!({MADE_UP_INPUT: {"data": turn}}));
                match self.client.api {
                    Api::Responses => block,
                    Api::Messages | Api::Chat => json!({"role": "user", "content": [block]}),
                    Api::Gemini => json!({"role": "user", "parts": [member]}),
                    Api::Converse => {
                        self.story.push(member.to_string());
                        return self.client.add_converse_blocks("user", vec![member]);
                    }
                }
            }
            _ => return,
        };
        self.story.push(entry.to_string());
        self.client.history.push(entry);
    }

    /// What the provider does with the next call, if that is more than the default model's reply.
    pub fn draw_reply(&mut self) -> Option<Reply> {
        if !self.random.random_bool(0.4) {
            return None;
        }
        let opening = match (self.setup.feature, self.client.api) {
            (Feature::UnstoredTurns, _) => return Some(Reply::model().unstored()),
            (Feature::Fallback(model), _) => return Some(Reply::model().repeated_by(model)),
            (Feature::BypassedDispatcher, _) => return Some(Reply::model().bypassing_dispatcher()),
            // Google's search leaves no part in a reply.
            (Feature::HostedTool, Api::Gemini) => return None,
            (Feature::HostedTool, Api::Messages) => Block::ServerTool { answered: true },
            (Feature::HostedTool, _) => {
                Block::Hosted(["shell_call", "program", "clock_call"].choose(&mut self.random)?)
            }
            (Feature::MadeUpOutput, Api::Messages) => Block::Raw(json!({"type": "future_block", "data": [1, 2]})),
            (Feature::MadeUpOutput, Api::Converse | Api::Gemini) => {
                Block::Raw(json!({"future_block": {"data": [1, 2]}}))
            }
            (Feature::MadeUpOutput, _) => Block::Hosted("future_call"),
            _ => return None,
        };
        Some(Reply::model().opening_with([opening]))
    }

    /// A turn with no task of its own.
    async fn aside(&mut self, text: &str, reply: Option<Reply>) {
        self.story.push(text.into());
        self.client.say(&format!("Conversation {}, aside. {text}", self.seed));
        self.finish_turn(reply).await;
    }

    fn update_configuration(&mut self, turn: u32) -> String {
        let mut lines = String::new();
        let is_addition: bool = self.random.random();
        // A deferred tool cannot be removed where it is not in `tools`, and a later request does not show an update that
        // the provider holds. So the client's tools go as they are from here on.
        if self.has_additions && (!is_addition || self.client.habits.server_state) {
            self.give_up_prefix();
        }
        let update = if is_addition {
            let added = Tool::new(&format!("refund_{turn}"), "Pays a customer back.");
            self.story.push(format!("update adds {}", added.name));
            self.wanted.push(added.name.clone());
            lines = task::call(&added.name);
            json!({"add": [added.to_json(Api::Responses)]})
        } else {
            let name = self.some_tool().name.clone();
            self.story.push(format!("update removes {name}"));
            json!({"remove": [{"type": "function", "name": name}]})
        };
        self.client.history.push(json!({"type": "configuration_update", "tools": update}));
        lines
    }

    /// The client gets the vendor's error, with an index into its own list of tools.
    async fn offer_bad_schema(&mut self) {
        let mut client = self.client.clone();
        let mut bad = Tool::new("wiki__attach", "Attaches a file.");
        bad.schema["anyOf"] = json!([{"required": ["query"]}, {"required": ["limit"]}]);
        client.tools.insert(self.random.random_range(0..=client.tools.len()), bad);
        client.say(&format!("Conversation {}, with a bad schema.", self.seed));
        let request = client.request();
        let tools = request.get("tools").unwrap_or(&request["toolConfig"]["tools"]);
        let index = tools.list().iter().position(|tool| tool.to_string().contains("anyOf")).expect("a tool");
        let kills = self.world.kills.get();
        let response = client.post(&self.path(), &request).await;
        let place = if self.binds_thinking() { format!("tools.{index}.") } else { format!("tools[{index}].") };
        let is_named = response.status == 400 && response.text().contains(&place);
        assert!(is_named || self.world.kills.get() > kills, "expected a 400 for {place}: {}", response.text());
    }
}
