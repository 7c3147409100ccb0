//! An upstream that lacks a feature which the proxy uses, and does not say which.

use serde_json::Value;

use super::{super::json::Json, Call, prompt::Refusal};

/// Something that the proxy may add to a request. The provider cannot tell who added it, and refuses a client's too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addition {
    /// `cache_control`, `prompt_cache_breakpoint` or `cachePoint`, anywhere.
    Markers,
    /// A `ttl` on a marker or in `prompt_cache_options`, or `prompt_cache_retention`.
    Lifetimes,
    /// `prompt_cache_options`.
    CacheOptions,
    /// `stream_options`.
    StreamOptions,
    /// A tool with `defer_loading`, or the loader, search or dispatcher among the tools.
    DeferredTools,
    /// A `tool_reference` in a result, or an item that adds definitions. A load that is answered as text is accepted.
    LoadResult,
    /// A system or developer message after the conversation has begun.
    Notices,
    /// The betas for tool changes and for dropping bound reasoning.
    Beta,
}

/// Makes the provider refuse, in vague words, every model call that holds one [`Addition`].
///
/// ```ignore
/// agent_on_vendors()
///     .run(async |fixture| {
///         fixture.provider.refuse(Refusing::new(Addition::DeferredTools).status(422).after_calls(1));
///         fixture.assert_can_call(DEFERRED_TOOL).await;
///         assert_eq!(fixture.provider.counts().refused_additions, 1);
///     })
///     .await;
/// ```
///
/// These refusals count as `refused_additions` and not as `refusals`, so a fixture still fails on any other refusal.
/// A refused [`Call`] has `refused_addition` set, and no prompt. It bills nothing, and uses up no scripted reply.
#[derive(Clone, Debug)]
pub struct Refusing {
    addition: Addition,
    status: u16,
    spared_calls: usize,
    pub(super) key: String,
}

impl Refusing {
    /// Refuses with a 400, from the next call on, whatever the credential.
    pub fn new(addition: Addition) -> Refusing {
        Refusing { addition, status: 400, spared_calls: 0, key: String::new() }
    }

    /// Refuses with this status: 400, 413 or 422.
    pub fn status(self, status: u16) -> Refusing {
        Refusing { status, ..self }
    }

    /// Lets this many model calls pass first, whether or not they hold the addition.
    pub fn after_calls(self, spared_calls: usize) -> Refusing {
        Refusing { spared_calls, ..self }
    }

    /// Applies only to calls whose API key begins with this text.
    pub fn for_key(self, key: &str) -> Refusing {
        Refusing { key: key.into(), ..self }
    }

    /// Counts a model call, and refuses it if it holds the addition.
    pub(super) fn check(&mut self, call: &mut Call, body: &Value) -> Result<(), Refusal> {
        if !call.key().starts_with(&self.key) {
            return Ok(());
        }
        if self.spared_calls > 0 {
            self.spared_calls -= 1;
            return Ok(());
        }
        if !self.addition.is_in(call, body) {
            return Ok(());
        }
        call.refused_addition = Some(self.addition);
        Err(Refusal::new(self.status, None, VAGUE_WORDS))
    }
}

impl Addition {
    pub const ALL: [Addition; 8] = [
        Addition::Markers,
        Addition::Lifetimes,
        Addition::CacheOptions,
        Addition::StreamOptions,
        Addition::DeferredTools,
        Addition::LoadResult,
        Addition::Notices,
        Addition::Beta,
    ];

    pub fn is_in_call(self, call: &Call) -> bool {
        self.is_in(call, &call.json())
    }

    fn is_in(self, call: &Call, body: &Value) -> bool {
        let history = body.get("messages").unwrap_or(&body["input"]);
        match self {
            Addition::Markers => anywhere(body, &|value| MARKERS.iter().any(|name| value[name].is_object())),
            Addition::Lifetimes => {
                body["prompt_cache_retention"].is_string()
                    || body["prompt_cache_options"]["ttl"].is_string()
                    || anywhere(body, &|value| MARKERS.iter().any(|name| value[name]["ttl"].is_string()))
            }
            Addition::CacheOptions => body["prompt_cache_options"].is_object(),
            Addition::StreamOptions => body["stream_options"].is_object(),
            Addition::DeferredTools => anywhere(body.get("tools").unwrap_or(&body["toolConfig"]), &|tool| {
                tool["defer_loading"] == true || tool["name"].text().starts_with("tools__")
            }),
            Addition::LoadResult => anywhere(history, &|value| match value["type"].text() {
                "tool_result" => value["content"].list().iter().any(|part| part["type"] == "tool_reference"),
                kind => matches!(kind, "additional_tools" | "tool_search_output"),
            }),
            Addition::Notices => {
                let is_continued = body["previous_response_id"].is_string() || body["thread"]["type"] == "continue";
                history.list().iter().skip_while(|entry| !is_continued && instructs(entry)).any(instructs)
            }
            Addition::Beta => call.betas().iter().any(|beta| BETAS.iter().any(|stem| beta.starts_with(stem))),
        }
    }
}

fn instructs(entry: &Value) -> bool {
    matches!(entry["role"].text(), "system" | "developer") && entry["type"] != "additional_tools"
}

/// Whether this value, or any object inside it, passes the test.
fn anywhere(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    match value {
        Value::Object(members) => test(value) || members.values().any(|member| anywhere(member, test)),
        Value::Array(items) => items.iter().any(|item| anywhere(item, test)),
        _ => false,
    }
}

const MARKERS: [&str; 3] = ["cache_control", "prompt_cache_breakpoint", "cachePoint"];
const BETAS: [&str; 3] = ["inline-tools-", "mid-conversation-tool-changes-", "thinking-binding-controls-"];
const VAGUE_WORDS: &str = "The request could not be processed.";
