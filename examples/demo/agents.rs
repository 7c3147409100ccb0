//! Sample agents, each with a habit that is common in the field.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{Address, Api, Client, Habits, Http, catalog, task};

pub struct Agent {
    pub name: &'static str,
    pub about: &'static str,
    api: Api,
    tools: usize,
    /// Tools that connect after the first user message.
    late_tools: usize,
    marks: bool,
    shuffles_tools: bool,
    stamps_time: bool,
}

const PLAIN: Agent = Agent {
    name: "",
    about: "",
    api: Api::Messages,
    tools: 6,
    late_tools: 0,
    marks: true,
    shuffles_tools: false,
    stamps_time: false,
};

pub const AGENTS: [Agent; 6] = [
    Agent { name: "operations", about: "120 tools, uses a few", tools: 120, ..PLAIN },
    Agent {
        name: "support",
        about: "60 tools in a changing order",
        api: Api::Chat,
        tools: 60,
        shuffles_tools: true,
        ..PLAIN
    },
    Agent {
        name: "research",
        about: "80 tools, 20 more connect late",
        api: Api::Responses,
        tools: 80,
        late_tools: 20,
        ..PLAIN
    },
    Agent { name: "helpdesk", about: "sets no breakpoints", marks: false, ..PLAIN },
    Agent { name: "scheduler", about: "a timestamp in its system prompt", stamps_time: true, ..PLAIN },
    Agent { name: "booking", about: "6 tools, already well tuned", ..PLAIN },
];

impl Agent {
    /// Holds one conversation, which is the same for the same number wherever it is sent.
    pub async fn converse(&self, address: Address, http: &Http, number: u64) {
        let mut random = StdRng::seed_from_u64(number);
        let habits = Habits { marks: self.marks, shuffles_tools: self.shuffles_tools, ..Habits::default() };
        let mut client =
            Client::new(self.api, address).streamed(true).with_tools(catalog::tools(self.tools)).with_habits(habits);
        (client.http, client.key) = (http.clone(), format!("sk-demo-{}", self.name));
        client.system = format!("You are the {} assistant. {}", self.name, RULE.repeat(30));
        if self.stamps_time {
            client.system += &format!("The conversation began at 09:{:02}:{:02}.", number / 60 % 60, number % 60);
        }
        for turn in 0..random.random_range(2..=3) {
            // Most work falls on a handful of tools, as it does in recorded agent runs.
            let among = if random.random_bool(0.9) { 5 } else { client.tools.len() };
            let tool = client.tools[random.random_range(0..among)].name.clone();
            let outcome =
                client.run(&format!("Request {number}.{turn}: please look into this.\n{}", task::call(&tool))).await;
            assert_eq!(outcome.called(), [tool], "the {} agent did not finish its task", self.name);
            client.tools = catalog::tools(self.tools + self.late_tools);
        }
    }
}

const RULE: &str = "Check each record before you change it, say what you did, and ask when a request is unclear. ";
