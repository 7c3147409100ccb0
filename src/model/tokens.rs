//! Tokens by the price that they are billed at.

use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The kinds are disjoint: each token is of exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Input,
    Read,
    Write(Lifetime),
    Output,
}

impl TokenKind {
    pub const ALL: [Self; 7] = [
        Self::Input,
        Self::Read,
        Self::Write(Lifetime::FiveMinutes),
        Self::Write(Lifetime::HalfHour),
        Self::Write(Lifetime::Hour),
        Self::Write(Lifetime::HalfDay),
        Self::Output,
    ];

    /// The name in metrics, in JSON output and in `models.toml`.
    pub fn name(self) -> &'static str {
        ["input", "cache_read", "cache_write_5m", "cache_write_30m", "cache_write_1h", "cache_write_12h", "output"]
            [self.slot()]
    }

    fn slot(self) -> usize {
        match self {
            Self::Input => 0,
            Self::Read => 1,
            Self::Write(lifetime) => 2 + lifetime as usize,
            Self::Output => 6,
        }
    }
}

/// How long a cache entry lives after its last use, shortest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lifetime {
    FiveMinutes,
    HalfHour,
    Hour,
    HalfDay,
}

impl Lifetime {
    pub const ALL: [Self; 4] = [Self::FiveMinutes, Self::HalfHour, Self::Hour, Self::HalfDay];

    /// As the providers spell it.
    pub fn name(self) -> &'static str {
        ["5m", "30m", "1h", "12h"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|lifetime| lifetime.name() == name)
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs([300, 1800, 3600, 43_200][self as usize])
    }
}

/// One number for each kind of token.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ByKind<T>(pub [T; 7]);

pub type Tokens = ByKind<u64>;

/// Dollars for one token.
pub type Prices = ByKind<f64>;

impl Tokens {
    pub fn written(&self) -> u64 {
        Lifetime::ALL.into_iter().map(|lifetime| self[TokenKind::Write(lifetime)]).sum()
    }

    /// The whole prompt: uncached, read and written.
    pub fn prompt(&self) -> u64 {
        self[TokenKind::Input] + self[TokenKind::Read] + self.written()
    }

    pub fn dollars(&self, prices: &Prices) -> f64 {
        self.0.iter().zip(prices.0).map(|(count, price)| *count as f64 * price).sum()
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        for (count, more) in self.0.iter_mut().zip(other.0) {
            *count += more;
        }
    }
}

impl<T> Index<TokenKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: TokenKind) -> &T {
        &self.0[kind.slot()]
    }
}

impl<T> IndexMut<TokenKind> for ByKind<T> {
    fn index_mut(&mut self, kind: TokenKind) -> &mut T {
        &mut self.0[kind.slot()]
    }
}
