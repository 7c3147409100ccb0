//! What each simulated model costs and can do, and the bill.

use std::collections::BTreeMap;

/// Tokens by kind, named as in `warmfront_tokens_total`.
pub type Tokens = BTreeMap<&'static str, u64>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bill {
    pub tokens: Tokens,
    pub dollars: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caching {
    /// Entries at markers, found by looking back from markers.
    Markers,
    /// Entries at markers and at the last message's end, found at messages' ends.
    MessageEnds,
    /// Every prefix is an entry, free to write and read in steps.
    Automatic,
}

#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Dollars per million tokens of input, cache read and output.
    prices: [f64; 3],
    pub minimum: u64,
    pub caching: Caching,
    /// An automatic cache is read in multiples of this many tokens.
    pub cache_step: u64,
    /// Nova's cache costs nothing to write.
    writes_are_free: bool,
    /// Thinks unasked, binds signatures to the prefix, takes system messages and refuses a forced tool.
    pub newest_claude: bool,
    pub defers: bool,
    /// Takes system messages among the others.
    pub takes_system_messages: bool,
    /// Takes `tool_addition` and `tool_removal`.
    pub changes_tools: bool,
    /// Silently drops reasoning whose prefix has changed, and reads `instructions` after the input.
    pub newest_gpt: bool,
}

impl Model {
    /// A name that is not listed is served like its family, and free.
    pub fn named(name: &str) -> Model {
        let listed = MODELS.iter().find(|(prefix, ..)| name.starts_with(prefix));
        let (prices, minimum) = listed.map_or(([0.0; 3], 1024), |&(_, prices, minimum)| (prices, minimum));
        let is_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let caching = match () {
            () if is_any(&["claude", "nova"]) => Caching::Markers,
            () if is_any(&["gpt-5.6", "gpt-6"]) => Caching::MessageEnds,
            () => Caching::Automatic,
        };
        let newest_claude = is_any(&["claude-sonnet-5-", "claude-opus-5-", "claude-haiku-5-", "claude-fable-5-"]);
        let changes_tools = newest_claude || is_any(&["claude-opus-4-8", "claude-opus-5", "claude-fable-5"]);
        Model {
            prices,
            minimum,
            caching,
            cache_step: 128,
            writes_are_free: is_any(&["nova"]),
            newest_claude,
            defers: !is_any(&["claude-opus-4-1", "claude-3"]),
            takes_system_messages: changes_tools || name == "claude-sonnet-5",
            changes_tools,
            newest_gpt: is_any(&["gpt-6.2", "gpt-6.3"]),
        }
    }

    pub fn bill(&self, tokens: Tokens) -> Bill {
        let [input, read, output] = self.prices;
        let price = |kind| match kind {
            "cache_read" => read,
            "output" => output,
            "cache_write_5m" if self.writes_are_free => 0.0,
            "cache_write_5m" | "cache_write_30m" => input * 1.25,
            "cache_write_1h" => input * 2.0,
            "cache_write_12h" => input * 2.5,
            _ => input,
        };
        let dollars = tokens.iter().map(|(&kind, &count)| price(kind) * count as f64 / 1e6).sum();
        Bill { tokens, dollars }
    }
}

impl Bill {
    pub fn of(&self, kind: &str) -> u64 {
        self.tokens.get(kind).copied().unwrap_or_default()
    }

    pub fn written(&self) -> u64 {
        self.prompt() - self.of("input") - self.of("cache_read")
    }

    pub fn prompt(&self) -> u64 {
        self.tokens.values().sum::<u64>() - self.of("output")
    }

    pub fn add(&mut self, other: &Bill) {
        self.dollars += other.dollars;
        for (kind, count) in &other.tokens {
            *self.tokens.entry(kind).or_default() += count;
        }
    }
}

/// A token is 3.7 bytes.
pub fn tokens_in(text: &str) -> u64 {
    (text.len() as u64 * 10).div_ceil(37)
}

const MODELS: [(&str, [f64; 3], u64); 21] = [
    ("claude-sonnet-5-5", [2.0, 0.1, 10.0], 512),
    ("claude-sonnet-5-6", [2.0, 0.1, 10.0], 512),
    ("claude-opus-5-5", [4.0, 0.2, 20.0], 512),
    ("claude-opus-5-6", [4.0, 0.2, 20.0], 512),
    ("claude-haiku-5-5", [0.1, 0.01, 0.5], 512),
    ("claude-sonnet-4-6", [3.0, 0.3, 15.0], 1024),
    ("claude-haiku-4-5", [1.0, 0.1, 5.0], 4096),
    ("claude-opus-4-1", [15.0, 1.5, 75.0], 1024),
    ("gpt-6.1-sol", [2.0, 0.1, 10.0], 1024),
    ("gpt-6.2-sol", [2.0, 0.1, 10.0], 1024),
    ("gpt-6.1-terra", [1.0, 0.05, 5.0], 1024),
    ("gpt-5.5", [5.0, 0.5, 30.0], 1024),
    ("gpt-4.1", [2.0, 0.5, 8.0], 1024),
    ("deepseek-v4-pro", [1.32, 0.044, 3.96], 128),
    ("gemini-3.8-flash", [1.5, 0.15, 7.5], 4096),
    ("gemini-2.5-flash", [0.3, 0.03, 2.5], 1024),
    ("gemini-3-flash-preview", [0.5, 0.05, 3.0], 4096),
    ("gemini-3.1-pro-preview", [2.0, 0.2, 12.0], 4096),
    ("gemini-4-argon", [4.0, 0.2, 20.0], 6144),
    ("nova-pro", [0.8, 0.2, 3.2], 1000),
    ("nova-2-lite", [0.3, 0.075, 2.5], 1000),
];
