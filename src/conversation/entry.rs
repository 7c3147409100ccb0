//! The journal's entries: for each reply, the plan, and what we hid or added, with where it goes back.
//!
//! These types are the stored format. What we added is kept as it was sent, so that new wording in a later version
//! does not change an old prompt.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::view::{Change, View};
use crate::base::digest::Digest;
use crate::ledger::account::Footprint;
use crate::ledger::row::Treatment;
use crate::model::Features;
use crate::planner::likely::Guess;
use crate::wire::outline::{BlockKind, ContentBlock};
use crate::wire::prompt::MarkerEdit;

/// What a client must hold to find an entry and to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub material: Digest,
    /// Whether two conversations can arrive at it, in which case the first write wins.
    pub shared: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub state: ConversationState,
    /// Whether it was stored before the client had the reply, and so has outlived any crash.
    pub durable: bool,
    /// What we put after the client's last message.
    pub notices: Vec<Notice>,
    /// One for each model turn. All but the last are hidden.
    pub rounds: Vec<Round>,
    /// Under a reply's id: what a request needs that names the reply rather than repeats it.
    pub held: Option<Arc<Held>>,
    /// Under a token: what makes a request the same again.
    pub replay: Option<Arc<Replay>>,
}

/// What a conversation carries from one request to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConversationState {
    pub conversation: Digest,
    pub standing: Standing,
    /// For a conversation that we only observe, the plan that it would have had.
    pub plan: Option<Digest>,
    /// Counts its plans. Definitions and notices hold only under the plan that they were given in.
    pub epoch: u32,
    /// Whether the server holds a call to a tool that was not loaded. It would refuse that history once the tool is
    /// loaded, so from the next request on no tool is.
    pub must_flatten: bool,
    /// The tenant and the tools of its first request, which keys that are not unguessable cover.
    pub scope: Digest,
    /// The provider's account, whose cache it fills.
    pub account: Digest,
    pub agent: Digest,
    pub turn: u32,
    /// Tool calls before this reply.
    pub calls: u32,
    pub recovery: Option<Recovery>,
    pub guesses: Vec<Guess>,
    pub footprint: Footprint,
}

/// Decided at a conversation's first request, for life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Passed,
    Optimized,
    Observed,
    Holdout,
    LeftAlone,
}

/// How a conversation goes on after the upstream refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recovery {
    /// The upstream drops the reasoning that no longer fits.
    DropUnbound,
    /// We leave out the reasoning of replies that we do not know.
    StripUnknown,
    /// The upstream lacks something that we added, so we add nothing.
    Untouched,
    /// The upstream refuses to be asked for a stream's usage.
    WithoutUsage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub message: Bytes,
    pub needs: Features,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    pub slots: Vec<Slot>,
}

/// A block of a model turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Slot {
    /// The client has it, and may have edited it on purpose. So only what identifies it is kept.
    Theirs {
        kind: BlockKind,
        /// Its ids, and the hash of its text.
        marks: Vec<Digest>,
        /// The length of its text, to find it at the start of a longer one.
        length: u32,
    },
    Ours {
        piece: ContentBlock,
        answer: Option<Answer>,
    },
}

/// Our result for a hidden call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// It shows no definition, and so holds under any plan.
    pub plain: Bytes,
    pub showing: Option<Showing>,
}

/// The form of an answer that gives the model definitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Showing {
    /// In place of the plain result.
    pub result: Option<Bytes>,
    /// After the results.
    pub message: Option<Bytes>,
    /// The size of the definitions that the provider puts in.
    pub expansion: u32,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Held {
    /// The upstream's id for each of the request's calls.
    pub replies: Vec<String>,
    /// Whether the server holds anything else than it would have directly.
    pub rewritten: bool,
    /// The id that the client's request continued.
    pub previous: Option<String>,
    /// The hash of the client's history, with this reply.
    pub lead: Digest,
    /// Where the client's own tools are stored.
    pub toolset: Option<Digest>,
    pub view: View,
    /// Results that must join the client's in its next request.
    pub pending: Vec<Answer>,
    /// Whether a server tool's call is still to be run, so that only results may follow.
    pub awaits_server: bool,
    /// Whether the client has set any breakpoint in the thread.
    pub marked: bool,
    /// Whether it was the client that turned off the provider's own breakpoint.
    pub explicit_only: bool,
    /// A thread must keep the betas of its first request.
    pub features: Features,
    pub used: Vec<Arc<str>>,
    /// The items on the server that the client must not be shown.
    pub ours: Vec<Digest>,
    pub dispatcher: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    /// The hidden turns, whole.
    pub rounds: Vec<Round>,
    pub marks: Vec<MarkerEdit>,
}

impl Key {
    /// Where the first write wins, a finished reply cannot replace what was stored of it so far, and has its own key.
    #[must_use]
    pub fn finished(self) -> Self {
        if self.shared { Self { material: self.material.tagged("finished"), ..self } } else { self }
    }
}

impl Entry {
    /// Whether the upstream saw anything that the client's history does not hold.
    pub fn is_edited(&self) -> bool {
        !self.notices.is_empty() || self.hides_turns()
    }

    pub fn hides_turns(&self) -> bool {
        self.slots().any(|slot| matches!(slot, Slot::Ours { .. }))
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.rounds.iter().flat_map(|round| &round.slots)
    }

    /// The tools that were loaded on the way to this reply.
    pub fn loaded(&self) -> impl Iterator<Item = &Arc<str>> {
        let shown = self.rounds.iter().flat_map(Round::answers).filter_map(|answer| answer.showing.as_ref());
        let changes = shown.flat_map(|showing| &showing.changes);
        changes.filter_map(|change| if let Change::Loaded { name, .. } = change { Some(name) } else { None })
    }

    /// The tool calls that the client has had, with this reply's.
    pub fn calls(&self) -> u32 {
        self.state.calls
            + self.slots().filter(|slot| matches!(slot, Slot::Theirs { kind, .. } if kind.is_client_call())).count()
                as u32
    }
}

impl Round {
    pub fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.slots.iter().filter_map(|slot| if let Slot::Ours { answer, .. } = slot { answer.as_ref() } else { None })
    }
}

impl Slot {
    pub fn is(&self, wanted: BlockKind, mark: Digest) -> bool {
        matches!(self, Self::Theirs { kind, marks, .. } if *kind == wanted && marks.contains(&mark))
    }
}

impl Recovery {
    /// The header's value, for one that loses reasoning.
    pub fn code(self) -> Option<&'static str> {
        match self {
            Self::DropUnbound => Some("drop_block"),
            Self::StripUnknown => Some("reasoning_removed"),
            Self::Untouched | Self::WithoutUsage => None,
        }
    }
}

impl Standing {
    pub fn treatment(self) -> Treatment {
        match self {
            Self::Passed => Treatment::Passed,
            Self::Optimized => Treatment::Optimized,
            Self::Observed => Treatment::Observed,
            Self::Holdout => Treatment::Holdout,
            Self::LeftAlone => Treatment::LeftAlone,
        }
    }
}
