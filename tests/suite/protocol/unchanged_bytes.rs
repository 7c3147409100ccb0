//! What the proxy does not mean to change keeps its bytes, also in a request that it rewrites.

use crate::harness::*;

const ODD: &str = r#""future" : {"big":123456789012345678901234567890,"real":1.50,"z":"\u00e9\/","a":[ 1e3 ]}"#;

#[tokio::test]
async fn unknown_fields_headers_and_queries_reach_every_upstream_call() {
    agent_on_every_upstream()
        .config(&SERVER_TOOLS_DEFERRED.replace("[tools]", "[tools]\nharmless = [\"*\"]"))
        .run(async |fixture| {
            let format = r#""response_format":{"schema":{"properties":{"reasoning":{},"label":{}}}}"#;
            let mut client = fixture.client.clone().with_header("x-future", "kept");
            client = client
                .with_header("anthropic-beta", "future-2030-01-01")
                .with_header("anthropic-beta", "other-2030-01-01");
            client.say(&task::call(DEFERRED_TOOL));
            let request = client.request();
            let body = request.to_string().replacen('{', &format!("{{{ODD},{format},"), 1);
            let body = body.replace(r#""role":"user""#, &format!(r#""role":"user",{ODD}"#));
            let path = format!("{}?beta=true", client.api.path());
            client.read(&request, Response::read(client.open(&path, body).await).await).unwrap();

            assert_eq!(fixture.provider.calls().len(), 2);
            for call in fixture.provider.calls() {
                assert_eq!(
                    (call.text().matches(ODD).count(), call.text().contains(format)),
                    (2, true),
                    "{}",
                    call.text()
                );
                assert_eq!((call.path.as_str(), call.header("x-future")), (path.as_str(), Some("kept")));
                let betas = format!("{:?}", call.headers.get_all("anthropic-beta").iter().collect::<Vec<_>>());
                assert!(betas.contains("future-2030-01-01") && betas.contains("other-2030-01-01"), "{betas}");
                assert_eq!(call.header("content-length"), Some(call.raw_body.len().to_string().as_str()));
            }
        })
        .await;
}

#[tokio::test]
async fn a_reply_with_nothing_to_hide_keeps_its_bytes() {
    agent_on_every_upstream()
        .only(|variant| variant.api != Api::Responses)
        .run(async |fixture| {
            let blocks = [Block::text("Voilà 東京 🙂"), call_to(RESIDENT_TOOL)];
            fixture.script([thinks_then(blocks).in_chunks_of(3).header("x-future", "kept")]);
            fixture.client.say("Hello.");
            let response = fixture.client.step().await.response;
            assert_eq!(response.text(), String::from_utf8_lossy(&fixture.provider.last_call().reply_body));
            assert_eq!(response.header("x-future"), Some("kept"));
        })
        .await;
}

#[tokio::test]
async fn unknown_blocks_around_a_hidden_turn_reach_the_client_and_go_back() {
    agent_on_every_upstream()
        .only(|variant| variant.api != Api::Chat)
        .run(async |fixture| {
            let unknown = |id: &str| Block::Raw(json!({"type": "future_block", "id": id, "data": [1, 2]}));
            fixture.script([
                Reply::blocks([unknown("first"), Block::Thinking, Block::load(&[DEFERRED_TOOL])]).in_chunks_of(7),
                Reply::blocks([unknown("second"), Block::Thinking, Block::text("Voilà 東京 🙂")]).in_chunks_of(1),
            ]);
            let outcome = fixture.client.run("Hello.").await;
            assert_eq!(outcome.answers[0].body.to_string().matches("future_block").count(), 2);
            assert_eq!(outcome.text(), "Voilà 東京 🙂");
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_compressed_request_is_rewritten_like_a_plain_one() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.say(&task::call(DEFERRED_TOOL));
            fixture.client.send().await.unwrap();
            let plain = fixture.provider.take_calls()[0].prompt().key();
            for encoding in [Encoding::Gzip, Encoding::Zstd] {
                let client = fixture.client.clone().with_header("content-encoding", encoding.name());
                let request = client.request();
                let opened = client.open(client.api.path(), encoding.encode(request.to_string().as_bytes())).await;
                assert_eq!(client.read(&request, Response::read(opened).await).unwrap().calls[0].name, DEFERRED_TOOL);
                assert_eq!(fixture.provider.take_calls()[0].prompt().key(), plain);
            }
        })
        .await;
}

#[tokio::test]
async fn a_compressed_reply_cannot_smuggle_a_load_to_the_client() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.script([Reply::model().encoded(Encoding::Gzip), Reply::model().encoded(Encoding::Zstd)]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
        })
        .await;
}

#[tokio::test]
async fn an_unreadable_body_gets_the_providers_own_error() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.expects_refusals = true;
            fixture.client.say("Hello.");
            let whole = fixture.client.request().to_string();
            for body in
                [&whole[..whole.len() - 1], "", "[]", "{}", r#"{"model":7,"tools":{},"messages":"x","input":7}"#]
            {
                let response = Response::read(fixture.client.open(fixture.api.path(), body.to_owned()).await).await;
                let call = fixture.provider.last_call();
                assert_eq!((call.text().as_str(), response.status, &response.body), (body, 400, &call.reply_body));
            }
        })
        .await;
}

#[tokio::test]
async fn a_lone_surrogate_keeps_its_bytes_and_does_not_switch_the_rewrite_off() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.expects_refusals = true;
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.client.say("Cut here: SURROGATE");
            let body = fixture.client.request().to_string().replace("SURROGATE", r"\ud83d");
            fixture.provider.take_calls();
            let response = Response::read(fixture.client.open(fixture.api.path(), body).await).await;
            let calls = fixture.provider.calls();
            assert!(calls.iter().all(|call| call.text().contains(r"Cut here: \ud83d")));
            assert!(calls[0].text().contains("tools__load"));
            assert_eq!((response.status, &response.body), (400, &fixture.provider.last_call().reply_body));
        })
        .await;
}

#[tokio::test]
async fn an_indented_request_gets_the_same_reply() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            let client = fixture.client_asking(&task::call(TOOL));
            let request = client.request();
            let response = fixture.post(serde_json::to_string_pretty(&request).unwrap().replace('\n', "\r\n")).await;
            assert_eq!(client.read(&request, response).unwrap().calls[0].name, TOOL);
        })
        .await;
}

#[tokio::test]
async fn text_keeps_its_white_space_under_a_plan() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            fixture.provider.script([Reply::text("    return total\n")]);
            assert_eq!(fixture.client_asking("Hello.").step().await.text, "    return total\n");
        })
        .await;
}
