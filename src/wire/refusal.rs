//! Reads what an upstream's 400 says went wrong.

/// What a 400 says went wrong, where we may have had a hand in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamErrorKind {
    /// Reasoning is signed against another prefix.
    Unbound,
    /// Reasoning has lost its neighbours.
    Unpaired,
    /// A field that only we would have added.
    Unsupported(&'static str),
    UsageUnsupported,
}

impl UpstreamErrorKind {
    pub fn read(body: &[u8]) -> Option<Self> {
        let says = |words: &str| memchr::memmem::find(body, words.as_bytes()).is_some();
        if says("bound to a different conversation") {
            return Some(Self::Unbound);
        }
        if ["latest assistant message cannot be modified", "was provided without its required"].into_iter().any(says) {
            return Some(Self::Unpaired);
        }
        if says("stream_options") || says("include_usage") {
            return Some(Self::UsageUnsupported);
        }
        [
            "defer_loading",
            "tool_reference",
            "additional_tools",
            "cache_control",
            "prompt_cache_breakpoint",
            "prompt_cache_options",
        ]
        .into_iter()
        .find(|field| says(field))
        .map(Self::Unsupported)
    }
}
