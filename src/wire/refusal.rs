//! Reads what an upstream's 400 says went wrong.
//!
//! Providers give these errors no codes, so they are recognised by their words.

/// The optional fields that we add to requests, and that a compatible server may not know.
const ADDED_FIELDS: [&str; 6] = [
    "defer_loading",
    "tool_reference",
    "additional_tools",
    "cache_control",
    "prompt_cache_breakpoint",
    "prompt_cache_options",
];

/// A reason for a 400 that our changes to the request may have caused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamErrorKind {
    /// Reasoning in the history was signed against another prefix.
    Unbound,
    /// Reasoning in the history lacks the blocks that the model wrote with it.
    Unpaired,
    /// The upstream does not accept this field.
    Unsupported(&'static str),
    /// The upstream cannot be asked to report a stream's usage.
    UsageUnsupported,
}

impl UpstreamErrorKind {
    /// Reads the body of a 400. Returns `None` for an error that has nothing to do with us.
    pub fn read(body: &[u8]) -> Option<Self> {
        let says = |words: &str| memchr::memmem::find(body, words.as_bytes()).is_some();
        if says("bound to a different conversation") {
            return Some(Self::Unbound);
        }
        if says("latest assistant message cannot be modified") || says("was provided without its required") {
            return Some(Self::Unpaired);
        }
        if says("stream_options") || says("include_usage") {
            return Some(Self::UsageUnsupported);
        }
        ADDED_FIELDS.into_iter().find(|field| says(field)).map(Self::Unsupported)
    }
}
