//! What one request teaches the planner.

use std::sync::Arc;

use super::exposure::Exposure;
use super::habits::HabitsSeen;
use super::layout::Layout;
use super::reuse::Tail;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::SharedPrefix;
use crate::cache::estimator::Sample;
use crate::catalog::Catalog;

/// What one request showed, once the upstream had accepted it.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub agent: Digest,
    pub at: Time,
    /// Present if the request began a conversation.
    pub opening: Option<Opening>,
    /// The tools that joined the conversation with this request, after its start.
    pub added: Vec<Arc<str>>,
    /// The cache key of each shared prefix that the prompt has, indexed by [`SharedPrefix`].
    pub shared: [Option<Digest>; SharedPrefix::ALL.len()],
    pub tail: Tail,
    pub habits: HabitsSeen,
    /// The tokens in the prompt.
    pub context: u64,
    /// The number of hidden calls, and the tokens that the model wrote in them.
    pub hidden: (u32, u64),
    pub uses: Vec<FirstUse>,
    /// The rank and the weight of each guess that was made from the user's words.
    pub guesses: Vec<(u8, f32)>,
    /// The dollars that the request cost with our changes, and would have cost without them.
    pub spent: Option<(f64, f64)>,
    pub sample: Option<Sample>,
}

/// How a conversation began.
#[derive(Clone, Debug)]
pub struct Opening {
    pub catalog: Arc<Catalog>,
    /// The hash of the system prompt.
    pub system: Digest,
    /// The hashes of ever longer beginnings of that prompt. There are none for an agent that has a name.
    pub prompt_beginnings: Vec<Digest>,
    /// The planner's choice, if it was asked for one.
    pub layout: Option<Arc<Layout>>,
    /// How each tool of the catalog is presented. It is `None` where a call would not be the model's own choice.
    pub exposures: Vec<Option<Exposure>>,
}

/// A conversation's first call to a tool.
#[derive(Clone, Debug)]
pub struct FirstUse {
    pub tool: Arc<str>,
    /// The tools that the conversation had used before.
    pub after: Vec<Arc<str>>,
    /// The rank of the guess that predicted this call, if one did.
    pub rank: Option<u8>,
    /// `None` if the call was forced, or the tool joined the conversation after its start.
    pub exposure: Option<Exposure>,
}

impl Observation {
    /// Whether this request was the first with a new set of resident tools.
    pub(super) fn changed_plan(&self) -> bool {
        let layout = self.opening.as_ref().and_then(|opening| opening.layout.as_ref());
        layout.is_some_and(|layout| layout.changed)
    }
}
