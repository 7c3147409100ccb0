//! One call upstream, of the one or more that a request makes.

use std::sync::Arc;
use std::time::Duration;

use crate::base::codes::codes;
use crate::model::tokens::Tokens;

codes! {
    /// Why a model call is made.
    CallKind {
        /// It is the client's own request, as we have rewritten it.
        #[default]
        First = "first",
        /// The upstream refused the first call, and this is another form of it. Another form of a hidden call is `Hidden`.
        Retry = "retry",
        /// It follows a hidden turn. The client's SDK knows nothing of it, and so cannot retry it.
        Hidden = "hidden",
    }
}

/// What is known of one call once its request has ended.
#[derive(Clone, Debug, Default)]
pub struct UpstreamCall {
    pub kind: CallKind,
    /// The id in the reply's body, cut to 128 bytes. Empty if the call got no reply.
    pub reply_id: String,
    /// `None` if the call was refused, or reported no usage.
    pub tokens: Option<Tokens>,
    pub dollars: Option<f64>,
    /// The tools that the model asked our loader for in this call.
    pub loaded: Vec<Arc<str>>,
    pub transport: Transport,
}

/// What the server saw of a call.
#[derive(Clone, Debug, Default)]
pub struct Transport {
    /// How long after the request's arrival it began.
    pub start: Duration,
    /// The time until the next call began or the request ended. It includes any retries of a hidden call.
    pub duration: Duration,
    /// `None` if no reply came.
    pub status: Option<u16>,
    /// The provider's id for the call, from the reply's headers, cut to 128 bytes. Empty if it gave none.
    pub request_id: String,
}
