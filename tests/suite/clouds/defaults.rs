//! What each route does with no settings but its URL.

use crate::harness::*;

#[tokio::test]
async fn only_gemini_needs_to_be_told_to_defer() {
    agent_on_clouds()
        .streamed(true)
        .cloud_settings("")
        .run(async |fixture| {
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), usize::from(fixture.api != Api::Gemini));
        })
        .await;
}

#[tokio::test]
async fn an_upstream_that_hangs_up_gives_an_error_in_the_routes_own_form() {
    agent_on_clouds()
        .streamed(false)
        .run(async |fixture| {
            fixture.script(vec![Reply::model().fault(At::Head, Fault::Cut); 4]);
            let failure = fixture.client_asking("Hello.").send().await.unwrap_err();
            assert_our_error_on(fixture.route, &failure.response, 502, "upstream");
        })
        .await;
}
