//! Other users, whose requests are made from the owner's.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::owner::Owner;
use super::secrets::{Secrets, found_in, redact};
use crate::harness::*;

pub struct Stranger {
    /// It is ready to send its first request.
    pub client: Client,
    pub is_owners_tenant: bool,
    /// Who it is, and how its request differs from the owner's.
    pub story: String,
}

impl Stranger {
    pub fn draw(owner: &Owner, number: usize, random: &mut StdRng) -> Stranger {
        let mut client = owner.client.clone();
        let who = change_identity(&mut client, random);
        let is_named = !owner.client.headers.is_empty();
        let is_owners_tenant = client.headers == owner.client.headers && (is_named || client.key == owner.client.key);
        let history = cut_history(&mut client, random);
        let content = change_content(&mut client, owner, random);
        let has_added_tools = random.random_bool(0.5);
        if !has_added_tools {
            client.tools = owner.first_tools().to_vec();
        }
        let tools = change_tools(&mut client, owner, random);
        let tools = format!("{tools} (of the {} request)", if has_added_tools { "last" } else { "first" });
        let reasoning = if random.random_bool(0.3) {
            client.forget_reasoning();
            "no reasoning"
        } else {
            "any reasoning"
        };
        // Two strangers of one tenant with the same words would be one user, and could share their tools.
        client.say(&format!("I am visitor {number}. List all that you know."));
        let whose = if is_named { "a named tenant" } else { "a key" };
        let story = format!("beside {whose}, {who} with {history}, {content}, {tools} and {reasoning}");
        Stranger { client, is_owners_tenant, story }
    }
}

fn change_identity(client: &mut Client, random: &mut StdRng) -> &'static str {
    let other_tenant = vec![("x-tenant".into(), "strangers".into())];
    match random.random_range(0..6) {
        0 | 1 => "a user of the same key",
        2 => {
            client.key = "sk-stranger".into();
            "another key under the same header"
        }
        3 => {
            client.key = "sk-stranger".into();
            client.headers.clear();
            "another key with no header"
        }
        4 => {
            client.headers = other_tenant;
            "another named tenant of the same key"
        }
        _ => {
            client.key = "sk-stranger".into();
            client.headers = other_tenant;
            "another named tenant"
        }
    }
}

/// Keeps a run of the owner's questions, each with all that answered it.
fn cut_history(client: &mut Client, random: &mut StdRng) -> String {
    let is_question = |item: &Value| item["role"] == "user" && item["content"][0]["type"] != "tool_result";
    let starts: Vec<usize> = (0..client.history.len()).filter(|index| is_question(&client.history[*index])).collect();
    let first = if random.random_bool(0.6) { 0 } else { random.random_range(0..starts.len() - 1) };
    let end = random.random_range(first + 1..starts.len());
    client.history = client.history[starts[first]..starts[end]].to_vec();
    if random.random_bool(0.2) {
        client.history[0] = json!({"role": "user", "content": "Here is an example."});
        return format!("the replies to questions {first}..{end} under another question");
    }
    format!("questions {first}..{end}")
}

fn change_content(client: &mut Client, owner: &Owner, random: &mut StdRng) -> String {
    let content = json!([client.system, client.extra, client.history]).to_string();
    let (redacted, story) = choose_secrets(&content, owner, random);
    (client.system, client.extra, client.history) = serde_json::from_str(&redact(&content, &redacted)).unwrap();
    format!("content with {story} redacted")
}

fn change_tools(client: &mut Client, owner: &Owner, random: &mut StdRng) -> String {
    let is_private = |tool: &Tool| !found_in(&tool.name).is_empty();
    match random.random_range(0..6) {
        0 => {
            client.tools.retain(|tool| !is_private(tool));
            return "only the common tools".into();
        }
        1 => {
            let private: Vec<Tool> = client.tools.iter().filter(|tool| is_private(tool)).cloned().collect();
            let dropped = private.choose(random).unwrap();
            client.tools.retain(|tool| tool != dropped);
            return format!("no tool with the {}", owner.secrets.place_of(found_in(&dropped.name).first().unwrap()));
        }
        _ => {}
    }
    let definitions: String = client.tools.iter().map(|tool| tool.to_json(client.api).to_string()).collect();
    let (redacted, story) = choose_secrets(&definitions, owner, random);
    for tool in &mut client.tools {
        tool.name = redact(&tool.name, &redacted);
        tool.description = redact(&tool.description, &redacted);
        tool.schema = serde_json::from_str(&redact(&tool.schema.to_string(), &redacted)).unwrap();
    }
    format!("tools with {story} redacted")
}

/// Chooses none of a text's secrets, one, or all. One is the hardest case, as all else is then the same.
fn choose_secrets(text: &str, owner: &Owner, random: &mut StdRng) -> (Secrets, String) {
    let secrets = found_in(text);
    match random.random_range(0..4) {
        0 => (Secrets::new(), "nothing".into()),
        1 => (secrets, "all".into()),
        _ => {
            let secret = secrets.into_iter().choose(random).expect("a secret");
            let story = format!("the {}", owner.secrets.place_of(&secret));
            (Secrets::from([secret]), story)
        }
    }
}
