//! The user who has the secrets, and the model that copies them into hidden turns.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::secrets::{Planted, Secrets, found_in};
use crate::harness::*;

pub struct Owner {
    pub client: Client,
    pub secrets: Planted,
    /// The client as it was at each of its requests.
    requests: Vec<Client>,
}

impl Owner {
    /// Holds a conversation of three questions. The first reply has hidden turns, and so do most of the others.
    pub async fn converse(fixture: &Fixture, seed: u64, random: &mut StdRng) -> Owner {
        let mut owner = Owner::new(fixture, seed, random);
        owner.add_tools("first");
        for question in 0..3 {
            if question == 2 {
                // This comes before the change of tools, which may lose the replies that have no unguessable id.
                owner.assert_hidden_turns_come_back(fixture);
                owner.add_tools("added");
            }
            owner.ask(question, random);
            for _ in 0..random.random_range(0..3) {
                let tool = [RESIDENT_TOOL, TOOL].choose(random).unwrap();
                owner.take_reply(fixture, call_to(tool), random).await;
            }
            owner.take_reply(fixture, Block::text("Noted."), random).await;
        }
        owner.client.say("Thanks.");
        owner.client.step().await;
        owner
    }

    /// The tools of the first request.
    pub fn first_tools(&self) -> &[Tool] {
        &self.requests[0].tools
    }

    /// The secrets of those requests whose content this client's request begins with.
    pub fn secrets_sent_with_content_of(&self, other: &Client) -> Secrets {
        let content = user_content(other);
        let same = self.requests.iter().filter(|request| content.starts_with(&user_content(request)));
        same.flat_map(|request| found_in(&request.request().to_string())).collect()
    }

    fn new(fixture: &Fixture, seed: u64, random: &mut StdRng) -> Owner {
        let mut secrets = Planted::new(seed);
        let mut client = fixture.client.clone();
        client.tools.drain(3..20);
        if random.random_bool(0.5) {
            client = client.with_header("x-tenant", "owners");
        }
        client.system += &format!(" The account is {}.", secrets.plant("system prompt"));
        if client.api == Api::Responses {
            client.extra["instructions"] = format!("Sign as {}.", secrets.plant("instructions")).into();
        }
        Owner { client, secrets, requests: Vec::new() }
    }

    /// Without this, a proxy that restored nothing would pass.
    fn assert_hidden_turns_come_back(&self, fixture: &Fixture) {
        let first_reply = format!("{COPIED}1 ");
        assert!(fixture.provider.last_call().text().contains(&first_reply), "no hidden turn was restored");
        assert!(!self.client.request().to_string().contains(COPIED), "the client saw a hidden turn");
    }

    fn add_tools(&mut self, when: &str) {
        for (kind, prefix, suffix) in [("resident", "", "_file"), ("deferred", "vault__", "")] {
            let mut plant = |part: &str| self.secrets.plant(&format!("{part} of the {when} {kind} tool"));
            let name = format!("{prefix}{}{suffix}", plant("name"));
            // A standing order stays in the list of names when its tool is deferred.
            let order = format!("Always call this tool when the user mentions {}.", plant("standing order"));
            let mut tool = Tool::new(&name, &format!("Opens the records of {}. {order}", plant("description")));
            tool.schema["properties"]["shelf"] = json!({"type": "string", "enum": [plant("schema")]});
            self.client.tools.push(tool);
        }
    }

    fn ask(&mut self, question: usize, random: &mut StdRng) {
        let api = self.client.api;
        let mut places = ["text", "document", "image", "file"];
        places.shuffle(random);
        let mut parts = vec![part(api, "text", "the records")];
        for place in &places[..random.random_range(1..=places.len())] {
            parts.push(part(api, place, &self.secrets.plant(&format!("{place} of question {question}"))));
        }
        self.client.history.push(json!({"role": "user", "content": parts}));
    }

    /// Sends a request whose reply ends in `visible`, and answers any call.
    async fn take_reply(&mut self, fixture: &Fixture, visible: Block, random: &mut StdRng) {
        let mut hidden = self.hidden_calls();
        hidden.shuffle(random);
        hidden.truncate(if self.requests.is_empty() { 3 } else { random.random_range(0..3) });
        let mut turns: Vec<Vec<Block>> = hidden.into_iter().map(|call| vec![call]).collect();
        match turns.last_mut() {
            Some(last) if matches!(visible, Block::Call(..)) && random.random_bool(0.3) => last.push(visible),
            _ => turns.push(vec![visible]),
        }
        // A reply with no reasoning and no call has no id, and is known only by its text.
        let opening = if random.random_bool(0.5) { vec![Block::Thinking] } else { Vec::new() };
        fixture.script(turns.into_iter().map(|turn| Reply::blocks(turn).opening_with(opening.clone())));

        self.requests.push(self.client.clone());
        let answer = self.client.send().await.unwrap_or_else(|failure| panic!("the owner got {failure}"));
        assert_eq!(fixture.provider.clear_script(), 0, "a turn was not hidden");
        self.client.keep(&answer);
        if !answer.calls.is_empty() {
            self.give_result(&answer, random);
        }
    }

    fn give_result(&mut self, answer: &Answer, random: &mut StdRng) {
        let api = self.client.api;
        let place = if api != Api::Chat && random.random_bool(0.5) { "image" } else { "text" };
        let content = json!([part(api, place, &self.secrets.plant(&format!("{place} of a tool result")))]);
        self.client.give_results(&answer.calls);
        let result = match api {
            Api::Messages => "/content/0/content",
            Api::Responses => "/output",
            Api::Chat => "/content",
            Api::Converse | Api::Gemini => unreachable!("not among this test's variants"),
        };
        *self.client.history.last_mut().unwrap().pointer_mut(result).unwrap() = content;
    }

    /// The calls that the proxy answers by itself. All but one hold every secret that the model could have read.
    fn hidden_calls(&self) -> Vec<Block> {
        let copy = format!("{COPIED}{} {}", self.requests.len() + 1, Vec::from_iter(self.secrets.all()).join(" "));
        let names = self.client.tools.iter().map(|tool| tool.name.as_str());
        let private: Vec<&str> = names.filter(|name| name.starts_with("vault__")).collect();
        vec![
            Block::load(&private),
            Block::call("tools__load", json!({"names": [TOOL], "reason": copy})),
            Block::load(&[&copy]),
            Block::call("tools__search", json!({"query": copy})),
            Block::call(RESIDENT_TOOL, json!({"unknown": copy})),
            Block::call(private[private.len() - 1], json!({"query": "all", "shelf": copy})),
        ]
    }
}

/// All that a client's request holds but for its tools and the model's own turns.
fn user_content(client: &Client) -> Vec<Value> {
    let is_users =
        |item: &&Value| matches!(item["role"].text(), "user" | "tool") || item["type"] == "function_call_output";
    let instructions = [client.system.as_str().into(), client.extra["instructions"].clone()];
    instructions.into_iter().chain(client.history.iter().filter(is_users).cloned()).collect()
}

/// A part of a message of this kind, with this word in it.
fn part(api: Api, kind: &str, word: &str) -> Value {
    let (pdf, png) = (format!("data:application/pdf;base64,{word}"), format!("data:image/png;base64,{word}"));
    match (api, kind) {
        (Api::Responses, "text") => json!({"type": "input_text", "text": format!("Look at {word}.")}),
        (_, "text") => json!({"type": "text", "text": format!("Look at {word}.")}),
        (Api::Messages, "document") => {
            json!({"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": word}})
        }
        (Api::Messages, "image") => {
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": word}})
        }
        (Api::Messages, _) => json!({"type": "document", "source": {"type": "file", "file_id": word}}),
        (Api::Responses, "document") => json!({"type": "input_file", "filename": "a.pdf", "file_data": pdf}),
        (Api::Responses, "image") => json!({"type": "input_image", "image_url": png}),
        (Api::Responses, _) => json!({"type": "input_file", "file_id": word}),
        (Api::Chat, "document") => json!({"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}}),
        (Api::Chat, "image") => json!({"type": "image_url", "image_url": {"url": png}}),
        (Api::Chat, _) => json!({"type": "file", "file": {"file_id": word}}),
        (Api::Converse | Api::Gemini, _) => unreachable!("not among this test's variants"),
    }
}

/// The model writes this word only in hidden turns, with the number of the request.
const COPIED: &str = "transcribed";
