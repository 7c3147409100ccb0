//! What a conversation draws, beyond its API's own choices, when its route is a cloud's.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::setup::Feature;
use crate::support::{Api, Client, Cloud, Route};

/// The clouds' upstreams, each under a prefix of its own.
pub fn upstreams(url: &str) -> String {
    let region = "region = \"us-east-1\"\n";
    let upstreams = [
        ("aws", "bedrock", region.to_owned()),
        ("aws-deferring", "bedrock", format!("{region}defer = true\n")),
        ("gcp", "vertex", "defer = true\n".into()),
        ("studio", "gemini", "defer = true\n".into()),
    ];
    let table = |(name, kind, settings)| {
        format!("[upstreams.{name}]\nkind = \"{kind}\"\nurl = \"{url}\"\nprefix = \"/{name}\"\n{settings}")
    };
    upstreams.map(table).concat()
}

/// The prefix of the upstream that serves this client.
pub fn prefix(client: &Client) -> &'static str {
    match client.route.cloud() {
        None => "",
        Some(Cloud::Bedrock) if client.api == Api::Converse && !client.model.contains("claude") => "/aws-deferring",
        Some(Cloud::Bedrock) => "/aws",
        Some(Cloud::Vertex) => "/gcp",
        Some(Cloud::AiStudio) => "/studio",
    }
}

/// Draws the model's id and the habits that only a cloud's clients have, and drops those that they cannot have.
pub fn draw_client(random: &mut StdRng, client: &mut Client) {
    let route = client.route;
    let others: &[&str] = match route {
        Route::Invoke => &["us.anthropic.claude-haiku-4-5-20251001-v1:0"],
        Route::VertexClaude => &["claude-haiku-4-5@20251001"],
        Route::Converse => &["us.anthropic.claude-haiku-4-5-20251001-v1:0", NOVA, KIMI],
        Route::Gemini | Route::VertexGemini => &["gemini-3-flash-preview", "gemini-4-argon"],
        _ => &[],
    };
    let mut models = vec![route.model(), route.model(), route.model(), route.other_model()];
    models.extend(others.iter().map(|id| id.to_string()));
    client.model = models.choose(random).expect("a model").clone();
    let mut sometimes = || random.random_bool(0.3);
    if sometimes() {
        client.location = "europe-west1".into();
    }
    client.json_array = sometimes();
    let habits = &mut client.habits;
    habits.like_javascript = sometimes();
    habits.snake_case = sometimes();
    habits.open_api_schemas = sometimes();
    habits.spreads_declarations = sometimes();
    habits.marks &= client.model != KIMI;
    // No cloud has Claude's threads.
    habits.server_state &= route == Route::BedrockResponses;
    if client.api == Api::Gemini && sometimes() {
        client.extra["generationConfig"]["thinkingConfig"]["includeThoughts"] = true.into();
    }
}

/// Whether the route has this feature of its API.
pub fn has(route: Route, feature: Feature) -> bool {
    route.cloud().is_none() || !matches!(feature, Feature::Fallback(_) | Feature::UnstoredTurns | Feature::GlobalMarker)
}

const NOVA: &str = "us.amazon.nova-pro-v1:0";
const KIMI: &str = "moonshotai.kimi-k2.5";
