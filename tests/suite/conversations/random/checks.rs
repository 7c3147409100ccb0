//! The promises, as they bear on one exchange of a random conversation.

use std::sync::Arc;

use serde_json::Value;

use super::{
    conversation::Conversation,
    features::MADE_UP_INPUT,
    setup::{Feature, MCP_TOKEN, MISTRAL},
};
use crate::support::{Addition, Answer, Api, Call, Prompt, json::Json};

pub fn is_about_reasoning(refusal: &str) -> bool {
    refusal.contains("of type 'reasoning' was provided without") || refusal.contains("`thinking` block")
}

impl Conversation<'_> {
    /// Checks an exchange's upstream calls in order, and notes any recovery among them.
    pub fn check_upstream(&mut self, calls: &[Arc<Call>], odd_member: &str) {
        let mut earlier = self.last_call.clone();
        for (index, call) in calls.iter().enumerate() {
            assert!(call.text().contains(odd_member), "a field that is not ours lost its bytes");
            if let Some(refusal) = &call.refusal {
                let is_lost_turn = call.status == 404 && self.setup.loses_turns(&self.client);
                // The client's own request is tried with its reasoning first, which may be bound to our form of it.
                let is_recovering = calls[0..index].iter().any(|earlier| earlier.refused_addition.is_some());
                // So is that of another key whose tools have changed, which has no right to our hidden turns.
                let has_lost_entries = self.has_new_key && self.has_changed_tools;
                let lost_reasoning = (is_recovering || has_lost_entries) && is_about_reasoning(refusal);
                let is_expected = call.refused_addition.is_some() || is_lost_turn || lost_reasoning;
                assert!(is_expected, "the provider refused a call: {refusal}");
                self.note_recovery();
                earlier = None;
                continue;
            }
            let prompt = call.prompt();
            if let Some(earlier) = earlier
                && let Some(divergence) = prompt.divergence_from(earlier.prompt())
            {
                assert!(self.is_outgrown_by(earlier.prompt()), "the prefix changed: {divergence}");
                self.may_lose_reasoning = true;
            }
            assert!(prompt.dropped_reasoning == 0 || self.may_lose_reasoning, "reasoning was dropped");
            self.check_prompt(call);
            self.has_additions |= [Addition::DeferredTools, Addition::Notices].iter().any(|ours| ours.is_in_call(call))
                || prompt.contains("[These tools are")
                || prompt.contains("[Only these tools");
            if Addition::DeferredTools.is_in_call(call) {
                self.world.deferring_routes.borrow_mut().extend(call.route);
            }
            self.resident.clone_from(&prompt.resident);
            earlier = Some(call.clone());
        }
    }

    fn check_prompt(&self, call: &Call) {
        let (prompt, history) = (call.prompt(), &self.client.history);
        for text in history.iter().filter_map(|entry| self.client.spoken_in(entry)) {
            assert!(prompt.contains(text), "a user's message is missing");
        }
        if self.setup.feature == Feature::Clock
            && let Some(time) = self.client.system.lines().nth(1)
        {
            let text = prompt.text();
            let last = text.rfind("It is 9:").expect("the model is not told the time");
            let is_first_again = text[last..].contains("are void") && text.contains(time);
            assert!(text[last..].starts_with(time) || is_first_again, "the model has an old time");
        }
        if let Some(reminder) = history.last().filter(|entry| entry["clear_at"].is_string()) {
            assert!(
                prompt.reads(reminder["content"].text()),
                "a reminder was cleared before the client's next message"
            );
        }
        // A marker at the top of the request falls on the last block without being written on it.
        if prompt.markers().any(|segment| segment.text.contains(MADE_UP_INPUT)) && !self.client.habits.marks {
            assert!(call.json()["cache_control"].is_object(), "a block that no API has was marked");
        }
    }

    /// The strict client has already checked that the reply shows nothing of ours.
    pub fn check_answer(&self, answer: &Answer, last_call: &Call, calls: usize) {
        for tool in self.client.tools.iter().filter(|tool| answer.calls.iter().any(|call| call.name == tool.name)) {
            let is_known = self.guessed.contains(&tool.name) || last_call.prompt().knows(tool);
            assert!(is_known, "{} was shown stale", tool.name);
        }
        if answer.usage().is_null() {
            assert_ne!(self.client.model, MISTRAL, "usage that the server sends unasked was removed");
        } else {
            assert_eq!(answer.context_tokens(), last_call.bill.prompt(), "the context's size is misreported");
        }
        if calls == 1
            && matches!(self.client.api, Api::Messages | Api::Converse | Api::Gemini)
            && answer.calls.is_empty()
        {
            assert_eq!(answer.response.body, last_call.reply_body, "a plain reply lost its bytes");
        }
        match self.setup.feature {
            Feature::StructuredOutput if answer.calls.is_empty() || !answer.text.is_empty() => {
                assert!(serde_json::from_str::<Value>(&answer.text).is_ok(), "not one JSON document: {}", answer.text);
            }
            Feature::McpAuthorization => {
                assert!(!answer.response.text().contains(MCP_TOKEN), "an authorization was echoed in clear");
            }
            _ => {}
        }
    }

    /// Whether the design lets this refusal reach the client: the provider holds a history with our turns or tools in
    /// it, so the client's own request cannot be sent in its place.
    pub fn is_beyond_recovery(&self, calls: &[Arc<Call>]) -> bool {
        let is_held = self.client.habits.server_state && self.client.held.is_some();
        let is_signed = matches!(
            calls.last().and_then(|call| call.refused_addition),
            Some(Addition::DeferredTools | Addition::LoadResult | Addition::Notices | Addition::Beta)
        );
        is_held && is_signed
    }

    /// Whether the provider would have refused the request directly too. The client has changed its tools under signed
    /// reasoning, the upstream takes no notice of ours in their place, and nothing of ours is in what was signed.
    pub fn is_clients_fault(&self, calls: &[Arc<Call>], body: &str) -> bool {
        let is_clients_refused = calls
            .last()
            .is_some_and(|last| last.body == body && last.refusal.as_deref().is_some_and(is_about_reasoning));
        is_clients_refused && self.has_changed_tools && !self.has_additions
    }

    /// Whether the provider did not store a hidden turn of a thread that the client continued. Its id can be continued
    /// only once, and only the client has the whole conversation.
    pub fn has_lost_hidden_turn(&self, calls: &[Arc<Call>]) -> bool {
        let is_continued = self.client.held.is_some() && self.setup.loses_turns(&self.client);
        is_continued && calls.len() > 1 && calls.last().is_some_and(|last| last.status == 404)
    }

    /// Whether our additions to this prompt weigh more than all that the client has, which allows a new plan.
    fn is_outgrown_by(&self, prompt: &Prompt) -> bool {
        let tools = self.client.tools.iter().map(|tool| tool.to_json(self.client.api).to_string().len());
        let history = self.client.history.iter().map(|entry| entry.to_string().len());
        let own = self.client.system.len() + tools.chain(history).sum::<usize>();
        prompt.segments.iter().map(|segment| segment.text.len()).sum::<usize>() > 2 * own && self.has_changed_tools
    }
}
