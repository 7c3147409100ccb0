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

// Times are in milliseconds.
pub const MINUTE: u64 = 60_000;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;
pub const WRITE: TokenKind = TokenKind::Write(Lifetime::FiveMinutes);
pub const PRICES: ByKind<f64> = ByKind([2e-6, 0.2e-6, 2.5e-6, 0.0, 4e-6, 0.0, 10e-6]);
const PREFIX_TOKENS: u64 = 20_000;
const CACHE_LIFETIME: u64 = 5 * MINUTE;

/// A priced request with these uncached, read, written and output tokens.
pub fn row(at: u64, [input, read, written, output]: [u64; 4]) -> Row {
    let mut tokens = Tokens::default();
    tokens[TokenKind::Input] = input;
    tokens[TokenKind::Read] = read;
    tokens[WRITE] = written;
    tokens[TokenKind::Output] = output;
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

/// A request that was made just now, for tests that do not care what is in it.
pub fn any_row() -> Row {
    row(Time::now().0, [1, 0, 0, 1])
}

/// A rate limit, as a reply's headers would name it.
pub fn limit(per_minute: u64) -> Option<Limit> {
    Some(Limit { per_minute, remaining: 0 })
}

/// Tools by name and schema. The first is resident.
pub fn offer(tools: &[(&str, &str)]) -> Arc<Offer> {
    let mut offered = Vec::new();
    for (index, (name, schema)) in tools.iter().enumerate() {
        let definition = format!(r#"{{"name":{},"input_schema":{schema}}}"#, serde_json::json!(name));
        offered.push(OfferedTool {
            name: (*name).into(),
            identity: Digest::of(&definition),
            definition: definition.into(),
            tokens: 120,
            resident: index == 0,
            reason: Default::default(),
        });
    }
    Arc::new(Offer { id: Digest::of_all(offered.iter().map(|tool| tool.identity.0)), tools: offered })
}

/// A valid call, which is its conversation's first to this tool.
pub fn call(tool: &OfferedTool) -> Proposal {
    Proposal {
        tool: tool.name.clone(),
        identity: Some(tool.identity),
        call_id: "toolu_1".into(),
        decision: Decision::Valid,
        first_use: true,
    }
}

/// One request of a simulated conversation.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    at: u64,
    conversation: u64,
    agent: u64,
    /// The tokens of the conversation's earlier turns, which are always read from the cache.
    history_tokens: u64,
    new_tokens: u64,
    output_tokens: u64,
}

/// Conversations that start at random within `span`. Each has one of `agents` prefixes, and takes one to five turns.
pub fn simulate(seed: u64, start: u64, span: u64, conversations: u64, agents: u64) -> Vec<Row> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut turns = Vec::new();
    for conversation in 0..conversations {
        let mut at = start + random.random_range(0..span);
        let agent = random.random_range(0..agents);
        let mut history_tokens = 0;
        for _ in 0..random.random_range(1..=5) {
            let new_tokens = random.random_range(200..1200);
            let output_tokens = random.random_range(100..500);
            turns.push(Turn { at, conversation, agent, history_tokens, new_tokens, output_tokens });
            at += random.random_range(3000..40_000);
            history_tokens += new_tokens;
        }
    }
    turns.sort_unstable();

    let mut last_use_of_prefix = vec![0; agents as usize];
    let mut rows = Vec::new();
    for turn in turns {
        let last_use = &mut last_use_of_prefix[turn.agent as usize];
        rows.push(turn.bill(*last_use));
        *last_use = turn.at;
    }
    rows
}

impl Turn {
    /// The turn's row. It pays to write its prefix again if that has expired since its last use.
    fn bill(&self, last_use_of_prefix: u64) -> Row {
        let is_cold = self.at - last_use_of_prefix > CACHE_LIFETIME;
        let rewritten = if is_cold { PREFIX_TOKENS } else { 0 };
        let read = PREFIX_TOKENS + self.history_tokens - rewritten;
        let mut row = Row {
            agent: Digest::of(self.agent.to_le_bytes()),
            conversation: Digest::of(format!("conversation {}", self.conversation)),
            opens: self.history_tokens == 0,
            prefix: Digest::of(format!("prefix {}", self.agent)),
            prefix_tokens: PREFIX_TOKENS,
            ..row(self.at, [0, read, self.new_tokens + rewritten, self.output_tokens])
        };
        if is_cold {
            let dollars = Some(PREFIX_TOKENS as f64 * (PRICES[WRITE] - PRICES[TokenKind::Read]));
            row.miss = Some(Miss { reason: Reason::Expired, tokens: PREFIX_TOKENS, dollars, ..Miss::default() });
        }
        row.limits.requests = limit(4000);
        row.limits.input_tokens = limit(400_000);
        row.limits.output_tokens = limit(80_000);
        row
    }
}
