//! Rows of made-up traffic, billed by a small cache of its own that shares no code with the planner under test.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::cache::miss::{Miss, Reason};
use warmfront::ledger::row::{Decision, Limit, Offer, OfferedTool, Proposal, Row, Treatment};
use warmfront::model::tokens::{ByKind, Lifetime, TokenKind, Tokens};

pub const MINUTE: u64 = 60_000;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const WRITE: TokenKind = TokenKind::Write(Lifetime::FiveMinutes);
pub const PRICES: ByKind<f64> = ByKind([2e-6, 0.2e-6, 2.5e-6, 0.0, 4e-6, 0.0, 10e-6]);

/// A priced request with these uncached, read, written and output tokens.
pub fn row(at: u64, [input, read, written, output]: [u64; 4]) -> Row {
    let mut tokens = Tokens::default();
    (tokens[TokenKind::Input], tokens[TokenKind::Read], tokens[WRITE], tokens[TokenKind::Output]) =
        (input, read, written, output);
    Row {
        id: format!("{at:012x}{:012x}", rand::random::<u64>() >> 16),
        at: Time(at),
        upstream: "anthropic".into(),
        api: "messages",
        model: "claude-sonnet-5-5".into(),
        tenant: "acme".into(),
        treatment: Treatment::Optimized,
        status: 200,
        tokens: Some(tokens),
        cache_reported: true,
        dollars: Some(tokens.dollars(&PRICES)),
        direct_dollars: Some(1.5 * tokens.dollars(&PRICES)),
        context_tokens: tokens.prompt(),
        lifetime: Some(Lifetime::FiveMinutes),
        first_token: Some(Duration::from_millis(700)),
        duration: Duration::from_secs(4),
        overhead: Duration::from_micros(120),
        ..Row::default()
    }
}

pub fn limit(per_minute: u64) -> Option<Limit> {
    Some(Limit { per_minute, remaining: 0 })
}

/// Tools by name and schema. The first is resident.
pub fn offer(tools: &[(&str, &str)]) -> Arc<Offer> {
    let tool = |(at, (name, schema)): (usize, &(&str, &str))| {
        let definition = format!(r#"{{"name":{},"input_schema":{schema}}}"#, serde_json::json!(name));
        let identity = Digest::of(&definition);
        OfferedTool { name: (*name).into(), identity, definition: definition.into(), tokens: 120, resident: at == 0 }
    };
    let tools: Vec<_> = tools.iter().enumerate().map(tool).collect();
    Arc::new(Offer { id: Digest::of_all(tools.iter().map(|tool| tool.identity.0)), tools })
}

pub fn call(tool: &OfferedTool) -> Proposal {
    let (tool, identity) = (tool.name.clone(), Some(tool.identity));
    Proposal { tool, identity, call_id: "toolu_1".into(), decision: Decision::Valid, first_use: true }
}

/// Conversations that start at random, each with one of `agents` prefixes, and take one to five turns.
pub fn simulate(seed: u64, start: u64, span: u64, conversations: u64, agents: u64) -> Vec<Row> {
    const PREFIX: u64 = 20_000;
    const LIFETIME: u64 = 5 * MINUTE;

    let mut random = StdRng::seed_from_u64(seed);
    let mut turns = Vec::new();
    for conversation in 0..conversations {
        let (mut at, agent) = (start + random.random_range(0..span), random.random_range(0..agents));
        let mut history = 0;
        for _ in 0..random.random_range(1..=5) {
            let added = random.random_range(200..1200);
            turns.push((at, conversation, agent, history, added, random.random_range(100..500)));
            (at, history) = (at + random.random_range(3000..40_000), history + added);
        }
    }
    turns.sort_unstable();

    let mut last_use = vec![0; agents as usize];
    let turn = |(at, conversation, agent, history, added, output): (u64, u64, u64, u64, u64, u64)| {
        let cold = at - std::mem::replace(&mut last_use[agent as usize], at) > LIFETIME;
        let rewritten = if cold { PREFIX } else { 0 };
        let dollars = Some(PREFIX as f64 * (PRICES[WRITE] - PRICES[TokenKind::Read]));
        let mut row = Row {
            agent: Digest::of(agent.to_le_bytes()),
            conversation: Digest::of(format!("conversation {conversation}")),
            opens: history == 0,
            prefix: Digest::of(format!("prefix {agent}")),
            prefix_tokens: PREFIX,
            miss: cold.then(|| Miss { reason: Reason::Expired, tokens: PREFIX, dollars, ..Miss::default() }),
            ..row(at, [0, PREFIX + history - rewritten, added + rewritten, output])
        };
        (row.limits.requests, row.limits.input_tokens, row.limits.output_tokens) =
            (limit(4000), limit(400_000), limit(80_000));
        row
    };
    turns.into_iter().map(turn).collect()
}
