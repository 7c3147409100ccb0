//! Keep-warm sends a renewal only where it is one, and its budget pays only for those that may have run.

use crate::harness::*;

fn keeping_warm(config: &str) -> Matrix {
    proxy_with(&format!("{ALL_RESIDENT}cache.lifetimes = false\nkeep_warm.enabled = true\n{config}"))
        .apis(&[Api::Messages, Api::Responses])
        .streamed(false)
        .with_machine()
}

fn lifetime(fixture: &Fixture) -> Duration {
    Duration::from_mins(if fixture.api == Api::Messages { 5 } else { 30 })
}

/// Shows the proxy that conversations return just after their entries expire, and leaves one of them idle.
async fn teach_pauses(fixture: &mut Fixture) -> Client {
    let mut client = fixture.client_asking(&prose(2_000));
    client.step().await;
    for _ in 0..10 {
        fixture.advance_clocks(lifetime(fixture).mul_f64(1.5));
        client.run("Go on.").await;
    }
    client
}

/// Moves the clock to where a renewal is due, and returns the calls that the proxy then makes.
async fn idle(fixture: &mut Fixture) -> Vec<std::sync::Arc<Call>> {
    fixture.provider.take_calls();
    fixture.advance_clocks(lifetime(fixture).mul_f64(0.91));
    tokio::time::sleep(Duration::from_millis(700)).await;
    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
    fixture.provider.clear_script();
    fixture.provider.take_calls()
}

/// The idle conversation returns after its usual pause.
async fn resume(fixture: &mut Fixture, client: &mut Client) {
    fixture.advance_clocks(lifetime(fixture).mul_f64(0.59));
    client.run("Go on.").await;
}

#[test]
fn only_a_vendors_model_that_has_prewarm_is_kept_warm() {
    let folder = tempfile::tempdir().unwrap();
    let models = "[[model]]\nnames = ['claude-opus-5']\nfeatures = ['deferral']\n\
                  [[model]]\nnames = ['gpt-6-sol']\nprewarm = false\n[[model]]\nnames = ['mine']\nprewarm = true";
    std::fs::write(folder.path().join("models.toml"), models).unwrap();
    for (kind, model, expected) in [
        ("anthropic", "claude-sonnet-4", true),
        ("anthropic", "claude-opus-5", true),
        ("openai", "gpt-5.6", true),
        ("openai", "gpt-6.3-astra", true),
        ("openai", "mine", true),
        ("openai", "gpt-5.5", false),
        ("openai", "gpt-6-sol", false),
        ("openai", "openai/gpt-5.6", false),
        ("openai", "llama", false),
        ("compatible", "gpt-5.6", false),
        ("compatible", "mine", false),
    ] {
        let path = folder.path().join("warmfront.toml");
        let settings = format!("[upstreams.up]\nkind = '{kind}'\nurl = 'http://127.0.0.1:1'\nmodels = 'models.toml'");
        std::fs::write(&path, settings).unwrap();
        let config = warmfront::config::Source { config: Some(path), ..Default::default() }.load().unwrap();
        assert_eq!(config.upstreams[0].model(model).can_prewarm, expected, "{model} on {kind}");
    }
}

#[tokio::test]
async fn a_model_without_prewarm_gets_no_renewal() {
    keeping_warm("")
        .apis(&[Api::Responses])
        .run(async |fixture| {
            fixture.client.model = "gpt-5.5".into();
            teach_pauses(fixture).await;
            assert!(idle(fixture).await.is_empty());
        })
        .await;
}

#[tokio::test]
async fn a_refused_renewal_is_refunded_and_one_that_may_have_run_is_not() {
    for (fault, is_refunded) in [(Reply::error(529), true), (Reply::model().fault(At::Head, Fault::Cut), false)] {
        // The budget is enough for one renewal, and not for four.
        keeping_warm("keep_warm.daily_budget = 0.001")
            .run(async |fixture| {
                fixture.client.headers.push(("idempotency-key".into(), "mine".into()));
                // All of this must happen in one day.
                let today = warmfront::base::time::Time::now().0 / 1000 % 86_400;
                fixture.advance_clocks(Duration::from_secs(86_400 - today));
                let mut client = teach_pauses(fixture).await;
                let mut keys = std::collections::HashSet::new();
                for _ in 0..5 {
                    fixture.script([fault.clone()]);
                    for call in idle(fixture).await {
                        assert!(keys.insert(call.header("idempotency-key").unwrap().to_owned()));
                    }
                    resume(fixture, &mut client).await;
                }
                assert!(!keys.is_empty() && !keys.contains("mine"), "{keys:?}");
                assert_eq!(keys.len() == 5, is_refunded, "{keys:?}");
            })
            .await;
    }
}

#[tokio::test]
async fn a_renewal_that_generates_output_is_the_models_last() {
    keeping_warm("")
        .run(async |fixture| {
            let mut client = teach_pauses(fixture).await;
            fixture.script([Reply::raw(200, "application/json", fixture.provider.last_call().reply_body.clone())]);
            assert_eq!(idle(fixture).await.len(), 1);
            resume(fixture, &mut client).await;
            assert!(idle(fixture).await.is_empty());
        })
        .await;
}
