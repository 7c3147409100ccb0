//! Shutdown, reload, a panic and a full disk.

use crate::harness::*;

#[tokio::test]
async fn sigterm_fails_readiness_stops_accepting_and_lets_open_requests_finish() {
    for http2 in [false, true] {
        proxy_with(ALL_DEFERRED)
            .run(async |fixture| {
                let _idle = sockets::connect(&fixture.proxy.url()).await;
                let gate = Gate::new();
                fixture.provider.script([Reply::model().wait(At::Event(1), &gate)]);
                let client = Client { http: Http::new(http2), ..fixture.client_asking(&task::call(TOOL)) };
                let shut_down = async {
                    gate.reached_by(1).await;
                    assert_eq!(fixture.proxy.admin("/readyz").await.status, 200);
                    fixture.proxy.signal("TERM");
                    eventually("unreadiness", async || {
                        (fixture.proxy.admin("/readyz").await.status == 503).then_some(())
                    })
                    .await;
                    assert_eq!(fixture.proxy.admin("/healthz").await.status, 200);
                    assert_eq!(fixture.client_asking("Hi.").send().await.unwrap_err().response.status, 0);
                    gate.open();
                };
                let answer = tokio::join!(client.send(), shut_down).0.unwrap();
                assert_eq!(answer.calls[0].name, TOOL);
                assert!(fixture.proxy.exited().await.success());
                let dollars = fixture.explain(&answer.response).await["dollars"].as_f64().unwrap();
                assert_close(dollars, fixture.provider.bill().dollars, 1e-9);
            })
            .await;
    }
}

#[tokio::test]
async fn the_deadline_or_a_second_signal_cuts_what_is_still_open() {
    for (config, second) in [("limits.shutdown_timeout = \"100ms\"", false), ("", true)] {
        proxy_with(config)
            .streamed(true)
            .run(async |fixture| {
                fixture.provider.script([Reply::model().wait(At::End, &Gate::new())]);
                let client = fixture.client_asking("Hello.");
                let opened = client.open(fixture.api.path(), client.request().to_string()).await;
                fixture.proxy.signal("TERM");
                if second {
                    fixture.wait_for_metric("ready", &[], 0).await;
                    fixture.proxy.signal("INT");
                }
                fixture.proxy.exited().await;
                let response = Response::read(opened).await;
                assert!(response.cut.is_some());
                assert_eq!(fixture.explain(&response).await["outcome"], "cancelled");
            })
            .await;
    }
}

#[tokio::test]
async fn sighup_applies_good_settings_and_keeps_the_old_ones_otherwise() {
    proxy_with("")
        .run(async |fixture| {
            let gate = Gate::new();
            let open = fixture.hold_request(At::End, &gate).await;
            fixture.reload("limits.tools = 2").await;
            let bad = [
                ("\nlimits.tols = 9", "tols"),
                ("limits.tools = [", "warmfront.toml"),
                ("models = \"absent.toml\"", "absent.toml"),
            ];
            for (config, cause) in bad {
                fixture.reload(config).await;
                assert!(fixture.proxy.logs().contains(cause));
                fixture.wait_for_metric("config_last_reload_successful", &[], 0).await;
                assert_our_error(
                    fixture.api,
                    &fixture.client_asking("Hi.").send().await.unwrap_err().response,
                    400,
                    "limits.tools",
                );
            }
            fixture.reload("server.admin_token = \"new\"").await;
            assert!(fixture.proxy.logs().contains("only with a restart: server.admin_token"));
            gate.open();
            open.await.unwrap().unwrap();
            fixture.assert_serves().await;
            fixture.wait_for_metric("config_last_reload_successful", &[], 1).await;
        })
        .await;
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_panic_in_the_core_costs_only_its_own_request() {
    for http2 in [false, true] {
        proxy_with("server.workers = 1")
            .run(async |fixture| {
                fixture.client.http = Http::new(http2);
                let gate = Gate::new();
                let open = fixture.hold_request(At::End, &gate).await;
                for (count, model) in (1..).zip(["panic-in-request", "panic-in-reply"]) {
                    let response = Client { model: model.into(), ..fixture.client_asking("Hi.") }
                        .send()
                        .await
                        .unwrap_err()
                        .response;
                    assert!(response.status == 500 || response.cut.is_some(), "{}", response.text());
                    fixture.wait_for_metric("requests_total", &[("outcome", "failed")], count).await;
                }
                gate.open();
                open.await.unwrap().unwrap();
                fixture.assert_serves().await;
                fixture.wait_for_metric("in_flight_requests", &[], 0).await;
            })
            .await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_breaks_no_conversation_and_the_proxy_recovers_unaided() {
    proxy_with(ALL_DEFERRED)
        .with_machine()
        .run(async |fixture| {
            let mut client = fixture.client.clone();
            client.run(&task::call(TOOL)).await;
            fixture.machine.as_ref().unwrap().fill_disk(true);
            for tool in ["crm__list_contacts", "crm__create_contacts"] {
                assert_eq!(client.run(&task::call(tool)).await.called(), [tool]);
                assert_eq!(fixture.client_asking(&task::call(tool)).finish().await.called(), [tool]);
            }
            fixture.wait_for_metric("store_up", &[], 0).await;
            fixture.wait_for_metric("ledger_up", &[], 0).await;
            fixture.reload("not settings").await;
            fixture.assert_metrics_match_bill().await;

            fixture.machine.as_ref().unwrap().fill_disk(false);
            fixture.wait_for_metric("store_up", &[], 1).await;
            fixture.explain(&client.run("Thanks.").await.answers[0].response).await;
            let before = fixture.provider.last_call();
            fixture.proxy.restart_with(|launch| launch.config(ALL_DEFERRED));
            client.run(&task::call(TOOL)).await;
            assert_eq!(fixture.provider.last_call().prompt().divergence_from(before.prompt()), None);
        })
        .await;
}
