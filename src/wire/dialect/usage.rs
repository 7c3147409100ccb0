//! The usage of OpenAI's two APIs, in the many forms that other makers and gateways give it.

use crate::base::json::{Json, Maybe, Member, pick};
use crate::base::splice::{Change, Patch, copy, edit, edited, set};
use crate::model::media::MediaTokens;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};
use crate::model::usage::Usage;
use crate::wire::dialect::amounts;
use crate::wire::reply::JoinedReply;

const TOTAL: &str = "total_tokens";

/// The fields of a `usage` that the two APIs name differently.
pub struct UsageFields {
    pub input: &'static str,
    pub output: &'static str,
    pub input_details: &'static str,
    pub output_details: &'static str,
}

impl UsageFields {
    /// Reads a `usage`. Its input count includes cache reads and writes, which we count apart from it.
    pub fn read(&self, reported: Option<Json>, service_tier: Option<Json>) -> Option<Usage> {
        let reported = reported?;
        let members: Vec<Member> = reported.members().collect();
        let [input, output, total, input_details, output_details, uses] = pick(
            members.iter().copied(),
            [self.input, self.output, TOTAL, self.input_details, self.output_details, "server_tool_use"],
        );
        let cache = CacheCounts::read(&members, input_details);
        let prompt = cache.whole_prompt(input.count()?);
        let output = output.count().unwrap_or(0);

        // Gemini and xAI bill thinking as output, but count it only in the total.
        let mut thinking_apart = total.count().unwrap_or(0).saturating_sub(prompt.saturating_add(output));
        if thinking_apart > 0
            && let Some(stated @ 1..) = output_details.get("reasoning_tokens").count()
        {
            thinking_apart = thinking_apart.min(stated);
        }

        let mut usage = Usage {
            tokens: cache.split(prompt),
            thinking_apart,
            cache_reported: cache.read.is_some() || cache.written.is_some(),
            states_lifetimes: cache.written_for_an_hour.is_some() || cache.written_for_half_a_day.is_some(),
            uses: uses.map(amounts::uses).unwrap_or_default(),
            dollars: amounts::stated_dollars(&members),
            ..Usage::default()
        };
        usage.tokens[TokenKind::Output] = output + thinking_apart;
        usage.media = media_tokens(&usage.tokens, input_details, output_details);
        // This is where LiteLLM counts Gemini's searches.
        usage.note_searches(input_details.get("web_search_requests").count().unwrap_or(0));
        amounts::update(&mut usage.amounts, reported);
        if let Some(tier) = service_tier.string() {
            usage.conditions.push(format!("service_tier={tier}"));
        }
        Some(usage)
    }

    /// The patches that make the last call's `usage` that of the whole reply. By default the input count stays the last
    /// call's, because clients take it for the size of the context.
    pub fn join(&self, reported: Option<Json>, joined: &JoinedReply) -> Vec<Patch> {
        let Some(reported) = reported else { return Vec::new() };
        if joined.calls <= 1 {
            return Vec::new();
        }
        let output = joined.total[TokenKind::Output];
        let input = if joined.reports_total_input {
            joined.total.prompt()
        } else {
            reported.get(self.input).count().unwrap_or(0)
        };
        let mut changes = vec![
            // A client that knows its upstream to count thinking apart would otherwise count it twice.
            set(self.output, output.saturating_sub(joined.thinking_apart).to_string()),
            set(TOTAL, input.saturating_add(output).to_string()),
            set("warmfront", joined.totals()),
        ];
        changes.extend(amounts::changes(reported, &joined.amounts));
        if joined.reports_total_input {
            changes.extend(self.total_input_counts(reported, &joined.total));
        }
        edit(reported, changes)
    }

    /// The input of all calls, under each name that the upstream has for a part of it.
    fn total_input_counts(&self, reported: Json, total: &Tokens) -> Vec<Change<'static>> {
        let mut changes = vec![set(self.input, total.prompt().to_string())];
        changes.extend(cache_totals(reported, total));
        if let Some(details) = reported.get(self.input_details).filter(|details| details.is_object()) {
            changes.push(set(self.input_details, edited(&copy(details), cache_totals(details, total))));
        }
        changes
    }
}

/// The audio and images in a usage's details. Where those do not say how much of the audio was cached, only what cannot
/// fit in the uncached input is taken to be.
fn media_tokens(tokens: &Tokens, input_details: Option<Json>, output_details: Option<Json>) -> MediaTokens {
    let audio = input_details.get("audio_tokens").count().unwrap_or(0);
    let mut media = MediaTokens {
        audio_output: output_details.get("audio_tokens").count().unwrap_or(0),
        image_output: output_details.get("image_tokens").count().unwrap_or(0),
        ..MediaTokens::default()
    };
    if audio > 0 {
        let stated = input_details.get("cached_tokens_details").get("audio_tokens").count();
        media.audio_read = stated.unwrap_or(audio.saturating_sub(tokens[TokenKind::Input]));
        media.audio_input = audio.saturating_sub(media.audio_read);
    }
    media
}

/// The changes to the cache counts that a usage has, or that its details have.
fn cache_totals(counts: Json, total: &Tokens) -> Vec<Change<'static>> {
    let read = total[TokenKind::Read];
    let by_half_day = format!(
        r#"{{"ttl_30m_tokens":{},"ttl_12h_tokens":{}}}"#,
        total[TokenKind::Write(Lifetime::HalfHour)],
        total[TokenKind::Write(Lifetime::HalfDay)]
    );
    let totals: [(&[&str], String); 5] = [
        (
            &["cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"],
            read.to_string(),
        ),
        (&["prompt_cache_miss_tokens"], (total.prompt() - read).to_string()),
        (&["cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"], total.written().to_string()),
        (&["cache_creation", "cache_creation_token_details"], writes_by_lifetime(total)),
        (&["cache_write_tokens_details"], by_half_day),
    ];
    let mut changes = Vec::new();
    for (names, value) in totals {
        let present = names.iter().filter(|name| counts.get(name).is_some());
        changes.extend(present.map(|name| set(name, value.clone())));
    }
    changes
}

/// Claude's cache writes, as the object that splits them by lifetime.
pub fn writes_by_lifetime(tokens: &Tokens) -> String {
    let long = tokens[TokenKind::Write(Lifetime::Hour)];
    format!(r#"{{"ephemeral_5m_input_tokens":{},"ephemeral_1h_input_tokens":{long}}}"#, tokens.written() - long)
}

/// What a usage says about the cache.
struct CacheCounts {
    read: Option<u64>,
    written: Option<u64>,
    /// The part of Claude's writes that has its long lifetime.
    written_for_an_hour: Option<u64>,
    /// The part of OpenAI's writes that has its long lifetime.
    written_for_half_a_day: Option<u64>,
    /// Whether the usage has Anthropic's names for the counts, as LiteLLM's does.
    is_translated: bool,
}

impl CacheCounts {
    fn read(usage: &[Member], details: Option<Json>) -> Self {
        let [deepseek_read, moonshot_read, mistral_read, claude_read, claude_written, claude_split] = pick(
            usage.iter().copied(),
            [
                "prompt_cache_hit_tokens",
                "cached_tokens",
                "num_cached_tokens",
                "cache_read_input_tokens",
                "cache_creation_input_tokens",
                "cache_creation",
            ],
        );
        let [read, written, split, litellm_written, litellm_split] = pick(
            details.into_iter().flat_map(Json::members),
            [
                "cached_tokens",
                "cache_write_tokens",
                "cache_write_tokens_details",
                "cache_creation_tokens",
                "cache_creation_token_details",
            ],
        );
        // A gateway may give one count under several names, and leave some of those at zero.
        let largest = |counts: &[Option<Json>]| counts.iter().filter_map(|count| count.count()).max();
        let claude_split = claude_split.or(litellm_split);
        let for_five_minutes = claude_split.get("ephemeral_5m_input_tokens").count();
        let for_an_hour = claude_split.get("ephemeral_1h_input_tokens").count();
        Self {
            read: largest(&[read, deepseek_read, moonshot_read, mistral_read, claude_read]),
            written: largest(&[written, litellm_written, claude_written]),
            written_for_an_hour: for_an_hour.or(for_five_minutes.and(Some(0))),
            written_for_half_a_day: split.get("ttl_12h_tokens").count(),
            is_translated: claude_read.is_some() || claude_written.is_some(),
        }
    }

    /// The tokens of the whole prompt. Anthropic leaves cached tokens out of its input count, and so do some gateways
    /// that translate it. That shows when the count is too small to hold them.
    fn whole_prompt(&self, input: u64) -> u64 {
        let read = self.read.unwrap_or(0);
        let written = self.written.unwrap_or(0);
        if !self.is_translated || read.saturating_add(written) <= input {
            return input;
        }
        let missing = if read <= input { written } else { read.saturating_add(written) };
        input.saturating_add(missing)
    }

    /// Divides a prompt's tokens by kind. Each count is capped by the one that includes it, since a compatible server's
    /// may not add up.
    fn split(&self, prompt: u64) -> Tokens {
        let read = self.read.unwrap_or(0).min(prompt);
        let written = self.written.unwrap_or(0).min(prompt - read);
        let (short, long, written_long) = match self.written_for_an_hour {
            Some(count) => (Lifetime::FiveMinutes, Lifetime::Hour, count),
            None => (Lifetime::HalfHour, Lifetime::HalfDay, self.written_for_half_a_day.unwrap_or(0)),
        };
        let mut tokens = Tokens::default();
        tokens[TokenKind::Input] = prompt - read - written;
        tokens[TokenKind::Read] = read;
        tokens[TokenKind::Write(short)] = written.saturating_sub(written_long);
        tokens[TokenKind::Write(long)] = written_long.min(written);
        tokens
    }
}
