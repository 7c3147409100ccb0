//! The form of an error in Gemini's event stream, of which each SDK reads only one.

use crate::harness::*;

#[tokio::test]
async fn a_stream_that_we_give_up_on_ends_with_the_error_as_an_event_and_then_bare() {
    let matrix = agent_on_clouds().routes(&[Route::Gemini]).streamed(true);
    matrix
        .run(async |fixture| {
            fixture.provider.script([Reply::text("Half a reply.").fault(At::Event(1), Fault::EndEarly)]);
            let request = fixture.client_asking("Hello.").request();
            let stream = fixture.post(request.to_string()).await.text();
            let mut lines = stream.lines().filter(|line| !line.is_empty()).rev();
            let bare = lines.next().unwrap();
            assert_eq!(serde_json::from_str::<Value>(bare).unwrap()["error"]["code"], 502, "{stream}");
            assert_eq!(lines.next().unwrap(), format!("data: {bare}"));
        })
        .await;
}
