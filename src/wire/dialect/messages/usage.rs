//! Anthropic's usage, which a stream reports in steps.

use bytes::Bytes;

use crate::base::json::{Json, Maybe, Member, pick};
use crate::base::splice::{Change, Patch, edit, set};
use crate::model::tokens::{Lifetime, TokenKind, Tokens};
use crate::model::usage::Usage;
use crate::wire::reply::JoinedReply;

const WRITTEN: &str = "cache_creation_input_tokens";
const READ: &str = "cache_read_input_tokens";
const SHORT: TokenKind = TokenKind::Write(Lifetime::FiveMinutes);
const LONG: TokenKind = TokenKind::Write(Lifetime::Hour);

/// Counts are cumulative: one that is present replaces the last, and none is ever added.
pub fn update(usage: &mut Usage, reported: Json) {
    let members: Vec<Member> = reported.members().collect();
    usage.cache_reported |= update_tokens(&mut usage.tokens, members.iter().copied());
    const CONDITIONS: [&str; 3] = ["service_tier", "speed", "inference_geo"];
    for (condition, value) in CONDITIONS.into_iter().zip(pick(members.iter().copied(), CONDITIONS)) {
        let stated = value.and_then(Json::text).map(|value| [condition, "=", &value].concat());
        usage.conditions.extend(stated.filter(|stated| !usage.conditions.contains(stated)));
    }
    let [uses, iterations] = pick(members.into_iter(), ["server_tool_use", "iterations"]);
    if let Some(uses) = uses {
        usage.uses =
            uses.members().filter_map(|counter| Some((counter.key.string()?, counter.value.number()?))).collect();
    }
    // The top level leaves out compaction, and does not say which model did what.
    if iterations.elements().any(|iteration| !iteration.get("type").is("message")) {
        let read = |iteration: Json| {
            let mut tokens = Tokens::default();
            update_tokens(&mut tokens, iteration.members());
            (iteration.get("model").string(), tokens)
        };
        usage.iterations = iterations.elements().map(read).collect();
    }
}

/// Makes the last call's usage that of the whole reply. `opening` is what `message_start` told the client.
pub fn join(reported: Json, last: &Tokens, opening: Option<&Tokens>, joined: &JoinedReply) -> Vec<Patch> {
    let mut changes: Vec<Change> = vec![set("output_tokens", joined.total[TokenKind::Output].to_string())];
    if let Some(opening) = opening {
        let counts = |tokens: &Tokens| [tokens[TokenKind::Input], tokens.written(), tokens[TokenKind::Read]];
        let mut now = counts(last);
        // Claude Code keeps the opening count where a later one says 0, and would count the context twice.
        for (at, before) in counts(opening).into_iter().enumerate() {
            let largest = (0..3).max_by_key(|other| now[*other]).filter(|other| now[*other] > 1);
            if let Some(largest) = largest.filter(|_| before > 0 && now[at] == 0) {
                (now[at], now[largest]) = (1, now[largest] - 1);
            }
        }
        changes.extend(
            ["input_tokens", WRITTEN, READ].into_iter().zip(now).map(|(key, count)| set(key, count.to_string())),
        );
    }
    changes.push(set("warmfront", Bytes::from(joined.totals())));
    edit(reported, changes)
}

/// Says whether any cache count was there.
fn update_tokens<'a>(tokens: &mut Tokens, reported: impl Iterator<Item = Member<'a>>) -> bool {
    let [input, output, read, written, split] =
        pick(reported, ["input_tokens", "output_tokens", READ, WRITTEN, "cache_creation"]);
    let long = split.get("ephemeral_1h_input_tokens").count();
    let both = split.get("ephemeral_5m_input_tokens").count().map(|short| short.saturating_add(long.unwrap_or(0)));
    // A delta has no split, so writes beyond the opening split are the automatic ones of a server tool's loop.
    let all = written.count().or(both).unwrap_or(tokens.written());
    tokens[LONG] = long.unwrap_or(tokens[LONG]).min(all);
    tokens[SHORT] = all - tokens[LONG];
    for (kind, count) in [(TokenKind::Input, input), (TokenKind::Output, output), (TokenKind::Read, read)] {
        tokens[kind] = count.count().unwrap_or(tokens[kind]);
    }
    read.or(written).is_some()
}
