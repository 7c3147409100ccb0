//! What a cloud's stream holds when something goes wrong, is slow, or is denied.

use crate::harness::*;

fn streaming_agent() -> Matrix {
    agent_on_clouds().streamed(true)
}

fn loading() -> Reply {
    Reply::blocks([Block::text("One moment."), Block::load(&[DEFERRED_TOOL])])
}

async fn stream_after(fixture: &Fixture, replies: impl IntoIterator<Item = Reply>) -> Response {
    fixture.script(replies);
    fixture.post(fixture.client_asking("Hello.").request().to_string()).await
}

#[tokio::test]
async fn the_error_of_a_hidden_call_ends_the_stream_in_the_routes_own_form() {
    streaming_agent()
        .run(async |fixture| {
            let response = stream_after(fixture, [loading(), Reply::error(403)]).await;
            let text = response.text();
            assert_eq!((response.status, &response.cut), (200, &None));
            if fixture.route.is_aws_native() {
                assert!(text.contains(":exception-type"), "{text}");
            } else if fixture.client.json_array {
                assert_eq!(response.json().list().last().unwrap()["error"]["code"], 403);
            } else {
                assert!(text.trim_end().lines().last().unwrap().contains("\"error\""), "{text}");
            }
        })
        .await;
}

#[tokio::test]
async fn a_binary_stream_that_is_cut_between_frames_ends_in_an_exception() {
    for mode in ["", OBSERVE] {
        streaming_agent()
            .only(|variant| variant.route.is_aws_native())
            .config(mode)
            .run(async |fixture| {
                for fault in [Fault::EndEarly, Fault::Cut] {
                    let text =
                        stream_after(fixture, [Reply::text("Hello there.").fault(At::Event(2), fault)]).await.text();
                    assert!(text.contains("internalServerException") && text.contains("warmfront"), "{text}");
                }
            })
            .await;
    }
}

#[tokio::test]
async fn a_client_reads_past_the_keep_alives_of_a_slow_hidden_call() {
    streaming_agent()
        .only(|variant| variant.route.is_aws_native() || variant.api == Api::Gemini)
        .run(async |fixture| {
            let gate = Gate::new();
            fixture.script([loading(), reply_calling(DEFERRED_TOOL).wait(At::Head, &gate)]);
            let mut client = fixture.client_asking("Hello.");
            let (answer, ()) = tokio::join!(client.step(), async {
                gate.reached_by(1).await;
                tokio::time::sleep(Duration::from_millis(1300)).await;
                gate.open();
            });
            assert_eq!(answer.calls[0].name, DEFERRED_TOOL);
        })
        .await;
}

#[tokio::test]
async fn a_stream_may_be_cut_into_chunks_anywhere() {
    streaming_agent()
        .run(async |fixture| {
            fixture.script([loading().in_chunks_of(7), reply_calling(DEFERRED_TOOL).in_chunks_of(1)]);
            assert_eq!(fixture.client.run("Hello.").await.called(), [DEFERRED_TOOL]);
        })
        .await;
}

#[tokio::test]
async fn a_denied_tool_is_neither_offered_nor_called() {
    agent_on_clouds()
        .config("policies = [{ deny = [\"write_file\"] }]\ntools.resident = [\"*\"]\n")
        .run(async |fixture| {
            fixture.script([Reply::blocks([call_to("write_file"), call_to(RESIDENT_TOOL)])]);
            assert!(!fixture.client.run("Hello.").await.called().contains(&"write_file"));
            assert!(!fixture.provider.calls()[0].text().contains("write_file"));
        })
        .await;
}

#[tokio::test]
async fn a_miss_has_its_reason() {
    proxy_with("")
        .on_clouds()
        .streamed(false)
        .run(async |fixture| {
            fixture.client.system += &prose(6000);
            fixture.client_asking("Hello.").step().await;
            fixture.client.system.insert_str(0, "Today is Tuesday.\n");
            let response = fixture.client_asking("Hello.").step().await.response;
            assert_eq!(response.header("x-warmfront-miss"), Some("system_changed"));
        })
        .await;
}

#[tokio::test]
async fn bedrocks_metrics_agree_with_the_usage_when_the_last_call_caches_nothing() {
    streaming_agent()
        .routes(&[Route::Invoke])
        .run(async |fixture| {
            fixture.client.habits.marks = false;
            fixture.client.system += &prose(7_000);
            fixture.expects_refusals = true;
            // The refused call is sent again without our markers. The client compares the two sets of counts.
            fixture.script([loading(), Reply::error(400), reply_calling(DEFERRED_TOOL)]);
            let answer = fixture.client_asking("Hello.").step().await;
            assert_eq!(answer.body["usage"]["cache_creation_input_tokens"], 1);
        })
        .await;
}
