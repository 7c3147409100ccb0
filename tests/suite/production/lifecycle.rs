//! Shutdown, reload, a panic and a full disk.

use super::*;

#[tokio::test]
async fn sigterm_fails_readiness_stops_accepting_and_lets_open_requests_finish() {
    for http2 in [false, true] {
        stages(DEFERRED)
            .run(async |stage| {
                let _idle = sockets::connect(&stage.proxy.url()).await;
                let gate = Gate::new();
                stage.provider.script([Reply::model().wait(At::Event(1), &gate)]);
                let client = Client { http: Http::new(http2), ..stage.asking(&task::call(TOOL)) };
                let shut_down = async {
                    gate.reached_by(1).await;
                    assert_eq!(stage.proxy.admin("/readyz").await.status, 200);
                    stage.proxy.signal("TERM");
                    eventually("unreadiness", async || {
                        (stage.proxy.admin("/readyz").await.status == 503).then_some(())
                    })
                    .await;
                    assert_eq!(stage.proxy.admin("/healthz").await.status, 200);
                    assert_eq!(stage.asking("Hi.").send().await.unwrap_err().response.status, 0);
                    gate.open();
                };
                let answer = tokio::join!(client.send(), shut_down).0.unwrap();
                assert_eq!(answer.calls[0].name, TOOL);
                assert!(stage.proxy.exited().await.success());
                let dollars = stage.explain(&answer.response).await["dollars"].as_f64().unwrap();
                assert_close(dollars, stage.provider.bill().dollars, 1e-9);
            })
            .await;
    }
}

#[tokio::test]
async fn the_deadline_or_a_second_signal_cuts_what_is_still_open() {
    for (config, second) in [("limits.shutdown_timeout = \"100ms\"", false), ("", true)] {
        stages(config)
            .streamed(true)
            .run(async |stage| {
                stage.provider.script([Reply::model().wait(At::End, &Gate::new())]);
                let client = stage.asking("Hello.");
                let opened = client.open(stage.api.path(), client.request().to_string()).await;
                stage.proxy.signal("TERM");
                if second {
                    stage.counts("ready", &[], 0).await;
                    stage.proxy.signal("INT");
                }
                stage.proxy.exited().await;
                let response = Response::read(opened).await;
                assert!(response.cut.is_some());
                assert_eq!(stage.explain(&response).await["outcome"], "cancelled");
            })
            .await;
    }
}

#[tokio::test]
async fn sighup_applies_good_settings_and_keeps_the_old_ones_otherwise() {
    stages("")
        .run(async |stage| {
            let gate = Gate::new();
            let open = stage.held(At::End, &gate).await;
            stage.reload("limits.tools = 2").await;
            let bad = [
                ("\nlimits.tols = 9", "tols"),
                ("limits.tools = [", "warmfront.toml"),
                ("models = \"absent.toml\"", "absent.toml"),
            ];
            for (config, cause) in bad {
                stage.reload(config).await;
                assert!(stage.proxy.logs().contains(cause));
                stage.counts("config_last_reload_successful", &[], 0).await;
                assert_our_error(
                    stage.api,
                    &stage.asking("Hi.").send().await.unwrap_err().response,
                    400,
                    "limits.tools",
                );
            }
            stage.reload("server.admin_token = \"new\"").await;
            assert!(stage.proxy.logs().contains("only with a restart: server.admin_token"));
            gate.open();
            open.await.unwrap().unwrap();
            stage.serves().await;
            stage.counts("config_last_reload_successful", &[], 1).await;
        })
        .await;
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_panic_in_the_core_costs_only_its_own_request() {
    for http2 in [false, true] {
        stages("server.workers = 1")
            .run(async |stage| {
                stage.client.http = Http::new(http2);
                let gate = Gate::new();
                let open = stage.held(At::End, &gate).await;
                for (count, model) in (1..).zip(["panic-in-request", "panic-in-reply"]) {
                    let response =
                        Client { model: model.into(), ..stage.asking("Hi.") }.send().await.unwrap_err().response;
                    assert!(response.status == 500 || response.cut.is_some(), "{}", response.text());
                    stage.counts("requests_total", &[("outcome", "failed")], count).await;
                }
                gate.open();
                open.await.unwrap().unwrap();
                stage.serves().await;
                stage.counts("in_flight_requests", &[], 0).await;
            })
            .await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_breaks_no_conversation_and_the_proxy_recovers_unaided() {
    stages(DEFERRED)
        .machine()
        .run(async |stage| {
            let mut client = stage.client.clone();
            client.run(&task::call(TOOL)).await;
            stage.machine.as_ref().unwrap().fill_disk(true);
            for tool in ["crm__list_contacts", "crm__create_contacts"] {
                assert_eq!(client.run(&task::call(tool)).await.called(), [tool]);
                assert_eq!(stage.asking(&task::call(tool)).finish().await.called(), [tool]);
            }
            stage.counts("store_up", &[], 0).await;
            stage.counts("ledger_up", &[], 0).await;
            stage.reload("not settings").await;
            stage.matches_the_bill().await;

            stage.machine.as_ref().unwrap().fill_disk(false);
            stage.counts("store_up", &[], 1).await;
            stage.explain(&client.run("Thanks.").await.answers[0].response).await;
            let before = stage.provider.last_call();
            stage.proxy.restart_with(|launch| launch.config(DEFERRED));
            client.run(&task::call(TOOL)).await;
            assert_eq!(stage.provider.last_call().prompt().divergence_from(before.prompt()), None);
        })
        .await;
}
