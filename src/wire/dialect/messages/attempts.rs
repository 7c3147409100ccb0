//! Finds the refusals that Anthropic does not bill.
//!
//! A refusal that comes before any output is free, except in a few categories. Its usage is reported all the same, and
//! no field says whether it is billed. With `fallbacks`, one reply holds an attempt by each model that was asked.

use crate::base::json::{Json, Maybe};
use crate::model::tokens::TokenKind;
use crate::model::usage::Usage;

const BILLED_CATEGORIES: [&str; 3] = ["bio", "frontier_llm", "reasoning_extraction"];

/// No request names as many models to fall back on.
const MAX_FALLBACKS: usize = 16;

/// What a reply's blocks show of the attempts to answer it.
#[derive(Default)]
pub struct Attempts {
    /// For each model that refused and handed over to the next, whether it did so in a category that can be free.
    handovers: Vec<bool>,
    /// Whether the latest model has begun a block.
    has_output: bool,
}

impl Attempts {
    pub fn note_block(&mut self, block: Json) {
        self.has_output = !block.get("type").is("fallback");
        if !self.has_output && self.handovers.len() < MAX_FALLBACKS {
            self.handovers.push(can_be_free(block.get("trigger")));
        }
    }

    /// Marks what is free in `usage`. `ending` is the message, or the delta to it, that has the stop reason.
    pub fn waive_refusals(&self, usage: &mut Usage, ending: Json) {
        let [stop_reason, details] = ending.pick(["stop_reason", "stop_details"]);
        let ends_free = stop_reason.is("refusal") && !self.has_output && can_be_free(details);
        if usage.iterations.is_empty() {
            usage.is_free = ends_free;
            return;
        }

        let mut handovers = self.handovers.iter();
        let mut has_output = false;
        let mut answers = usage.iterations.iter_mut().filter(|iteration| iteration.is_answer).peekable();
        while let Some(iteration) = answers.next() {
            let Some(next) = answers.peek() else {
                iteration.is_free = ends_free;
                break;
            };
            // A model that runs server tools has several iterations, and each of those but the last has output.
            let is_empty = iteration.tokens[TokenKind::Output] == 0;
            has_output |= !is_empty;
            if is_empty || next.model != iteration.model {
                iteration.is_free = handovers.next() == Some(&true) && !has_output;
                has_output = false;
            }
        }
        usage.is_free = usage.iterations.iter().all(|iteration| iteration.is_free);
    }
}

fn can_be_free(refusal: Option<Json>) -> bool {
    !BILLED_CATEGORIES.contains(&&*refusal.get("category").word())
}
