//! Which upstream gets each of the clouds' paths, what it costs there, and what we add to it.

use super::mock::*;
use crate::harness::*;

const PROFILE: &str = "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Aapplication-inference-profile%2Fa1b2";
const TOOL_SEARCH: &str = "tool-search-tool-2025-10-19";

#[tokio::test]
async fn each_path_reaches_its_own_cloud_and_is_priced_for_its_place() {
    let mock = Mock::start().await;
    let proxy = mock.proxy(&format!("{OBSERVE}{}{}", mock.upstream("anthropic"), mock.upstream("openai")));
    let gemini_on_vertex = |location: &str| {
        format!("/v1beta1/projects/p/locations/{location}/publishers/google/models/gemini-4-neon:generateContent")
    };
    for (path, key, upstream, list_price) in [
        (CONVERSE, "dummy", "bedrock", 4.0),
        (INVOKE, "dummy", "bedrock", 4.0),
        ("/model/eu.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke", "ABSK1", "bedrock", 1.1),
        ("/model/us-gov.anthropic.claude-opus-5-5/converse", "ABSK1", "bedrock", 4.8),
        ("/model/us.amazon.nova-pro-v1:0/converse", "", "bedrock", 0.8),
        (&format!("{PROFILE}/invoke"), "ABSK1", "bedrock", 4.0),
        ("/anthropic/v1/messages", "dummy", "bedrock", 4.4),
        ("/openai/v1/responses", "ABSK1", "bedrock", 2.2),
        (&claude_on_vertex("p", "global"), "ya29.1", "vertex", 4.0),
        (&claude_on_vertex("p", "us-east5"), "dummy", "vertex", 4.4),
        (&gemini_on_vertex("global"), "ya29.1", "vertex", 3.0),
        (&gemini_on_vertex("eu"), "ya29.1", "vertex", 3.3),
        (GEMINI, "AIza1", "gemini", 3.0),
        ("/v1/models/gemini-4-neon:generateContent?key=dummy", "", "gemini", 3.0),
    ] {
        let spent = async || proxy.metrics().await.sum_or_zero("cost_dollars_total", &[("upstream", upstream)]);
        let before = spent().await;
        assert_eq!(greet(&proxy, path, key).await.status, 200, "{path}");
        let received = mock.last();
        assert_eq!((received.target(), received.json()), (path, prompt(path, 5, &[])));
        assert_eq!(received.header("authorization").unwrap_or("Bearer "), format!("Bearer {key}"));
        let price = (spent().await - before) * 1e6 / TOKENS as f64;
        assert!((price - list_price).abs() < 1e-6, "{path}: {price}");
    }
}

#[tokio::test]
async fn a_cloud_gets_no_request_that_is_meant_for_another() {
    let mock = Mock::start().await;
    let vertex = claude_on_vertex("p", "global");
    for kind in ["bedrock", "vertex", "gemini"] {
        let proxy = Launch::built().config(&mock.upstream(kind)).start();
        for (owner, path, key) in [
            ("anthropic", "/v1/messages", "dummy"),
            ("anthropic", "/anthropic/v1/messages", "sk-ant-1"),
            ("openai", "/v1/responses", "sk-1"),
            ("openai", "/v1/files", "dummy"),
            ("bedrock", CONVERSE, "dummy"),
            ("vertex", &vertex, "dummy"),
            ("gemini", GEMINI, "dummy"),
        ] {
            let expected = if owner == kind { 200 } else { 404 };
            assert_eq!(greet(&proxy, path, key).await.status, expected, "{path} on {kind}");
        }
    }
    assert_eq!(mock.received().len(), 3);
}

#[tokio::test]
async fn a_vertex_path_with_no_version_is_given_one() {
    let mock = Mock::start().await;
    let whole = claude_on_vertex("p", "global");
    for base in ["", "/v1"] {
        let proxy = Launch::built().flags(&["--upstream", &format!("vertex={}{base}", mock.url())]).start();
        assert_eq!(greet(&proxy, &whole["/v1".len()..], "").await.status, 200);
        assert_eq!(mock.last().target(), whole);
    }
}

#[tokio::test]
async fn tools_are_deferred_by_default_only_where_the_model_is_known_to_cope() {
    let mock = Mock::start().await;
    let by_default = mock.proxy(ALL_DEFERRED);
    let asked = mock.proxy(&format!("{ALL_DEFERRED}[[agents]]\nmatch = '*'\ndefer = true"));
    let vertex = claude_on_vertex("p", "global");
    let [natively, by_dispatcher, not] = [(true, false), (true, true), (false, false)];
    for (path, usual, if_asked) in [
        (INVOKE, natively, natively),
        ("/anthropic/v1/messages", natively, natively),
        ("/openai/v1/responses", natively, natively),
        (&vertex, natively, natively),
        ("/model/us.anthropic.claude-sonnet-4-20250514-v1:0/invoke", not, not),
        (CONVERSE, by_dispatcher, by_dispatcher),
        ("/model/us.amazon.nova-pro-v1:0/converse", not, by_dispatcher),
        (GEMINI, not, by_dispatcher),
    ] {
        for (proxy, expected) in [(&by_default, usual), (&asked, if_asked)] {
            assert_eq!(post(proxy, path, "dummy", &prompt(path, 500, &["a__one", "a__two"])).await.status, 200);
            let body = mock.last().body;
            assert_eq!((body.contains("\"tools__load\""), body.contains("\"tools__call\"")), expected, "{path}");
        }
    }
}

#[tokio::test]
async fn a_request_that_defers_asks_for_the_beta_where_its_cloud_looks_for_it() {
    let mock = Mock::start().await;
    let proxy = mock.proxy(&format!("{ALL_DEFERRED}{}", mock.upstream("anthropic")));
    let sent = async |path: &str, body: &Value| {
        post(&proxy, path, "dummy", body).await;
        (mock.last().header("anthropic-beta").map(str::to_owned), mock.last().json()["anthropic_beta"].clone())
    };
    let with_tools = |path: &str| prompt(path, 500, &["a__one", "a__two"]);
    for path in ["/anthropic/v1/messages", &claude_on_vertex("p", "global")] {
        assert_eq!(sent(path, &with_tools(path)).await, (Some(TOOL_SEARCH.into()), Value::Null));
        assert_eq!(sent(path, &prompt(path, 5, &[])).await, (None, Value::Null));
    }
    let mut body = with_tools("/v1/messages");
    body["model"] = "claude-opus-5-5".into();
    assert_eq!(sent("/v1/messages", &body).await, (None, Value::Null));

    let mut body = with_tools(INVOKE);
    assert_eq!(sent(INVOKE, &body).await, (None, json!([TOOL_SEARCH])));
    for theirs in [json!(["own"]), json!(["own", TOOL_SEARCH])] {
        body["anthropic_beta"] = theirs;
        assert_eq!(sent(INVOKE, &body).await, (None, json!(["own", TOOL_SEARCH])));
    }
}

#[tokio::test]
async fn converse_gets_cache_points_only_where_a_known_model_takes_them() {
    let mock = Mock::start().await;
    let proxy = mock.proxy(ALL_RESIDENT);
    for (model, takes_points) in [
        ("/model/us.anthropic.claude-opus-5-5", true),
        ("/model/us.amazon.nova-pro-v1:0", true),
        ("/model/global.openai.gpt-5.6-terra", false),
        ("/model/meta.llama4-maverick-17b-instruct-v1:0", false),
        (PROFILE, false),
    ] {
        let path = format!("{model}/converse");
        for tokens in [3000, 3001, 3002] {
            // Only the tools stay the same, which makes their end the best place for a point.
            let mut body = prompt(&path, 3000, &["one", "two"]);
            body["system"][0]["text"] = format!("{tokens} {}", prose(tokens)).into();
            post(&proxy, &path, "dummy", &body).await;
            let sent = mock.last();
            assert_eq!(sent.body.contains("cachePoint"), takes_points, "{model}");
            if model.contains("nova") {
                assert!(!sent.json()["toolConfig"].to_string().contains("cachePoint") && !sent.body.contains("ttl"));
            }
        }
    }
}

#[tokio::test]
async fn what_cannot_be_held_to_a_policy_is_refused_in_the_clouds_own_form() {
    let mock = Mock::start().await;
    let policy = "[[policies]]\ndeny = ['*delete*']\n";
    let prefixed = format!("[upstreams.second]\nkind = 'bedrock'\nurl = '{}'\nprefix = '/aws'", mock.url());
    let (held, free) = (mock.proxy(&format!("{policy}{prefixed}")), mock.proxy(&prefixed));
    let tools = json!({"tools": [{"name": "delete"}]});
    for (path, body) in [
        ("/model/mistral.mistral-large-2407-v1:0/invoke", &tools),
        ("/aws/model/mistral.mistral-large-2407-v1:0/invoke-with-response-stream", &tools),
        ("/model/m/count-tokens", &json!({"input": {"converse": {"toolConfig": tools}}})),
        ("/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprompt%2FABC/converse", &json!({"promptVariables": {}})),
        ("/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprompt%2FABC/invoke", &json!({})),
        ("/model/m/converse", &json!({"additionalModelRequestFields": {"mcp_servers": []}})),
        ("/v1/projects/p/locations/global/reasoningEngines/1:query", &json!({})),
        ("/v1beta/openai/chat/completions", &json!({"extra_body": {"google": {"cached_content": "cachedContents/1"}}})),
        ("/async-invoke", &json!({})),
        ("/v1beta/interactions", &json!({"agent": "researcher"})),
        ("/v1beta/cachedContents", &tools),
        ("/v1beta/models/gemini-4-neon:countTokens", &json!({"generateContentRequest": tools})),
        ("/v1beta/models/gemini-4-neon:batchGenerateContent", &json!({})),
        (GEMINI, &json!({"cachedContent": "cachedContents/1", "contents": []})),
        ("/v1/projects/p/locations/global/batchPredictionJobs", &json!({})),
        ("/v1/projects/p/locations/global/publishers/mistralai/models/m:rawPredict", &tools),
    ] {
        let before = mock.received().len();
        let response = post(&held, path, "dummy", body).await;
        assert_eq!((response.status, mock.received().len()), (403, before), "{path}");
        if path.contains("/openai/") {
            assert!(response.text().contains("policy"), "{path}");
        } else if path.starts_with("/v1") {
            assert_eq!(response.json()["error"]["status"], "PERMISSION_DENIED", "{path}");
        } else {
            assert!(response.json()["message"].as_str().unwrap().contains("policy"), "{path}");
            assert_eq!(response.header("x-amzn-errortype"), Some("AccessDeniedException"));
        }
        assert_eq!(post(&free, path, "dummy", body).await.status, 200, "{path}");
        assert_eq!(&mock.last().json(), body);
    }
}

#[tokio::test]
async fn a_stored_response_on_bedrock_hides_our_tools_whichever_model_wrote_it() {
    let id = "resp_0123456789abcdef0123";
    for model in ["openai.gpt-5.6-terra", "moonshot.kimi-k2-thinking"] {
        let stored = parking_lot::Mutex::new(Value::Null);
        let mock = Mock::answering(move |request, earlier| {
            if earlier == 0 {
                let tools = &request.json()["tools"];
                *stored.lock() =
                    json!({"id": id, "object": "response", "status": "completed", "output": [], "tools": tools});
            }
            Canned::json(200, &stored.lock())
        })
        .await;
        let proxy = mock.proxy(&format!("{ALL_DEFERRED}[[agents]]\nmatch = '*'\ndefer = true"));
        let mut body = prompt("/v1/responses", 500, &["a__one", "a__two"]);
        body["model"] = model.into();
        post(&proxy, "/v1/responses", "ABSK1", &body).await;
        assert!(mock.last().body.contains("tools__load"));
        let url = format!("{}/v1/responses/{id}", proxy.url());
        let fetched = Http::default().send("GET", &url, &[("authorization", "Bearer ABSK1")], "").await;
        assert!(fetched.status == 200 && !fetched.text().contains("tools__load"), "{model}: {}", fetched.text());
    }
}

#[tokio::test]
async fn vertex_counts_the_prompt_that_we_would_send_and_that_is_free() {
    let mock = Mock::answering(|_, _| Canned::json(200, &json!({"input_tokens": 7}))).await;
    let proxy = mock.proxy(ALL_DEFERRED);
    let path = claude_on_vertex("p", "global").replace("claude-opus-5-5", "count-tokens");
    let mut body = prompt(&path, 500, &["a__one", "a__two"]);
    body["model"] = "claude-opus-5-5".into();
    assert_eq!(post(&proxy, &path, "dummy", &body).await.json(), json!({"input_tokens": 7}));
    assert!(mock.last().body.contains("tools__load"));
    assert_eq!(mock.last().header("anthropic-beta"), Some(TOOL_SEARCH));
    assert_eq!(proxy.metrics().await.sum_or_zero("cost_dollars_total", &[]), 0.0);
}

#[tokio::test]
async fn a_policy_sees_tools_in_nested_lists_and_lets_a_file_be_uploaded() {
    let mock = Mock::start().await;
    let proxy = mock.proxy("[[policies]]\ndeny = ['*delete*']\n");
    let mut body = prompt(GEMINI, 0, &[]);
    body["tools"] = json!([[{"functionDeclarations": [[{"name": "delete"}], {"name": "read"}]}]]);
    assert_eq!(post(&proxy, GEMINI, "dummy", &body).await.status, 200);
    assert_eq!(mock.last().json()["tools"], json!([{"functionDeclarations": [{"name": "read"}]}]));

    let url = proxy.url() + "/upload/v1beta/files?upload_id=1";
    let upload = Http::default().send("POST", &url, &[("x-goog-api-key", "dummy")], "not JSON").await;
    assert_eq!((upload.status, &*mock.last().body), (200, "not JSON"));
}
