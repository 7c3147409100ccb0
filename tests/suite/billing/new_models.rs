//! A model that came out after the built-in table was written.

use super::reporting::{chat_usage, raw_reply};
use crate::harness::*;

#[tokio::test]
async fn a_new_model_defers_and_is_unpriced_until_the_entry_that_we_ask_for_is_added() {
    agent_on_vendors()
        .apis(&[Api::Messages, Api::Responses])
        .run(async |fixture| {
            let (new, known) = match fixture.api {
                Api::Messages => ("claude-opus-5-9", "claude-opus-5-6"),
                _ => ("gpt-6.9-astra", "gpt-6.3-astra"),
            };
            fixture.client.model = new.into();
            fixture.assert_can_call(DEFERRED_TOOL).await;
            assert_eq!(fixture.load_count(), 1);
            let native = if fixture.api == Api::Messages { "defer_loading" } else { "additional_tools" };
            assert!(fixture.provider.last_call().text().contains(native));
            fixture.wait_for_metric("unpriced_requests_total", &[], 2).await;
            assert_eq!(fixture.metric_or_zero("cost_dollars_total", &[]).await, 0.0);

            let advice = format!("`names = [\"{new}\"]`, `like = \"{known}\"`");
            eventually("the advice", async || fixture.proxy.logs().contains(&advice).then_some(())).await;
            assert_eq!(fixture.proxy.logs().matches(&advice).count(), 1);
            let page = fixture.proxy.admin("/").await.text();
            assert!(page.contains(&format!("<code>like = &quot;{known}&quot;</code>")), "{page}");

            let models = NamedTempFile::new().unwrap();
            let entry = format!("[[model]]\nnames = ['{new}']\nprices = {{ input = 4, output = 20 }}");
            std::fs::write(&models, entry).unwrap();
            fixture.reload(&format!("models = {:?}\n{SERVER_TOOLS_DEFERRED}", models.path())).await;
            fixture.assert_can_call(OTHER_DEFERRED_TOOL).await;
            assert!(fixture.provider.last_call().text().contains(native));
            assert!(fixture.metric("cost_dollars_total", &[]).await > 0.0);
        })
        .await;
}

#[tokio::test]
async fn made_up_names_leave_the_log_and_the_page_small() {
    let mut fixture = proxy_with("").start(Api::Chat, false).await;
    for number in 0..60 {
        fixture.script([raw_reply(&fixture, json!({"usage": chat_usage(9, 1, json!({}))}))]);
        fixture.client.model = format!("gpt-7-x{number}\n<script>{}", "y".repeat(2000));
        fixture.post(fixture.client_asking("Hello.").request().to_string()).await;
    }
    fixture.wait_for_metric("unpriced_requests_total", &[], 60).await;
    let logs = fixture.proxy.logs();
    assert_eq!(logs.matches("this new model").count(), 32);
    assert!(logs.lines().all(|line| line.len() < 1000 && !line.starts_with("<script")));
    let page = fixture.proxy.admin("/").await.text();
    assert!(page.contains("And 48 more") && !page.contains("<script"));
}
