//! What the clouds have in common: each serves several makers' models, through several APIs and in many places.

use crate::wire::Api;
use crate::wire::framing::Framing;
use crate::wire::request::Target;

/// Where in a cloud the settings put an upstream.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// It has passed [`Provider::is_region`](super::Provider::is_region), so it is safe in a host's name.
    pub region: Option<String>,
    /// Whether it is Bedrock's Mantle endpoint, and not its runtime.
    pub is_mantle: bool,
}

/// The API through which a cloud serves a model. The same model caches and loads tools differently in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudApi {
    Messages,
    /// Bedrock's InvokeModel, whose body for Claude is that of Messages.
    Invoke,
    Converse,
    /// Responses and Chat Completions.
    OpenAi,
    Gemini,
}

impl CloudApi {
    pub const COUNT: usize = 5;

    pub fn of(target: &Target) -> Self {
        match target.api {
            Api::Messages if target.framing == Framing::InvokeChunks => Self::Invoke,
            Api::Messages => Self::Messages,
            Api::Converse => Self::Converse,
            Api::Responses | Api::Chat => Self::OpenAi,
            Api::Gemini => Self::Gemini,
        }
    }
}

/// How narrowly a request says where its model may run, which decides its price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Global,
    /// One region, or a geography such as `us`.
    Regional,
    /// AWS GovCloud.
    Government,
}
