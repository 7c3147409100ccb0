//! Converse's usage, whose input count leaves cached tokens out.

use crate::base::json::{Json, Maybe};
use crate::base::splice::{Patch, edit, set};
use crate::model::tokens::{Lifetime, TokenKind, Tokens};
use crate::model::usage::Usage;
use crate::wire::reply::JoinedReply;

const INPUT: &str = "inputTokens";
const OUTPUT: &str = "outputTokens";
/// Each cache count may come under either of two names, or both.
const READ: [&str; 2] = ["cacheReadInputTokens", "cacheReadInputTokenCount"];
const WRITTEN: [&str; 2] = ["cacheWriteInputTokens", "cacheWriteInputTokenCount"];
const BY_LIFETIME: &str = "cacheDetails";

/// Reads the usage in a reply, or in the event that ends a stream.
pub fn read(reply: Json) -> Option<Usage> {
    let [reported, tier, performance] = reply.pick(["usage", "serviceTier", "performanceConfig"]);
    let [input, output, read, also_read, written, also_written, by_lifetime] =
        reported?.pick([INPUT, OUTPUT, READ[0], READ[1], WRITTEN[0], WRITTEN[1], BY_LIFETIME]);
    let (read, written) = (read.or(also_read).count(), written.or(also_written).count());

    let mut tokens = Tokens::default();
    tokens[TokenKind::Input] = input.count()?;
    tokens[TokenKind::Output] = output.count().unwrap_or(0);
    tokens[TokenKind::Read] = read.unwrap_or(0);
    tokens[TokenKind::Write(Lifetime::FiveMinutes)] = written.unwrap_or(0);
    let mut usage = Usage {
        tokens,
        cache_reported: read.is_some() || written.is_some(),
        states_lifetimes: by_lifetime.elements().next().is_some(),
        ..Usage::default()
    };
    let for_an_hour = by_lifetime.elements().find(|writes| writes.get("ttl").is(Lifetime::Hour.name()));
    usage.assign_lifetimes(Lifetime::FiveMinutes, Lifetime::Hour, for_an_hour.get(INPUT).count().unwrap_or(0));
    for (name, value) in [("service_tier", tier.get("type")), ("latency", performance.get("latency"))] {
        usage.conditions.extend(value.string().map(|value| format!("{name}={value}")));
    }
    Some(usage)
}

/// The patches that make the usage in the last call's reply that of the whole reply.
pub fn join(reply: Json, joined: &JoinedReply) -> Vec<Patch> {
    if joined.calls <= 1 {
        return Vec::new();
    }
    let (Some(reported), Some(last)) = (reply.get("usage"), read(reply)) else { return Vec::new() };
    let input = if joined.reports_total_input { joined.total } else { last.tokens };
    let output = joined.total[TokenKind::Output];
    let mut changes = vec![
        set(OUTPUT, output.to_string()),
        set("totalTokens", input.prompt().saturating_add(output).to_string()),
        set("warmfront", joined.totals()),
    ];
    if joined.reports_total_input {
        changes.push(set(INPUT, input[TokenKind::Input].to_string()));
        changes.extend(READ.map(|name| set(name, input[TokenKind::Read].to_string())));
        changes.extend(WRITTEN.map(|name| set(name, input.written().to_string())));
        changes.push(set(BY_LIFETIME, writes_by_lifetime(&input)));
    }
    edit(reported, changes)
}

fn writes_by_lifetime(tokens: &Tokens) -> String {
    let mut writes = Vec::new();
    for lifetime in [Lifetime::Hour, Lifetime::FiveMinutes] {
        let count = tokens[TokenKind::Write(lifetime)];
        if count > 0 {
            writes.push(format!(r#"{{"ttl":"{}","{INPUT}":{count}}}"#, lifetime.name()));
        }
    }
    format!("[{}]", writes.join(","))
}
