//! What a request's path says, and the rules that a cloud puts around an API.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    super::{
        Api, Cloud, Route,
        json::{Json, remove},
    },
    Call,
    prompt::{Checked, require},
};

/// Where a request is addressed.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub route: Route,
    pub action: Action,
    /// The model's id as the client wrote it, in the path or in the body.
    pub model_id: String,
    /// Present where the path, and not the body, asks for a stream.
    pub stream: Option<bool>,
    /// A Gemini stream comes as one JSON array unless the query has `alt=sse`.
    pub is_json_array: bool,
    /// Vertex's location, which is `global` on every other route.
    location: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Generate,
    Compact,
    Count,
}

pub const TOOL_SEARCH_BETA: &str = "tool-search-tool-2025-10-19";

impl Envelope {
    /// The envelope of a POST to this path and query, if a model answers there.
    pub fn of(target: &str) -> Option<Envelope> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Envelope::on_bedrock(path).or_else(|| Envelope::on_google(path, query)).or_else(|| Envelope::on_api_path(path))
    }

    fn new(route: Route, action: Action, model_id: &str, stream: Option<bool>) -> Envelope {
        let model_id = percent_decode_str(model_id).decode_utf8_lossy().into_owned();
        Envelope { route, action, model_id, stream, is_json_array: false, location: "global".into() }
    }

    fn on_bedrock(path: &str) -> Option<Envelope> {
        let (id, operation) = path.strip_prefix("/model/")?.split_once('/')?;
        let (route, action) = match operation {
            // Other vendors' models have bodies of their own, which are not simulated.
            "invoke" | "invoke-with-response-stream" if vendors_name(id).starts_with("claude") => {
                (Route::Invoke, Action::Generate)
            }
            "converse" | "converse-stream" => (Route::Converse, Action::Generate),
            "count-tokens" => (Route::Converse, Action::Count),
            _ => return None,
        };
        Some(Envelope::new(route, action, id, Some(operation.ends_with("-stream"))))
    }

    fn on_google(path: &str, query: &str) -> Option<Envelope> {
        let (parent, rest) = path.split_once("/models/")?;
        let (id, method) = rest.rsplit_once(':')?;
        let is_claude = parent.ends_with("/publishers/anthropic");
        let gemini = if parent.ends_with("/publishers/google") { Route::VertexGemini } else { Route::Gemini };
        let mut envelope = match (is_claude, method) {
            (true, "rawPredict") if id == "count-tokens" => Envelope::new(Route::VertexClaude, Action::Count, "", None),
            (true, "rawPredict" | "streamRawPredict") => Envelope::new(Route::VertexClaude, Action::Generate, id, None),
            (false, "generateContent") => Envelope::new(gemini, Action::Generate, id, Some(false)),
            (false, "streamGenerateContent") => Envelope::new(gemini, Action::Generate, id, Some(true)),
            (false, "countTokens") => Envelope::new(gemini, Action::Count, id, Some(false)),
            _ => return None,
        };
        envelope.is_json_array = !is_claude && !query.split('&').any(|pair| pair == "alt=sse");
        if let Some(location) = parent.split('/').skip_while(|segment| *segment != "locations").nth(1) {
            envelope.location = location.into();
        }
        Some(envelope)
    }

    fn on_api_path(path: &str) -> Option<Envelope> {
        let (api, rest) = api_in(path)?;
        let action = match rest {
            "" => Action::Generate,
            "/compact" => Action::Compact,
            "/count_tokens" | "/input_tokens" => Action::Count,
            _ => return None,
        };
        Some(Envelope::new(Route::Vendor(api), action, "", None))
    }

    /// Checks the envelope's own rules, and leaves `model` and `stream` in the body as the vendor's API has them.
    pub fn open(&mut self, call: &mut Call, body: &mut Value) -> Checked {
        let is_named_in_path = !self.model_id.is_empty();
        if !is_named_in_path {
            self.model_id = body["model"].text().into();
        }
        // Bedrock serves the vendors' own paths too, and only its ids tell it from them.
        if on_bedrock_id(&self.model_id) {
            self.route = match self.route {
                Route::Vendor(Api::Messages) => Route::BedrockMessages,
                Route::Vendor(Api::Responses) => Route::BedrockResponses,
                Route::Vendor(Api::Chat) => Route::BedrockChat,
                other => other,
            };
        }
        if self.route.cloud().is_none() {
            return Ok(());
        }
        let name = vendors_name(&self.model_id);
        match self.route {
            Route::Invoke => open_invoke(call, body, &name)?,
            Route::VertexClaude if is_named_in_path => {
                require!(body.get("model").is_none(), "model: Extra inputs are not permitted");
                take_version(body, "vertex-2023-10-16")?;
                require!(body.get("anthropic_beta").is_none(), "anthropic_beta: Extra inputs are not permitted");
            }
            Route::Converse => call.body_betas = Some(strings(&body["additionalModelRequestFields"]["anthropic_beta"])),
            _ => {}
        }
        if matches!(self.route.api(), Api::Messages | Api::Converse) {
            self.check_claude_features(call, body)?;
        }
        if self.route.api() != Api::Gemini {
            body["model"] = name.into();
            if let Some(stream) = self.stream {
                body["stream"] = stream.into();
            }
        }
        Ok(())
    }

    /// Turns Bedrock's CountTokens into the request that it wraps.
    pub fn unwrap_count(&mut self, body: &mut Value) -> Checked {
        use base64::prelude::{BASE64_STANDARD, Engine};
        if self.route != Route::Converse || self.action != Action::Count {
            return Ok(());
        }
        require!(self.model_id.starts_with("anthropic."), "The provided model doesn't support counting tokens.");
        let mut input = body["input"].take();
        if let Some(encoded) = input["invokeModel"]["body"].as_str() {
            self.route = Route::Invoke;
            *body = serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).unwrap_or_default();
            require!(!defers(body), "tools.0.custom.defer_loading: Extra inputs are not permitted");
        } else {
            *body = remove(&mut input, "converse").unwrap_or_default();
        }
        require!(body.is_object(), "The input must hold a request.");
        Ok(())
    }

    fn check_claude_features(&self, call: &Call, body: &Value) -> Checked {
        for field in ["thread", "fallbacks", "diagnostics"] {
            require!(body.get(field).is_none(), "{field}: Extra inputs are not permitted");
        }
        let betas = call.betas();
        for beta in &betas {
            let is_refused = FIRST_PARTY_BETAS.iter().any(|stem| beta.starts_with(stem))
                || (self.route == Route::Converse && *beta == TOOL_SEARCH_BETA);
            require!(!is_refused, "Unexpected value(s) `{beta}` for the `anthropic-beta` header.");
        }
        let needs_beta = matches!(self.route, Route::Invoke | Route::VertexClaude) && defers(body);
        require!(
            !needs_beta || betas.contains(TOOL_SEARCH_BETA),
            "tools.0.custom.defer_loading: Extra inputs are not permitted"
        );
        Ok(())
    }

    /// What this region costs, as a multiple of the vendor's own price.
    pub fn price_factor(&self) -> f64 {
        let name = vendors_name(&self.model_id);
        let is_regional = match self.route.cloud() {
            Some(Cloud::Bedrock) if self.model_id.contains("us-gov.") => return 1.2,
            Some(Cloud::Bedrock) => {
                let is_global = self.model_id.contains("global.") || self.model_id.contains(APPLICATION_PROFILE);
                !is_global && (name.starts_with("claude") || name.starts_with("gpt"))
            }
            Some(Cloud::Vertex) => {
                let is_new_flash = name.starts_with("gemini-3.") && name.contains("flash");
                self.location != "global"
                    && (name.starts_with("claude") || name.starts_with("gemini-4") || is_new_flash)
            }
            Some(Cloud::AiStudio) | None => false,
        };
        if is_regional { 1.1 } else { 1.0 }
    }
}

/// The API whose own path this is, and what follows its name.
pub fn api_in(path: &str) -> Option<(Api, &str)> {
    let endpoints = [("/messages", Api::Messages), ("/responses", Api::Responses), ("/chat/completions", Api::Chat)];
    endpoints.into_iter().find_map(|(name, api)| Some((api, path.split_once(name)?.1)))
}

/// The vendor's name for a cloud's id, such as `us.anthropic.claude-haiku-4-5-20251001-v1:0`.
pub fn vendors_name(id: &str) -> String {
    let id = percent_decode_str(id).decode_utf8_lossy();
    // Such a profile does not name its model. Here each one stands for the usual Claude, at the global price.
    if id.contains(APPLICATION_PROFILE) {
        return Api::Messages.model().into();
    }
    let after_vendor = BEDROCK_VENDORS.iter().find_map(|vendor| Some(id.split_once(vendor)?.1));
    let name = after_vendor.unwrap_or(&id);
    name.split("-v1").next().unwrap_or(name).replace('@', "-")
}

fn on_bedrock_id(id: &str) -> bool {
    BEDROCK_VENDORS.iter().any(|vendor| id.contains(vendor))
}

fn open_invoke(call: &mut Call, body: &mut Value, model: &str) -> Checked {
    take_version(body, "bedrock-2023-05-31")?;
    let betas = remove(body, "anthropic_beta");
    require!(betas.as_ref().is_none_or(Value::is_array), "anthropic_beta: Input should be a valid list");
    call.body_betas = Some(strings(&betas.unwrap_or_default()));
    let is_recent = RECENT_CLAUDE.iter().any(|stem| model.starts_with(stem));
    for field in body.as_object().into_iter().flat_map(|members| members.keys()) {
        // A field that begins with `future` stands for one that Bedrock has gained and the proxy does not know.
        let is_known = INVOKE_FIELDS.contains(&field.as_str())
            || field.starts_with("future")
            || (field == "cache_control" && is_recent);
        require!(is_known, "{field}: Extra inputs are not permitted");
    }
    require!(body["max_tokens"].is_u64(), "max_tokens: Field required");
    Ok(())
}

fn take_version(body: &mut Value, older: &str) -> Checked {
    let version = remove(body, "anthropic_version").unwrap_or_default();
    require!(version == older || version == "2026-10-21", "anthropic_version: {version} is not a valid version");
    Ok(())
}

fn defers(body: &Value) -> bool {
    body["tools"].list().iter().any(|tool| tool.get("defer_loading").is_some())
}

fn strings(list: &Value) -> Vec<String> {
    list.list().iter().map(|item| item.text().to_owned()).collect()
}

const APPLICATION_PROFILE: &str = "application-inference-profile/";
const BEDROCK_VENDORS: [&str; 7] = ["anthropic.", "openai.", "amazon.", "meta.", "moonshotai.", "moonshot.", "writer."];
/// The models that take a marker at the top of an InvokeModel request.
const RECENT_CLAUDE: [&str; 6] =
    ["claude-opus-4-7", "claude-opus-4-8", "claude-opus-5", "claude-sonnet-5", "claude-haiku-5", "claude-fable"];
const FIRST_PARTY_BETAS: [&str; 5] =
    ["advanced-tool-use-", "cache-diagnosis", "message-threads-", "prompt-caching-scope-", "server-side-fallback-"];
const INVOKE_FIELDS: [&str; 15] = [
    "max_tokens",
    "messages",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "temperature",
    "top_p",
    "top_k",
    "stop_sequences",
    "metadata",
    "output_config",
    "output_format",
    "context_management",
    "compaction",
];
