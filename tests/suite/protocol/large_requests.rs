//! A request with very many tools is served like any other, but not on the thread that serves the others.

use crate::harness::*;

const ONE_WORKER: &str = "server.workers = 1\ntools.deferred = [\"*\"]\ntools.preload = false\n";

fn with_many_tools(fixture: &mut Fixture) {
    fixture.client.tools.extend((100..1600).map(catalog::small_tool));
}

/// The processor time that the proxy's threads of this name have used, in clock ticks. Unlike the time on a clock, it
/// does not depend on what else the machine is doing.
#[cfg(target_os = "linux")]
fn work_done_by(proxy: &Proxy, name: &str) -> u64 {
    let mut ticks = 0;
    for thread in std::fs::read_dir(format!("/proc/{}/task", proxy.id())).unwrap() {
        let stat = std::fs::read_to_string(thread.unwrap().path().join("stat")).unwrap_or_default();
        if let Some((_, fields)) = stat.split_once(&format!("({name}) ")) {
            ticks += fields.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum::<u64>();
        }
    }
    ticks
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn helpers_do_the_work_and_use_the_connection_of_their_worker() {
    agent_on_vendors()
        .config(ONE_WORKER)
        .run(async |fixture| {
            with_many_tools(fixture);
            fixture.assert_can_call(DEFERRED_TOOL).await;
            let (worker, helpers) = (work_done_by(&fixture.proxy, "worker"), work_done_by(&fixture.proxy, "helper"));
            assert!(helpers > worker, "{helpers} ticks on helpers, and {worker} on the worker");
            assert!(fixture.provider.counts().connections < fixture.provider.calls().len());
            fixture.assert_metrics_match_bill().await;
        })
        .await;
}

#[tokio::test]
async fn a_large_request_whose_client_leaves_is_cancelled_and_counted() {
    agent_on(Api::Messages)
        .config(ONE_WORKER)
        .run(async |fixture| {
            with_many_tools(fixture);
            fixture.hold_request(At::End, &Gate::new()).await.abort();
            fixture.wait_for_metric("requests_total", &[("outcome", "cancelled")], 1).await;
            fixture.wait_for_metric("in_flight_requests", &[], 0).await;
        })
        .await;
}

#[tokio::test]
async fn an_open_large_request_does_not_keep_the_proxy_from_stopping() {
    agent_on(Api::Messages)
        .config("limits.shutdown_timeout = \"100ms\"")
        .run(async |fixture| {
            with_many_tools(fixture);
            let _open = fixture.hold_request(At::End, &Gate::new()).await;
            fixture.proxy.signal("TERM");
            assert!(fixture.proxy.exited().await.success());
        })
        .await;
}
