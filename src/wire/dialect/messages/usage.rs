//! Anthropic's usage, which a stream reports in steps.

use crate::base::json::{Json, Maybe, Member, pick};
use crate::base::splice::{Change, Patch, edit, set};
use crate::model::tokens::{Lifetime, TokenKind, Tokens};
use crate::model::usage::{Iteration, Usage};
use crate::wire::dialect::amounts;
use crate::wire::dialect::usage::writes_by_lifetime;
use crate::wire::reply::JoinedReply;

const INPUT: &str = "input_tokens";
const OUTPUT: &str = "output_tokens";
const WRITTEN: &str = "cache_creation_input_tokens";
const READ: &str = "cache_read_input_tokens";

/// The fields of a usage that change the price.
const CONDITIONS: [&str; 3] = ["service_tier", "speed", "inference_geo"];

const SHORT_WRITE: TokenKind = TokenKind::Write(Lifetime::FiveMinutes);
const LONG_WRITE: TokenKind = TokenKind::Write(Lifetime::Hour);

/// Takes in one report. Counts are cumulative, so one that is present replaces the last and is not added to it.
pub fn update(usage: &mut Usage, reported: Json) {
    let members: Vec<Member> = reported.members().collect();
    let counts = ReportedCounts::read(members.iter().copied());
    counts.update(&mut usage.tokens);
    amounts::update(&mut usage.amounts, reported);
    usage.cache_reported |= counts.read.is_some() || counts.written.is_some();
    usage.states_lifetimes |= counts.written_by_lifetime.is_some();
    usage.dollars = amounts::stated_dollars(&members).or(usage.dollars);

    for (name, value) in CONDITIONS.into_iter().zip(pick(members.iter().copied(), CONDITIONS)) {
        let Some(value) = value.and_then(Json::text) else { continue };
        let condition = [name, "=", &value].concat();
        if !usage.conditions.contains(&condition) {
            usage.conditions.push(condition);
        }
    }

    let [uses, iterations] = pick(members.into_iter(), ["server_tool_use", "iterations"]);
    if let Some(uses) = uses {
        usage.uses = amounts::uses(uses);
    }
    // The top-level counts leave out compaction, and do not say which model did what.
    let first_model = iterations.elements().next().get("model");
    let stands_out = |iteration: Json| !iteration.get("type").is("message") || iteration.get("model") != first_model;
    if iterations.elements().any(stands_out) {
        usage.iterations.clear();
        for iteration in iterations.elements() {
            let mut tokens = Tokens::default();
            ReportedCounts::read(iteration.members()).update(&mut tokens);
            usage.iterations.push(Iteration {
                model: iteration.get("model").string(),
                tokens,
                is_answer: matches!(&*iteration.get("type").word(), "message" | "fallback_message"),
                is_free: false,
            });
        }
    }
}

/// The patches that make the last call's usage that of the whole reply. A stream gives its `closing` input counts.
pub fn join(reported: Json, closing: Option<InputCounts>, joined: &JoinedReply) -> Vec<Patch> {
    let mut changes = vec![set(OUTPUT, joined.total[TokenKind::Output].to_string())];
    changes.extend(input_changes([INPUT, WRITTEN, READ], closing, joined));
    if joined.reports_total_input {
        changes.push(set("cache_creation", writes_by_lifetime(&joined.total)));
    }
    changes.extend(amounts::changes(reported, &joined.amounts));
    changes.push(set("warmfront", joined.totals()));
    edit(reported, changes)
}

/// The patches that make the counts with which Bedrock ends a stream agree with the joined usage.
pub fn join_bedrocks_metrics(metrics: Json, closing: Option<InputCounts>, joined: &JoinedReply) -> Vec<Patch> {
    let mut changes = vec![set("outputTokenCount", joined.total[TokenKind::Output].to_string())];
    let keys = ["inputTokenCount", "cacheWriteInputTokenCount", "cacheReadInputTokenCount"];
    changes.extend(input_changes(keys, closing, joined));
    edit(metrics, changes)
}

/// Sets the input counts of a joined reply under these keys, unless they stay as the last call reported them.
fn input_changes(keys: [&'static str; 3], closing: Option<InputCounts>, joined: &JoinedReply) -> Vec<Change<'static>> {
    let counts = if joined.reports_total_input { Some(input_counts(&joined.total)) } else { closing };
    keys.into_iter().zip(counts.into_iter().flatten()).map(|(key, count)| set(key, count.to_string())).collect()
}

/// A prompt's tokens that were not cached, that were written, and that were read.
pub type InputCounts = [u64; 3];

/// The input counts that end a stream, which replace the `opening` ones that the client got with those of the `last`
/// model call.
///
/// Claude Code keeps an opening count where the later one is 0, and would then count the context twice. So such a
/// count is reported as 1, and that token is taken from the largest count.
pub fn closing_input_counts(opening: &Tokens, last: &Tokens) -> InputCounts {
    let mut counts = input_counts(last);
    for (at, opening_count) in input_counts(opening).into_iter().enumerate() {
        if opening_count > 0
            && counts[at] == 0
            && let Some(largest) = counts.iter_mut().max()
            && *largest > 1
        {
            *largest -= 1;
            counts[at] = 1;
        }
    }
    counts
}

fn input_counts(tokens: &Tokens) -> InputCounts {
    [tokens[TokenKind::Input], tokens.written(), tokens[TokenKind::Read]]
}

/// The token counts in one report, any of which may be missing.
struct ReportedCounts<'a> {
    input: Option<Json<'a>>,
    output: Option<Json<'a>>,
    read: Option<Json<'a>>,
    written: Option<Json<'a>>,
    written_by_lifetime: Option<Json<'a>>,
}

impl<'a> ReportedCounts<'a> {
    fn read(members: impl Iterator<Item = Member<'a>>) -> Self {
        let [input, output, read, written, written_by_lifetime] =
            pick(members, [INPUT, OUTPUT, READ, WRITTEN, "cache_creation"]);
        Self { input, output, read, written, written_by_lifetime }
    }

    fn update(&self, tokens: &mut Tokens) {
        let short = self.written_by_lifetime.get("ephemeral_5m_input_tokens").count();
        let long = self.written_by_lifetime.get("ephemeral_1h_input_tokens").count();
        let both = short.map(|short| short.saturating_add(long.unwrap_or(0)));
        let written = self.written.count().or(both).unwrap_or(tokens.written());
        // A delta does not split its writes by lifetime. Any beyond the opening split were made automatically in a
        // server tool's loop, and those are short.
        tokens[LONG_WRITE] = long.unwrap_or(tokens[LONG_WRITE]).min(written);
        tokens[SHORT_WRITE] = written - tokens[LONG_WRITE];
        for (kind, count) in
            [(TokenKind::Input, self.input), (TokenKind::Output, self.output), (TokenKind::Read, self.read)]
        {
            if let Some(count) = count.count() {
                tokens[kind] = count;
            }
        }
    }
}
