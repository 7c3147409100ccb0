//! Gemini's `usageMetadata`, which leaves out each count that is zero.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::base::json::{Cursor, Json, Maybe};
use crate::base::splice::{Patch, edit, set};
use crate::model::tokens::TokenKind;
use crate::model::usage::Usage;
use crate::wire::reply::JoinedReply;

pub const KEY: &str = "usageMetadata";

const PROMPT: &str = "promptTokenCount";
const CACHED: &str = "cachedContentTokenCount";
const CANDIDATES: &str = "candidatesTokenCount";
const THOUGHTS: &str = "thoughtsTokenCount";
/// Further input, which built-in tools brought.
const TOOL_INPUT: &str = "toolUsePromptTokenCount";
const PROMPT_DETAILS: &str = "promptTokensDetails";
const CACHED_DETAILS: &str = "cacheTokensDetails";
const CANDIDATES_DETAILS: &str = "candidatesTokensDetails";

/// A modality's name, and the number that older clients get in its place.
const IMAGE: (&str, u64) = ("IMAGE", 2);
const AUDIO: (&str, u64) = ("AUDIO", 4);

/// The last value of each count. In a stream the counts are cumulative, and a later event may lack any of them.
#[derive(Default)]
pub struct Counts {
    /// `None` until an event has counts at all.
    prompt: Option<u64>,
    cached: u64,
    candidates: u64,
    thoughts: u64,
    tool_input: u64,
    prompt_audio: u64,
    cached_audio: u64,
    output_audio: u64,
    output_image: u64,
    tier: Option<&'static str>,
    searches: u64,
}

impl Counts {
    pub fn update(&mut self, reported: Json) {
        #[rustfmt::skip]
        let [prompt, cached, candidates, thoughts, tool_input, in_prompt, in_cache, in_output, tier, traffic] = reported.pick([
            PROMPT, CACHED, CANDIDATES, THOUGHTS, TOOL_INPUT, PROMPT_DETAILS, CACHED_DETAILS, CANDIDATES_DETAILS,
            "serviceTier", "trafficType",
        ]);
        self.prompt = prompt.count().or(self.prompt);
        for (count, stated) in [
            (&mut self.cached, cached.count()),
            (&mut self.candidates, candidates.count()),
            (&mut self.thoughts, thoughts.count()),
            (&mut self.tool_input, tool_input.count()),
            (&mut self.prompt_audio, count_of(AUDIO, in_prompt)),
            (&mut self.cached_audio, count_of(AUDIO, in_cache)),
            (&mut self.output_audio, count_of(AUDIO, in_output)),
            (&mut self.output_image, count_of(IMAGE, in_output)),
        ] {
            *count = stated.unwrap_or(*count);
        }
        self.tier = tier.or(traffic).and_then(tier_name).or(self.tier);
    }

    /// Reads only the counts of output from an event, which is much faster than [`Self::update`], and puts them in `usage`.
    /// A string cannot hold the bytes that are searched for, because its quotes are escaped.
    pub fn update_output(&mut self, event: &[u8], usage: &mut Usage) {
        static KEYS: LazyLock<[Finder; 2]> =
            LazyLock::new(|| [br#""candidatesTokenCount":"#.as_slice(), br#""thoughtsTokenCount":"#].map(Finder::new));
        for (count, key) in [&mut self.candidates, &mut self.thoughts].into_iter().zip(&*KEYS) {
            let Some(at) = key.find(event) else { continue };
            *count = Cursor::new(&event[at + key.needle().len()..]).value(0).ok().count().unwrap_or(*count);
        }
        usage.thinking_apart = self.thoughts;
        usage.tokens[TokenKind::Output] = self.candidates.saturating_add(self.thoughts);
    }

    /// Takes note of the searches that a candidate's `groundingMetadata` lists.
    pub fn note_grounding(&mut self, grounding: Option<Json>) {
        let queries = grounding.get("webSearchQueries").elements().filter(|query| !query.is("")).count();
        self.searches = self.searches.max(queries as u64);
    }

    pub fn usage(&self) -> Option<Usage> {
        let prompt = self.prompt?;
        let mut usage = Usage { cache_reported: true, thinking_apart: self.thoughts, ..Usage::default() };
        usage.tokens[TokenKind::Read] = self.cached.min(prompt);
        usage.tokens[TokenKind::Input] = prompt.saturating_sub(self.cached).saturating_add(self.tool_input);
        usage.tokens[TokenKind::Output] = self.candidates.saturating_add(self.thoughts);
        usage.media.audio_input = self.prompt_audio.saturating_sub(self.cached_audio);
        usage.media.audio_read = self.cached_audio;
        usage.media.audio_output = self.output_audio;
        usage.media.image_output = self.output_image;
        usage.conditions.extend(self.tier.map(|tier| format!("service_tier={tier}")));
        usage.note_searches(self.searches);
        Some(usage)
    }
}

fn count_of((name, number): (&str, u64), details: Option<Json>) -> Option<u64> {
    let has_modality =
        |detail: &Json| detail.get("modality").is(name) || detail.get("modality").count() == Some(number);
    details.elements().find(has_modality).get("tokenCount").count()
}

/// The tier under the name that `models.toml` has for it, unless it is the standard one.
fn tier_name(stated: Json) -> Option<&'static str> {
    let word = Some(stated).word();
    let tiers = [
        ("flex", "ON_DEMAND_FLEX"),
        ("priority", "ON_DEMAND_PRIORITY"),
        ("offpeak", "ON_DEMAND_OFFPEAK"),
        ("provisioned", "PROVISIONED_THROUGHPUT"),
    ];
    let (name, _) =
        tiers.into_iter().find(|(name, on_vertex)| word.eq_ignore_ascii_case(name) || word == *on_vertex)?;
    Some(name)
}

/// The patches that make the usage in the last call's reply that of the whole reply.
pub fn join(reply: Json, joined: &JoinedReply) -> Vec<Patch> {
    let Some(reported) = reply.get(KEY).filter(|_| joined.calls > 1) else { return Vec::new() };
    let [Some(prompt), tool_input] = reported.pick([PROMPT, TOOL_INPUT]).map(Maybe::count) else { return Vec::new() };
    let output = joined.total[TokenKind::Output];
    let mut input = prompt.saturating_add(tool_input.unwrap_or(0));
    let mut changes = vec![
        set(CANDIDATES, output.saturating_sub(joined.thinking_apart).to_string()),
        (CANDIDATES_DETAILS, None),
        set("warmfront", joined.totals()),
    ];
    if joined.thinking_apart > 0 {
        changes.push(set(THOUGHTS, joined.thinking_apart.to_string()));
    }
    if joined.reports_total_input {
        input = joined.total.prompt();
        changes.extend([set(PROMPT, input.to_string()), set(CACHED, joined.total[TokenKind::Read].to_string())]);
        changes.extend([(TOOL_INPUT, None), (PROMPT_DETAILS, None), (CACHED_DETAILS, None)]);
    }
    changes.push(set("totalTokenCount", input.saturating_add(output).to_string()));
    edit(reported, changes)
}
