//! Puts a streamed text together again, where the client sends it back in the fragments in which it came.

use super::matching::{ClientBlock, with_text};
use crate::base::digest::Digest;
use crate::conversation::journal::{JournalEntry, Slot};
use crate::wire::Api;
use crate::wire::outline::Message;

/// The identifier of a reply that is only text, in whatever fragments its messages hold that.
pub fn joined_text_identifier(messages: &[Message]) -> Digest {
    let texts: String = messages.iter().flat_map(Message::texts).filter_map(|text| text.text()).collect();
    Digest::of(texts.trim())
}

/// The blocks, with each run of fragments joined. A run ends early where it has become one of the entry's texts.
pub fn join<'a>(api: Api, entry: &JournalEntry, blocks: &[ClientBlock<'a>]) -> Vec<ClientBlock<'a>> {
    let dialect = api.dialect();
    let is_whole = |run: &Run| {
        let text = run.text.trim();
        let has_its_length =
            |slot: &&Slot| matches!(slot, Slot::Visible { text_length, .. } if *text_length as usize == text.len());
        !text.is_empty()
            && entry.slots().filter(has_its_length).any(|slot| slot.is_visible(run.first.block.kind, Digest::of(text)))
    };
    let mut joined = Vec::new();
    let mut open: Option<Run> = None;
    for client in blocks {
        let text =
            dialect.text(&client.block).and_then(|text| text.text()).filter(|_| dialect.is_fragment(&client.block));
        // White space may still belong to a text that is whole without it.
        let continues = |run: &Run| match &text {
            Some(text) => run.first.block.kind == client.block.kind && (text.trim().is_empty() || !is_whole(run)),
            None => false,
        };
        joined.extend(open.take_if(|run| !continues(run)).map(|run| run.finish(api)));
        match text {
            Some(text) => open.get_or_insert_with(|| Run::new(client)).push(&text),
            None => joined.push(client.clone()),
        }
    }
    joined.extend(open.map(|run| run.finish(api)));
    joined
}

/// Fragments of one kind that follow each other.
struct Run<'a> {
    first: ClientBlock<'a>,
    text: String,
    fragments: usize,
}

impl<'a> Run<'a> {
    fn new(first: &ClientBlock<'a>) -> Self {
        Self { first: first.clone(), text: String::new(), fragments: 0 }
    }

    fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.fragments += 1;
    }

    fn finish(self, api: Api) -> ClientBlock<'a> {
        let Some(string) = api.dialect().text(&self.first.block).filter(|_| self.fragments > 1) else {
            return self.first;
        };
        let block = with_text(&self.first.block, string, &self.text);
        ClientBlock { block, identifier: Digest::of(self.text.trim()), tool: None }
    }
}
