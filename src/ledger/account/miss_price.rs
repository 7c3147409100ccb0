//! Prices a miss, and what `pin_system` would have saved of it.

use super::Account;
use crate::cache::miss::{Miss, Reason};
use crate::model::CacheStyle;
use crate::model::charge::Charge;
use crate::model::tokens::{Lifetime, TokenKind, Tokens};

impl Account {
    /// Adds the dollars to a miss of the call that made `first`.
    pub(super) fn with_prices(&self, mut miss: Miss, first: &Charge) -> Miss {
        let used = first.usage.tokens;
        let saving_with = |tokens: Tokens| Some(first.price(&used)? - first.price(&tokens)?);
        let in_instructions = miss.reason == Reason::UncachedInstructions;
        let with_read =
            |count| if in_instructions { with_input_read(used, count) } else { with_start_read(used, count) };
        miss.dollars = saving_with(with_read(miss.tokens));

        if let Some(saving) = &mut miss.pin_saving {
            let mut pinned = with_read(saving.tokens);
            // The next request could read this one only if all the rest of it were written, which may cost more.
            let caching = self.sent.chain.caching;
            if caching.style != CacheStyle::Automatic && !in_instructions {
                pinned[TokenKind::Write(caching.short)] += std::mem::take(&mut pinned[TokenKind::Input]);
            }
            saving.dollars = saving_with(pinned);
        }
        miss
    }
}

/// The usage if `count` more tokens at the prompt's start had been read. The longest-lived writes come first in a
/// prompt, so the tokens are taken from those first.
fn with_start_read(tokens: Tokens, count: u64) -> Tokens {
    let writes = Lifetime::ALL.into_iter().rev().map(TokenKind::Write);
    with_more_read(tokens, count, writes.chain([TokenKind::Input]))
}

/// The usage if `count` tokens of uncached input had been read.
fn with_input_read(tokens: Tokens, count: u64) -> Tokens {
    with_more_read(tokens, count, [TokenKind::Input])
}

fn with_more_read(mut tokens: Tokens, count: u64, sources: impl IntoIterator<Item = TokenKind>) -> Tokens {
    let mut left = count;
    for kind in sources {
        let moved = left.min(tokens[kind]);
        tokens[kind] -= moved;
        tokens[TokenKind::Read] += moved;
        left -= moved;
    }
    tokens
}
