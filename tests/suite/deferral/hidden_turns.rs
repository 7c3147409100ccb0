//! Several upstream calls make one reply, whatever happens between them.

use crate::harness::*;
use crate::support::provider::model::BEFORE_LOADING;

#[tokio::test]
async fn a_reply_reports_the_last_calls_input_and_every_calls_output() {
    agent_on_every_upstream()
        .run(async |fixture| {
            fixture.client.habits.marks = true;
            fixture.client.system = "Be careful and thorough. ".repeat(300);
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let answer = fixture.client.step().await;
            assert_eq!(answer.text.trim(), BEFORE_LOADING.trim());
            assert_eq!(answer.context_tokens(), fixture.provider.last_call().bill.prompt());
            assert_eq!(answer.output_tokens(), fixture.provider.bill().of("output"));
            assert!(answer.body["usage"]["warmfront"].is_object(), "{}", answer.body["usage"]);
            assert!(fixture.client.step().await.body["usage"]["warmfront"].is_null());
        })
        .await;
}

#[tokio::test]
async fn a_count_that_falls_to_zero_does_not_double_the_context() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            // With every slot for markers taken, the hidden call can only read.
            let part =
                |text: &str| json!({"type": "text", "text": text.repeat(500), "cache_control": {"type": "ephemeral"}});
            fixture.client.extra["system"] = json!([part("One. "), part("Two. "), part("Three. "), part("Four. ")]);
            fixture.client.say(&task::call(DEFERRED_TOOL));
            let answer = fixture.client.step().await;
            assert_eq!(answer.context_tokens(), fixture.provider.last_call().bill.prompt());
        })
        .await;
}

#[tokio::test]
async fn the_metrics_equal_the_providers_bill_with_hidden_calls_included() {
    agent_on_vendors()
        .run(async |fixture| {
            fixture.client.habits.skips_usage = true;
            fixture.client.system = "Be careful and thorough. ".repeat(300);
            fixture.assert_goes_on().await;
            let bill = fixture.provider.bill();
            let metrics = fixture
                .proxy
                .metrics_when("four requests", |metrics| metrics.sum_or_zero("requests_total", &[]) >= 4.0)
                .await;
            for (kind, count) in &bill.tokens {
                assert_eq!(metrics.sum_or_zero("tokens_total", &[("kind", kind)]), *count as f64, "{kind}");
            }
            assert!((metrics.sum("cost_dollars_total", &[]) - bill.dollars).abs() < 1e-9);
            assert_eq!(metrics.sum("hidden_calls_total", &[]), 2.0);
        })
        .await;
}

#[tokio::test]
async fn usage_that_a_server_does_not_report_is_not_invented() {
    for (api, stream) in Api::ways() {
        let provider = Provider::with(Options { compatible: true, no_usage: true, ..Options::default() }).await;
        let proxy = Launch::built().upstream(&provider).config(SERVER_TOOLS_DEFERRED).start();
        let mut client = Client::new(api, proxy.address()).streamed(stream).with_tools(catalog::tools(20));
        let outcome = client.run(&task::call(DEFERRED_TOOL)).await;
        assert_eq!(outcome.called(), [DEFERRED_TOOL]);
        assert!(outcome.answers[0].body["usage"].is_null(), "{api:?}: {}", outcome.answers[0].body["usage"]);
    }
}

#[tokio::test]
async fn text_reaches_the_client_before_the_call_that_carries_it_ends() {
    agent_on_every_upstream()
        .only(|variant| variant.stream)
        .run(async |fixture| {
            let gates = [Gate::new(), Gate::new()];
            fixture.script([
                thinks_then([Block::text("Early"), Block::load(&[DEFERRED_TOOL])])
                    .wait(At::After("Early".into()), &gates[0]),
                Reply::text("Later").wait(At::After("Later".into()), &gates[1]),
            ]);
            fixture.client.say("Hello.");
            let request = fixture.client.request();
            let opened = fixture.client.open(fixture.api.path(), request.to_string());
            let watch = |body: &[u8]| {
                let seen = ["Early", "Later"].map(|word| String::from_utf8_lossy(body).contains(word));
                gates.iter().zip(seen).filter(|(_, seen)| *seen).for_each(|(gate, _)| gate.open());
                false
            };
            let reading = async { Response::read_until(opened.await, watch).await };
            let response =
                tokio::time::timeout(std::time::Duration::from_secs(30), reading).await.expect("text was held back");
            assert_eq!(fixture.client.read(&request, response).unwrap().text.replace('\n', ""), "EarlyLater");
        })
        .await;
}

#[tokio::test]
async fn a_load_beside_real_calls_is_answered_with_the_clients_results() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let load = || Block::load(&[DEFERRED_TOOL]);
            let replies = [
                thinks_then([load(), call_to(RESIDENT_TOOL)]),
                thinks_then([call_to(RESIDENT_TOOL), load()]),
                thinks_then([call_to(RESIDENT_TOOL), load(), Block::Thinking, call_to("write_file")]),
            ];
            let fresh = fixture.client.clone();
            for (number, reply) in replies.into_iter().enumerate() {
                fixture.client = fresh.clone();
                fixture.script([reply]);
                assert_eq!(fixture.client.run(&format!("Case {number}.")).await.called()[0], RESIDENT_TOOL);
                fixture.assert_can_call(DEFERRED_TOOL).await;
                fixture.assert_prompts_only_grew();
                assert_eq!(fixture.provider.take_calls().len(), 4);
            }
        })
        .await;
}

#[tokio::test]
async fn a_load_beside_a_server_tool_leaves_its_blocks_paired() {
    agent_on_vendors()
        .only(|variant| variant.api != Api::Chat)
        .run(async |fixture| {
            fixture.offer_web_search();
            let fresh = fixture.client.clone();
            for answered in [true, false] {
                for names in [[DEFERRED_TOOL, DEFERRED_TOOL], [DEFERRED_TOOL, "no_such_tool"]] {
                    fixture.client = fresh.clone();
                    fixture.script([thinks_then([Block::ServerTool { answered }, Block::load(&names)])]);
                    fixture.assert_can_call(DEFERRED_TOOL).await;
                    fixture.assert_goes_on().await;
                    fixture.assert_prompts_only_grew();
                    fixture.provider.take_calls();
                }
            }
        })
        .await;
}

#[tokio::test]
async fn a_load_beside_both_a_pending_server_tool_and_a_real_call_works() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.offer_web_search();
            fixture.script([thinks_then([
                Block::ServerTool { answered: false },
                Block::load(&[DEFERRED_TOOL]),
                call_to(RESIDENT_TOOL),
            ])]);
            fixture.assert_can_call(RESIDENT_TOOL).await;
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_turn_paused_before_or_after_a_load_can_be_continued() {
    agent_on(Api::Messages)
        .run(async |fixture| {
            fixture.offer_web_search();
            let paused = |answered| thinks_then([Block::ServerTool { answered }]).stop(Stop::PauseTurn);
            fixture.script([paused(true), thinks_then([Block::load(&[DEFERRED_TOOL])]), paused(false), paused(true)]);
            let outcome = fixture.client.run(&task::call(DEFERRED_TOOL)).await;
            let stops: Vec<_> = outcome.answers.iter().map(|answer| answer.stop.as_str()).collect();
            assert_eq!(stops, ["pause_turn", "pause_turn", "pause_turn", "tool_use", "end_turn"]);
            fixture.assert_goes_on().await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_reply_that_runs_out_of_tokens_in_a_hidden_turn_says_so_and_can_be_followed() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let half_load = Block::call("tools__load", r#"{"names":["crm__get"#);
            let scripts = [
                vec![thinks_then([Block::load(&[DEFERRED_TOOL])]), Reply::text("I was saying").stop(Stop::MaxTokens)],
                vec![thinks_then([Block::text("I was saying"), half_load.clone()]).stop(Stop::MaxTokens)],
                vec![thinks_then([half_load]).stop(Stop::MaxTokens)],
            ];
            let fresh = fixture.client.clone();
            for (number, script) in scripts.into_iter().enumerate() {
                fixture.client = fresh.clone();
                fixture.script(script);
                fixture.client.say(&format!("Case {number}."));
                let answer = fixture.client.step().await;
                assert!(
                    ["max_tokens", "incomplete", "length"].contains(&answer.stop.as_str()),
                    "case {number}: {}",
                    answer.body
                );
                fixture.assert_goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn an_overloaded_hidden_call_is_retried_within_a_stream() {
    agent_on_vendors()
        .only(|variant| variant.stream)
        .run(async |fixture| {
            let busy = |status| Reply::error(status).header("retry-after-ms", "1").header("retry-after", "0");
            fixture.script([Reply::model(), busy(429), busy(529)]);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            fixture.assert_prompts_only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_failed_hidden_call_is_an_error_that_a_retry_gets_past() {
    agent_on_every_upstream()
        .run(async |fixture| {
            let failures = [
                Reply::error(401),
                lasting_error(),
                Reply::model().fault(At::Event(3), Fault::Cut),
                Reply::model().fault(At::Event(3), Fault::ErrorEvent),
                Reply::model().fault(At::Event(3), Fault::EndEarly),
            ];
            let fresh = fixture.client.clone();
            // Without a stream, the last two close the connection before a reply, and so the call is retried.
            let count = if fixture.stream { failures.len() } else { failures.len() - 2 };
            for (number, failure) in failures.into_iter().take(count).enumerate() {
                fixture.client = fresh.clone();
                fixture.script([Reply::model(), failure]);
                fixture.client.say(&format!("Case {number}.\n{}", task::call(DEFERRED_TOOL)));
                let failure = fixture.client.send().await.err().unwrap_or_else(|| panic!("case {number} looked whole"));
                assert!(
                    number > 1 || failure.response.text().contains("A scripted failure."),
                    "case {number}: {failure}"
                );
                assert_eq!(fixture.client.finish().await.called(), [DEFERRED_TOOL]);
            }
            fixture.assert_goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_request_that_only_warms_the_cache_warms_what_the_next_one_reads() {
    agent_on_vendors()
        .only(|variant| !variant.stream && variant.api != Api::Chat)
        .run(async |fixture| {
            fixture.client.habits.marks = true;
            fixture.client.system = "Be careful and thorough. ".repeat(300);
            let mut warming = fixture.client.clone();
            warming.extra = match fixture.api {
                Api::Messages => json!({"max_tokens": 0}),
                _ => json!({"prompt_cache_options": {"prewarm": true}}),
            };
            warming.say("Warm up.");
            let body = warming.send().await.unwrap().body;
            assert!(body["content"].list().is_empty() && body["output"].list().is_empty());
            fixture.assert_can_call(RESIDENT_TOOL).await;
            assert!(fixture.provider.calls()[1].bill.of("cache_read") > 2_000);
        })
        .await;
}

#[tokio::test]
async fn counting_tokens_counts_what_would_be_sent() {
    agent_on_vendors()
        .only(|variant| !variant.stream && variant.api != Api::Chat)
        .run(async |fixture| {
            let path =
                if fixture.api == Api::Messages { "/v1/messages/count_tokens" } else { "/v1/responses/input_tokens" };
            for name in [DEFERRED_TOOL, OTHER_DEFERRED_TOOL, "wiki__list_pages"] {
                fixture.client.say(&task::call(name));
                let counted = fixture.client.post(path, &fixture.client.request()).await.json()["input_tokens"].count();
                fixture.provider.take_calls();
                fixture.client.finish().await;
                assert_eq!(counted, fixture.provider.calls()[0].bill.prompt(), "before {name}");
                fixture.client.tools.push(catalog::tool(fixture.client.tools.len() - 2));
            }
        })
        .await;
}
