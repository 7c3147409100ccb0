//! A request goes only to an upstream of the vendor whose key it carries.

use crate::harness::*;

/// The vendor that a request is for, its method and path, and its headers.
type Sample = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const BEARER: (&str, &str) = ("authorization", "Bearer canary");
const X_API_KEY: (&str, &str) = ("x-api-key", "canary");
const VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");
const GOOGLE_KEY: (&str, &str) = ("x-goog-api-key", "canary");

const SAMPLES: [Sample; 26] = [
    ("anthropic", "POST /v1/messages", &[X_API_KEY, VERSION]),
    ("anthropic", "POST /v1/messages/count_tokens", &[BEARER]),
    ("anthropic", "GET /v1/messages/batches", &[BEARER]),
    ("anthropic", "GET /v1/models", &[BEARER, VERSION]),
    ("anthropic", "GET /v1/models", &[("authorization", "Bearer sk-ant-canary")]),
    ("anthropic", "POST /v1/files", &[X_API_KEY]),
    ("anthropic", "GET /api/hello", &[]),
    ("anthropic", "GET /api/usage", &[BEARER, ("user-agent", "claude-cli/3")]),
    ("openai", "POST /v1/chat/completions", &[BEARER]),
    ("openai", "POST /v1/responses", &[BEARER]),
    ("openai", "DELETE /v1/responses/resp_1", &[BEARER]),
    ("openai", "POST /v1/threads/thread_1/messages", &[BEARER]),
    ("openai", "POST /v1/embeddings", &[X_API_KEY]),
    ("openai", "GET /v1/models", &[BEARER]),
    ("openai", "GET /v1/models/ft:gpt-5.5:team::1", &[("api-key", "canary")]),
    ("openai", "POST /v1/files", &[BEARER, X_API_KEY]),
    ("openai", "GET /v9/future", &[BEARER]),
    ("other", "POST /v1beta/models/gemini:generateContent", &[GOOGLE_KEY]),
    ("other", "POST /v1/models/gemini:streamGenerateContent?alt=sse", &[BEARER]),
    ("other", "POST /v1beta/openai/chat/completions", &[BEARER]),
    ("other", "POST /v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict", &[BEARER, VERSION]),
    ("other", "GET /v1/models", &[GOOGLE_KEY]),
    ("other", "GET /v1/files?pageSize=1&key=canary", &[]),
    ("other", "GET /v1/models", &[("authorization", "Bearer AIza-canary")]),
    ("other", "POST /model/m/converse", &[BEARER]),
    ("openai", "GET /api/v1/models", &[("authorization", "Bearer sk-or-canary")]),
];

async fn send(base: &str, (_, line, headers): Sample) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    Http::default().send(method, &format!("{base}{path}"), headers, if method == "POST" { "{}" } else { "" }).await
}

/// A proxy with an upstream of each of these kinds. The path that the provider sees begins with the kind.
fn proxy_for(provider: &Provider, kinds: &[&str]) -> Proxy {
    let mut launch = Launch::built();
    for kind in kinds {
        launch = launch.flags(&["--upstream", &format!("{kind}={}/{kind}", provider.url())]);
    }
    launch.start()
}

#[tokio::test]
async fn a_request_goes_to_its_own_vendor_or_to_a_compatible_server_or_nowhere() {
    let provider = Provider::start().await;
    let setups: [&[&str]; 5] =
        [&["anthropic"], &["openai"], &["anthropic", "openai"], &["compatible"], &["compatible", "anthropic"]];
    for kinds in setups {
        let proxy = proxy_for(&provider, kinds);
        for sample in SAMPLES {
            let response = send(&proxy.url(), sample).await;
            let calls = provider.take_calls();
            let reached: Vec<&str> = calls.iter().filter_map(|call| call.path.split('/').nth(1)).collect();
            let expected = [sample.0, "compatible"].into_iter().find(|kind| kinds.contains(kind));
            assert_eq!(reached, expected.as_slice(), "{sample:?} with {kinds:?}");
            if expected.is_none() {
                let text = response.text();
                assert_eq!(response.status, 404, "{sample:?}");
                assert!(text.contains("--upstream") && !text.contains("canary"), "{text}");
            }
        }
    }
}

#[tokio::test]
async fn the_refusal_has_the_clients_own_form_and_names_the_kind_to_add() {
    let provider = Provider::start().await;
    for (api, stream) in Api::ways() {
        let (missing, present) = if api == Api::Messages { ("anthropic", "openai") } else { ("openai", "anthropic") };
        let proxy = proxy_for(&provider, &[present]);
        let response = greeting(api, stream, &proxy).send().await.unwrap_err().response;
        assert_our_error(api, &response, 404, &format!("kind `{missing}`"));
    }
    assert_eq!(provider.counts().connections, 0);
}

#[tokio::test]
async fn a_prefix_sends_any_request_to_its_upstream() {
    let provider = Provider::start().await;
    let config = format!("[upstreams.mine]\nkind = \"anthropic\"\nurl = \"{}\"\nprefix = \"/mine\"", provider.url());
    let proxy = Launch::built().config(&config).start();
    for sample in SAMPLES {
        send(&(proxy.url() + "/mine"), sample).await;
        assert_eq!(provider.take_calls().len(), 1, "{sample:?}");
    }
}

#[tokio::test]
async fn an_unknown_path_with_no_key_passes_to_the_only_upstream() {
    let provider = Provider::start().await;
    for kind in ["anthropic", "openai"] {
        let proxy = proxy_for(&provider, &[kind]);
        assert_eq!(Http::default().get(&(proxy.url() + "/health")).await.status, 200, "{kind}");
    }
}
