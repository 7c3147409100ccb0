//! The provider's prompt cache.

use std::{collections::HashMap, time::Duration};

use super::{
    prices::{Caching, Tokens},
    prompt::{Lifetime, Prompt, Segment},
};

#[derive(Default)]
pub struct Cache(HashMap<u64, (Duration, Lifetime)>);

/// Entries that a request writes or renews. Others can read them only once its reply has begun.
pub type Writes = Vec<(u64, (Duration, Lifetime))>;

impl Cache {
    pub fn look_up(&self, prompt: &Prompt, caching: Caching, now: Duration) -> (Tokens, Writes) {
        if let Some(cached) = prompt.explicitly_cached {
            let input = prompt.tokens().saturating_sub(cached) + REPLY_OPENING;
            return (Tokens::from([("cache_read", cached), ("input", input)]), Writes::new());
        }
        let (marked, tried) = breakpoints(prompt, caching);
        let life = |segment: &Segment| self.0.get(&segment.key).filter(|(end, _)| *end > now).map(|(_, life)| *life);
        let missed_hour = marked.iter().rfind(|(segment, wanted)| *wanted == Lifetime::Hour && life(segment).is_none());
        let counts = |(segment, life): &(&Segment, Lifetime)| {
            *life == Lifetime::Hour || missed_hour.is_none_or(|(missed, _)| segment.total > missed.total)
        };
        let found: Vec<_> =
            tried.into_iter().filter_map(|segment| Some((segment, life(segment)?))).filter(counts).collect();
        let mut covered = found.iter().map(|(segment, _)| segment.total).max().unwrap_or_default();
        if caching == Caching::Automatic {
            covered -= covered % prompt.model.cache_step;
        }
        let mut tokens = Tokens::from([("cache_read", covered)]);
        for (segment, lifetime) in marked.iter().filter(|_| caching != Caching::Automatic) {
            *tokens.entry(lifetime.kind()).or_default() += segment.total.saturating_sub(covered);
            covered = covered.max(segment.total);
        }
        tokens.insert("input", prompt.tokens() - covered + REPLY_OPENING);
        let writes = marked.iter().chain(&found).map(|(segment, life)| (segment.key, (now + life.duration(), *life)));
        (tokens, writes.collect())
    }

    pub fn write(&mut self, writes: Writes) {
        self.0.extend(writes);
    }
}

/// Where the request writes entries, and where it looks for them.
fn breakpoints(prompt: &Prompt, caching: Caching) -> (Vec<(&Segment, Lifetime)>, Vec<&Segment>) {
    let long_enough = || prompt.segments.iter().filter(|segment| segment.total >= prompt.model.minimum);
    let mut marked: Vec<_> = long_enough().filter_map(|segment| Some((segment, segment.marker?))).collect();
    match caching {
        Caching::Automatic => {
            (long_enough().map(|segment| (segment, Lifetime::HalfHour)).collect(), long_enough().collect())
        }
        Caching::Markers => {
            let reaches = |marker: &Segment, segment: &Segment| {
                segment.total <= marker.total && marker.position - segment.position < LOOKBACK
            };
            let tried =
                long_enough().filter(|segment| marked.iter().any(|(marker, _)| reaches(marker, segment))).collect();
            (marked, tried)
        }
        Caching::MessageEnds => {
            let mut tried: Vec<_> = marked.iter().map(|(segment, _)| *segment).collect();
            if !prompt.explicit_only {
                let ends = || long_enough().filter(|segment| segment.ends_message);
                let opening = prompt.segments.iter().take_while(|segment| segment.kind != "user");
                tried.extend(
                    ends().rev().take(LOOKBACK + 1).chain(opening.filter(|segment| segment.ends_message).last()),
                );
                let last = ends().next_back().filter(|last| last.marker.is_none());
                marked.extend(last.map(|last| (last, prompt.default_lifetime)));
            }
            (marked.split_off(marked.len().saturating_sub(4)), tried)
        }
    }
}

impl Lifetime {
    fn duration(self) -> Duration {
        Duration::from_mins([5, 30, 60, 720][self as usize])
    }

    fn kind(self) -> &'static str {
        ["cache_write_5m", "cache_write_30m", "cache_write_1h", "cache_write_12h"][self as usize]
    }
}

const LOOKBACK: usize = 20;
/// Tokens after the last block, which no breakpoint can cover.
pub const REPLY_OPENING: u64 = 3;
