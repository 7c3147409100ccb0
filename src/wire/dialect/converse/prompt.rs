//! Writes the tools, messages and settings that we add to a prompt.

use bytes::Bytes;

use super::Converse;
use crate::base::json::{Json, quote};
use crate::base::splice::{apply, concat};
use crate::wire::dialect::turns::{self, bare_text};
use crate::wire::dialect::{Adjustment, AnsweredTurn, Api, PromptWriter};
use crate::wire::outline::{BlockKind, ContentBlock, Message, Role};
use crate::wire::prompt::{Fields, ListPosition, Prompt};
use crate::wire::request::Request;

impl PromptWriter for Converse {
    fn define(&self, name: &str, description: &str, schema: &str) -> Bytes {
        let (name, description) = (quote(name), quote(description));
        format!(r#"{{"toolSpec":{{"name":{name},"description":{description},"inputSchema":{{"json":{schema}}}}}}}"#)
            .into()
    }

    fn preface(&self, prompt: &mut Prompt, escaped: &[u8], position: ListPosition) -> Option<Bytes> {
        let blocks = prompt.system.as_ref().map_or(Bytes::from("[]"), |system| system.raw.clone());
        let patch = position.insert(Json::known(&blocks), &bare_text(&concat([b"\"", escaped, b"\""])));
        prompt.system = Some(Message::system(Api::Converse, apply(&blocks, patch.into_iter().collect()).into_bytes()));
        None
    }

    fn notice(&self, text: &str) -> Bytes {
        turns::message("user", "content", [bare_text(quote(text).as_bytes())])
    }

    /// A system message in this API holds no text.
    fn instruction(&self, text: &str) -> Bytes {
        self.notice(text)
    }

    fn call(&self, id: &str, name: &str, arguments: &str) -> ContentBlock {
        let name = quote(name);
        let json = format!(r#"{{"toolUse":{{"toolUseId":"tooluse_{id}","name":{name},"input":{arguments}}}}}"#);
        ContentBlock { kind: BlockKind::Call, json: json.into() }
    }

    /// Some models refuse a `status`, and our errors say in words that they are errors.
    fn result(&self, call_id: &str, text: &str, _is_error: bool) -> Bytes {
        format!(r#"{{"toolResult":{{"toolUseId":{},"content":[{{"text":{}}}]}}}}"#, quote(call_id), quote(text)).into()
    }

    fn assistant(&self, blocks: &[ContentBlock]) -> Vec<Bytes> {
        turns::claudes_turn(self, blocks)
    }

    fn results(&self, results: Vec<Bytes>, next: &mut Option<Message>, _turn: AnsweredTurn) -> Vec<Bytes> {
        match next.take_if(|next| next.role() == Role::User && !next.parts().is_empty()) {
            Some(theirs) => vec![turns::with_results_first(&theirs, &results)],
            None => vec![turns::message("user", "content", results)],
        }
    }

    /// Some models want results alone in their message, so a notice goes inside a result that ends it.
    fn add_to_message(&self, message: &Message, ours: &Bytes) -> Option<Bytes> {
        let blocks: Vec<&[u8]> = Json::known(ours).get("content")?.elements().map(Json::bytes).collect();
        let last = message.span(&message.parts().last()?.span);
        let in_result = last.at(&["toolResult", "content"]).filter(|_| message.role() == Role::User);
        let patch = ListPosition::Last.insert(in_result.or(message.json().get("content"))?, &blocks.join(&b','))?;
        Some(apply(&message.raw, vec![patch]).into_bytes())
    }

    fn adjust(&self, _request: &Request, _fields: &mut Fields, _adjustment: Adjustment) {}
}
