//! What a route adds around an API: the path, the credential, and the fields that move out of the body or into it.

use serde_json::Value;

use super::{
    super::{Api, Route, json::remove},
    Client,
};

impl Client {
    /// The path and the query of the next request.
    pub fn path(&self) -> String {
        let either = |whole, streamed| if self.stream { streamed } else { whole };
        // boto3 escapes both of these, where Anthropic's SDK escapes only the slash.
        let escaped = self.model.replace(':', "%3A").replace('/', "%2F");
        let Client { model, project, location, .. } = self;
        let publishers = format!("projects/{project}/locations/{location}/publishers");
        let streamed = if self.json_array { "streamGenerateContent" } else { "streamGenerateContent?alt=sse" };
        let generate = either("generateContent", streamed);
        match self.route {
            Route::Vendor(api) => api.path().into(),
            Route::BedrockMessages => format!("/anthropic{}", self.api.path()),
            Route::BedrockResponses | Route::BedrockChat => format!("/openai{}", self.api.path()),
            Route::Invoke => format!("/model/{escaped}/{}", either("invoke", "invoke-with-response-stream")),
            Route::Converse => format!("/model/{escaped}/{}", either("converse", "converse-stream")),
            Route::VertexClaude => {
                format!("/v1/{publishers}/anthropic/models/{model}:{}", either("rawPredict", "streamRawPredict"))
            }
            Route::Gemini => format!("/v1beta/models/{model}:{generate}"),
            Route::VertexGemini => format!("/v1beta1/{publishers}/google/models/{model}:{generate}"),
        }
    }

    pub fn request_headers(&self) -> Vec<(String, String)> {
        let mut headers = vec![("content-type", "application/json".to_owned())];
        match self.route {
            Route::Vendor(Api::Messages) | Route::BedrockMessages => {
                headers.extend([("x-api-key", self.key.clone()), ("anthropic-version", "2023-06-01".into())]);
                if self.habits.server_state {
                    headers.push(("anthropic-beta", "message-threads-2026-08-12".into()));
                }
            }
            Route::Gemini => headers.push(("x-goog-api-key", self.key.clone())),
            _ => headers.push(("authorization", format!("Bearer {}", self.key))),
        }
        let own = self.headers.iter().filter(|(name, _)| self.route != Route::Invoke || name != "anthropic-beta");
        headers.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(own.cloned()).collect()
    }

    /// Changes a Messages request as Anthropic's SDK does for Bedrock and for Vertex.
    pub(super) fn wrap(&self, mut body: Value) -> Value {
        let version = match self.route {
            Route::Invoke => "bedrock-2023-05-31",
            Route::VertexClaude => "vertex-2023-10-16",
            _ => return body,
        };
        remove(&mut body, "model");
        body["anthropic_version"] = version.into();
        if self.route == Route::Invoke {
            remove(&mut body, "stream");
            let lines = self.headers.iter().filter(|(name, _)| name == "anthropic-beta");
            let betas: Vec<_> = lines.flat_map(|(_, line)| line.split(',')).collect();
            if !betas.is_empty() {
                body["anthropic_beta"] = betas.into();
            }
        }
        body
    }

    /// Whether the reply to this request is a stream. Some routes say so in the path.
    pub(super) fn streams(&self, request: &Value) -> bool {
        if self.route.is_aws_native() || self.api == Api::Gemini { self.stream } else { request["stream"] == true }
    }
}
