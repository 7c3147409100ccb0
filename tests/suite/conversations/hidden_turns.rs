//! Several upstream calls make one reply, whatever happens between them.

use super::*;
use crate::support::{At, Fault, Gate, Response, Stop, json::Json, provider::model::BEFORE_LOADING};

#[tokio::test]
async fn a_reply_reports_the_last_calls_input_and_every_calls_output() {
    every_way()
        .run(async |scene| {
            scene.client.habits.marks = true;
            scene.client.system = "Be careful and thorough. ".repeat(300);
            scene.client.say(&task::call(DEFERRED));
            let answer = scene.client.step().await;
            assert_eq!(answer.text.trim(), BEFORE_LOADING.trim());
            assert_eq!(answer.context_tokens(), scene.provider.last_call().bill.prompt());
            assert_eq!(answer.output_tokens(), scene.provider.bill().of("output"));
            assert!(answer.body["usage"]["warmfront"].is_object(), "{}", answer.body["usage"]);
            assert!(scene.client.step().await.body["usage"]["warmfront"].is_null());
        })
        .await;
}

#[tokio::test]
async fn a_count_that_falls_to_zero_does_not_double_the_context() {
    vendor(Api::Messages)
        .run(async |scene| {
            // With every slot for markers taken, the hidden call can only read.
            let part =
                |text: &str| json!({"type": "text", "text": text.repeat(500), "cache_control": {"type": "ephemeral"}});
            scene.client.extra["system"] = json!([part("One. "), part("Two. "), part("Three. "), part("Four. ")]);
            scene.client.say(&task::call(DEFERRED));
            let answer = scene.client.step().await;
            assert_eq!(answer.context_tokens(), scene.provider.last_call().bill.prompt());
        })
        .await;
}

#[tokio::test]
async fn the_metrics_equal_the_providers_bill_with_hidden_calls_included() {
    vendors()
        .run(async |scene| {
            scene.client.habits.skips_usage = true;
            scene.client.system = "Be careful and thorough. ".repeat(300);
            scene.goes_on().await;
            let bill = scene.provider.bill();
            let metrics =
                scene.proxy.metrics_when("four requests", |metrics| metrics.sum("requests_total", &[]) >= 4.0).await;
            for (kind, count) in &bill.tokens {
                assert_eq!(metrics.sum("tokens_total", &[("kind", kind)]), *count as f64, "{kind}");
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
        let proxy = Launch::built().upstream(&provider).config(PINNED).start();
        let mut client = Client::new(api, proxy.address()).streamed(stream).with_tools(catalog::tools(20));
        let outcome = client.run(&task::call(DEFERRED)).await;
        assert_eq!(outcome.called(), [DEFERRED]);
        assert!(outcome.answers[0].body["usage"].is_null(), "{api:?}: {}", outcome.answers[0].body["usage"]);
    }
}

#[tokio::test]
async fn text_reaches_the_client_before_the_call_that_carries_it_ends() {
    every_way()
        .only(|way| way.stream)
        .run(async |scene| {
            let gates = [Gate::new(), Gate::new()];
            scene.script([
                thinks_then([Block::text("Early"), Block::load(&[DEFERRED])])
                    .wait(At::After("Early".into()), &gates[0]),
                Reply::text("Later").wait(At::After("Later".into()), &gates[1]),
            ]);
            scene.client.say("Hello.");
            let request = scene.client.request();
            let opened = scene.client.open(scene.way.api.path(), request.to_string());
            let watch = |body: &[u8]| {
                let seen = ["Early", "Later"].map(|word| String::from_utf8_lossy(body).contains(word));
                gates.iter().zip(seen).filter(|(_, seen)| *seen).for_each(|(gate, _)| gate.open());
                false
            };
            let reading = async { Response::read_until(opened.await, watch).await };
            let response =
                tokio::time::timeout(std::time::Duration::from_secs(30), reading).await.expect("text was held back");
            assert_eq!(scene.client.read(&request, response).unwrap().text.replace('\n', ""), "EarlyLater");
        })
        .await;
}

#[tokio::test]
async fn a_load_beside_real_calls_is_answered_with_the_clients_results() {
    every_way()
        .run(async |scene| {
            let load = || Block::load(&[DEFERRED]);
            let replies = [
                thinks_then([load(), calling(RESIDENT)]),
                thinks_then([calling(RESIDENT), load()]),
                thinks_then([calling(RESIDENT), load(), Block::Thinking, calling("write_file")]),
            ];
            let fresh = scene.client.clone();
            for (number, reply) in replies.into_iter().enumerate() {
                scene.client = fresh.clone();
                scene.script([reply]);
                assert_eq!(scene.client.run(&format!("Case {number}.")).await.called()[0], RESIDENT);
                scene.uses(DEFERRED).await;
                scene.only_grew();
                assert_eq!(scene.provider.take_calls().len(), 4);
            }
        })
        .await;
}

#[tokio::test]
async fn a_load_beside_a_server_tool_leaves_its_blocks_paired() {
    vendors()
        .only(|way| way.api != Api::Chat)
        .run(async |scene| {
            scene.offer_web_search();
            let fresh = scene.client.clone();
            for answered in [true, false] {
                for names in [[DEFERRED, DEFERRED], [DEFERRED, "no_such_tool"]] {
                    scene.client = fresh.clone();
                    scene.script([thinks_then([Block::ServerTool { answered }, Block::load(&names)])]);
                    scene.uses(DEFERRED).await;
                    scene.goes_on().await;
                    scene.only_grew();
                    scene.provider.take_calls();
                }
            }
        })
        .await;
}

#[tokio::test]
async fn a_load_beside_both_a_pending_server_tool_and_a_real_call_works() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.offer_web_search();
            scene.script([thinks_then([
                Block::ServerTool { answered: false },
                Block::load(&[DEFERRED]),
                calling(RESIDENT),
            ])]);
            scene.uses(RESIDENT).await;
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_turn_paused_before_or_after_a_load_can_be_continued() {
    vendor(Api::Messages)
        .run(async |scene| {
            scene.offer_web_search();
            let paused = |answered| thinks_then([Block::ServerTool { answered }]).stop(Stop::PauseTurn);
            scene.script([paused(true), thinks_then([Block::load(&[DEFERRED])]), paused(false), paused(true)]);
            let outcome = scene.client.run(&task::call(DEFERRED)).await;
            let stops: Vec<_> = outcome.answers.iter().map(|answer| answer.stop.as_str()).collect();
            assert_eq!(stops, ["pause_turn", "pause_turn", "pause_turn", "tool_use", "end_turn"]);
            scene.goes_on().await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_reply_that_runs_out_of_tokens_in_a_hidden_turn_says_so_and_can_be_followed() {
    every_way()
        .run(async |scene| {
            let half_load = Block::call("tools__load", r#"{"names":["crm__get"#);
            let scripts = [
                vec![thinks_then([Block::load(&[DEFERRED])]), Reply::text("I was saying").stop(Stop::MaxTokens)],
                vec![thinks_then([Block::text("I was saying"), half_load.clone()]).stop(Stop::MaxTokens)],
                vec![thinks_then([half_load]).stop(Stop::MaxTokens)],
            ];
            let fresh = scene.client.clone();
            for (number, script) in scripts.into_iter().enumerate() {
                scene.client = fresh.clone();
                scene.script(script);
                scene.client.say(&format!("Case {number}."));
                let answer = scene.client.step().await;
                assert!(
                    ["max_tokens", "incomplete", "length"].contains(&answer.stop.as_str()),
                    "case {number}: {}",
                    answer.body
                );
                scene.goes_on().await;
            }
        })
        .await;
}

#[tokio::test]
async fn an_overloaded_hidden_call_is_retried_within_a_stream() {
    vendors()
        .only(|way| way.stream)
        .run(async |scene| {
            let busy = |status| Reply::error(status).header("retry-after-ms", "1").header("retry-after", "0");
            scene.script([Reply::model(), busy(429), busy(529)]);
            scene.uses(DEFERRED).await;
            scene.only_grew();
        })
        .await;
}

#[tokio::test]
async fn a_failed_hidden_call_is_an_error_that_a_retry_gets_past() {
    every_way()
        .run(async |scene| {
            let failures = [
                Reply::error(400),
                Reply::error(500),
                Reply::model().fault(At::Head, Fault::Cut),
                Reply::model().fault(At::Event(3), Fault::Cut),
                Reply::model().fault(At::Event(3), Fault::ErrorEvent),
                Reply::model().fault(At::Event(3), Fault::EndEarly),
            ];
            let fresh = scene.client.clone();
            for (number, failure) in failures.into_iter().enumerate() {
                scene.client = fresh.clone();
                scene.script([Reply::model(), failure]);
                scene.client.say(&format!("Case {number}.\n{}", task::call(DEFERRED)));
                let failure = scene.client.send().await.err().unwrap_or_else(|| panic!("case {number} looked whole"));
                assert!(
                    number > 1 || failure.response.text().contains("A scripted failure."),
                    "case {number}: {failure}"
                );
                assert_eq!(scene.client.finish().await.called(), [DEFERRED]);
            }
            scene.goes_on().await;
        })
        .await;
}

#[tokio::test]
async fn a_request_that_only_warms_the_cache_warms_what_the_next_one_reads() {
    vendors()
        .only(|way| !way.stream && way.api != Api::Chat)
        .run(async |scene| {
            scene.client.habits.marks = true;
            scene.client.system = "Be careful and thorough. ".repeat(300);
            let mut warming = scene.client.clone();
            warming.extra = match scene.way.api {
                Api::Messages => json!({"max_tokens": 0}),
                _ => json!({"prompt_cache_options": {"prewarm": true}}),
            };
            warming.say("Warm up.");
            let body = warming.send().await.unwrap().body;
            assert!(body["content"].list().is_empty() && body["output"].list().is_empty());
            scene.uses(RESIDENT).await;
            assert!(scene.provider.calls()[1].bill.of("cache_read") > 2_000);
        })
        .await;
}
