//! Adds our own messages to a history, and keeps track of what they tell the model.

use bytes::Bytes;

use crate::base::digest::Digest;
use crate::conversation::journal::knowledge::ToolKnowledge;
use crate::conversation::journal::{HiddenResult, Notice, NoticeForm, Turn};
use crate::model::Features;
use crate::wire::Api;
use crate::wire::dialect::AnsweredTurn;
use crate::wire::outline::{ContentBlock, Message, Role};

/// Writes messages to the end of a history, and holds what follows from those written so far.
#[derive(Clone)]
pub struct HistoryWriter {
    api: Api,
    pub knowledge: ToolKnowledge,
    /// What our messages need the upstream to support.
    pub features: Features,
    /// The messages and results that we have added.
    pub our_messages: Vec<Bytes>,
    /// The size of the notices and definitions among them, which a new plan would leave out.
    pub bytes_of_plan: usize,
    /// The hash of the last update to a pinned system prompt.
    pub system_update: Option<Digest>,
}

/// Which form of our results is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResultForm {
    /// The form that shows the tools' definitions.
    Full,
    /// The form that shows none, for a result that was given under an earlier plan.
    Plain,
}

impl HistoryWriter {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            knowledge: ToolKnowledge::default(),
            features: Features::NONE,
            our_messages: Vec::new(),
            bytes_of_plan: 0,
            system_update: None,
        }
    }

    pub fn write_notice(&mut self, messages: &mut Vec<Message>, notice: &Notice, form: NoticeForm) {
        let position = notice_position(messages);
        if (form == NoticeForm::InLastResult || self.api.rules().roles_alternate)
            && let Some(last) = messages[..position].last_mut()
            && let Some(raw) = self.api.dialect().add_to_message(last, &notice.message)
        {
            *last = Message::new(self.api, raw);
        } else {
            messages.insert(position, Message::new(self.api, notice.message.clone()));
        }
        self.bytes_of_plan += notice.message.len();
        self.our_messages.push(notice.message.clone());
        self.knowledge.apply(&notice.updates);
        self.features = self.features.with(notice.needs);
    }

    pub fn write_system_update(&mut self, messages: &mut Vec<Message>, update: &Bytes) {
        messages.push(Message::new(self.api, update.clone()));
        self.our_messages.push(update.clone());
        self.system_update = Some(Digest::of(update));
    }

    /// Writes one turn of the model.
    pub fn write_turn(&self, messages: &mut Vec<Message>, blocks: &[ContentBlock]) {
        for raw in self.api.dialect().assistant(blocks) {
            // The client may have written the start of this turn for the model.
            if self.api.rules().roles_alternate
                && let Some(last) = messages.last_mut().filter(|last| last.role() == Role::Assistant)
                && let Some(joined) = self.api.dialect().add_to_message(last, &raw)
            {
                *last = Message::new(self.api, joined);
            } else {
                messages.push(Message::new(self.api, raw));
            }
        }
    }

    /// Writes the messages that follow our results for a hidden turn.
    pub fn write_follow_up(&self, messages: &mut Vec<Message>, turn: &Turn) {
        messages.extend(turn.follow_up.iter().map(|raw| Message::new(self.api, raw.clone())));
    }

    /// Writes our results for a turn. The client's results for the same turn, at the start of `following`, must stand
    /// beside ours, so they are written too. Returns how many messages of `following` that took.
    pub fn write_results<'a>(
        &mut self,
        messages: &mut Vec<Message>,
        results: impl Iterator<Item = &'a HiddenResult>,
        form: ResultForm,
        following: &[Message],
    ) -> usize {
        self.write_results_for(messages, results, &[], form, following)
    }

    /// The same, where `our_calls` gives the positions of the calls that we answer among all of the turn's calls.
    pub fn write_results_for<'a>(
        &mut self,
        messages: &mut Vec<Message>,
        results: impl Iterator<Item = &'a HiddenResult>,
        our_calls: &[usize],
        form: ResultForm,
        following: &[Message],
    ) -> usize {
        let mut blocks = Vec::new();
        let mut messages_after = Vec::new();
        let mut expansion = 0;
        for result in results {
            match &result.disclosure {
                Some(disclosure) if form == ResultForm::Full => {
                    blocks.push(disclosure.result.as_ref().unwrap_or(&result.plain).clone());
                    messages_after.extend(disclosure.message.clone());
                    expansion += disclosure.expansion;
                    let texts = disclosure.result.iter().chain(&disclosure.message);
                    self.bytes_of_plan += texts.map(Bytes::len).sum::<usize>() + disclosure.expansion as usize;
                    self.knowledge.apply(&disclosure.updates);
                }
                _ => blocks.push(result.plain.clone()),
            }
        }
        if blocks.is_empty() {
            return 0;
        }
        self.our_messages.extend(blocks.iter().chain(&messages_after).cloned());

        // Some APIs want all results in one message. The dialect then takes the client's message and adds ours to it.
        let mut next = following.first().cloned();
        let turn = AnsweredTurn { message: messages.last(), our_calls };
        for raw in self.api.dialect().results(blocks, &mut next, turn) {
            messages.push(Message { expansion: std::mem::take(&mut expansion), ..Message::new(self.api, raw) });
        }
        let merged = usize::from(next.is_none() && !following.is_empty());

        // In the others each result is a message, and nothing may come between them.
        let separate = following.iter().take_while(|message| message.role() == Role::Tool).count();
        messages.extend_from_slice(&following[..separate]);
        for raw in messages_after {
            messages.push(Message::new(self.api, raw));
        }
        merged + separate
    }
}

/// Where a notice goes: at the end, but before any system messages with which the client has ended. On some APIs only
/// the model's turn may follow those.
pub fn notice_position(messages: &[Message]) -> usize {
    let is_clients_reminder = |message: &Message| message.role() == Role::System && message.source.is_some();
    messages.iter().rposition(|message| !is_clients_reminder(message)).map_or(0, |last| last + 1)
}
