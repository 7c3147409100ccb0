//! What the status page says when things go wrong, or there is nothing to show.

use crate::harness::*;

async fn page(fixture: &Fixture, path: &str) -> String {
    fixture.wait_for_metric("in_flight_requests", &[], 0).await;
    fixture.proxy.admin(path).await.text()
}

#[tokio::test]
async fn requests_that_all_fail_raise_a_finding_that_fits_their_status() {
    proxy_with(OBSERVE)
        .run(async |fixture| {
            for (status, advice) in [(401, "accept their key"), (402, "credit"), (403, "permissions"), (404, "name")] {
                fixture.script([Reply::error(status)]);
                assert!(fixture.client_asking("Hello.").send().await.is_err());
                let page = page(fixture, "/").await;
                let title = format!("1 request got a {status} from the upstream");
                let finding = page.split("<li").find(|item| item.contains(&title)).expect(&title);
                assert!(finding.contains(advice) && finding.contains("explain?id="), "{finding}");
            }
        })
        .await;
}

#[tokio::test]
async fn one_small_teams_failures_raise_a_finding_that_outlasts_a_restart_and_a_stray_one_does_not() {
    let mut fixture = proxy_with("tenant_header = \"x-team\"").start(Api::Messages, false).await;
    let of_team = |team| fixture.client_asking("Hello.").with_header("x-team", team);
    of_team("small").step().await;
    for _ in 0..110 {
        of_team("large").step().await;
    }
    for (team, status) in [("small", 401), ("small", 401), ("large", 403)] {
        fixture.script([Reply::error(status)]);
        assert!(of_team(team).send().await.is_err());
    }
    assert!(page(&fixture, "/").await.contains("2 requests of tenant small to anthropic"));
    fixture.proxy.restart();
    let page = page(&fixture, "/").await;
    assert!(page.contains("2 requests got a 401") && !page.contains("got a 403"), "{page}");
}

#[tokio::test]
async fn requests_that_we_refuse_raise_a_finding_too() {
    let fixture = proxy_with("").start(Api::Messages, false).await;
    assert_eq!(fixture.post("{").await.status, 400);
    assert!(page(&fixture, "/").await.contains("1 request got a 400 from"));
}

#[tokio::test]
async fn a_holdout_is_not_reported_as_a_reason_to_turn_optimize_on() {
    for (config, is_expected) in [("cache.holdout = 1.0", false), (OBSERVE, true)] {
        let mut fixture = proxy_with(config).start(Api::Messages, false).await;
        fixture.assert_can_call(TOOL).await;
        assert_eq!(page(&fixture, "/").await.contains("<code>optimize</code> would"), is_expected, "{config}");
        assert_eq!(fixture.metric("observed_cost_dollars_total", &[]).await > 0.0, is_expected, "{config}");
    }
}

#[tokio::test]
async fn the_empty_page_gives_the_address_that_was_bound() {
    let fixture = proxy_with("").start(Api::Messages, false).await;
    let commands = ["ANTHROPIC_BASE_URL={}<", "OPENAI_BASE_URL={}/v1<"];
    let empty = page(&fixture, "/").await;
    for command in commands.map(|command| command.replace("{}", &fixture.proxy.url())) {
        assert!(empty.contains(&command), "{command} is not in {empty}");
    }
    fixture.assert_serves().await;
    assert!(!page(&fixture, "/").await.contains("BASE_URL"));
}

#[tokio::test]
async fn a_proxy_that_listens_everywhere_is_named_as_the_reader_reached_it() {
    // This replica is only an admin port's routes, and binds nothing.
    let replica = super::Replica::with_settings("listen = \"0.0.0.0:8787\"\nadmin = \"0.0.0.0:8788\"");
    let page = replica.get("/", &[("host", "proxy.example:8788")]).await.body;
    assert!(page.contains("=http://proxy.example:8787<"), "{page}");
}

#[tokio::test]
async fn a_mistake_gives_a_page_whose_way_back_keeps_what_was_right() {
    let fixture = proxy_with("").start(Api::Messages, false).await;
    for (path, status, back) in [
        ("/?since=%3Cb%3E&growth=3", 400, "./?since=24h&amp;growth=3"),
        ("/?since=7d&growth=much", 400, "./?since=7d"),
        ("/explain?id=%3Cb%3E&since=7d&growth=3", 404, "./?since=7d&amp;growth=3"),
    ] {
        let response = fixture.proxy.admin(path).await;
        let page = response.text();
        assert_eq!(response.status, status, "{path}");
        assert!(page.contains(&format!("href=\"{back}\">Back")) && !page.contains("<b>"), "{path}: {page}");
    }
    let for_a_script = fixture.proxy.admin("/report.json?since=soon").await;
    assert!(for_a_script.status == 400 && for_a_script.text().starts_with("\"soon\" is no time"));
}

#[tokio::test]
async fn an_offset_counts_in_a_query_and_on_the_command_line() {
    use super::traffic::{HOUR, row};

    let replica = super::Replica::new();
    let midnight = super::days_ago(2);
    replica.store([7, 8, 9].map(|hour| row(midnight + hour * HOUR, [1, 0, 0, 1])));
    let date = warmfront::ledger::report::period::timestamp(warmfront::base::time::Time(midnight)).strftime("%F");
    for time in ["T09:00:00+01:00", "T09:00:00%2B01:00", "+09:00+01:00", "T03:00-05:00"] {
        let report = replica.get_json(&format!("/report.json?since={date}{time}")).await;
        assert_eq!(report["totals"]["requests"], 2, "{time}");
    }
    for time in ["T09:00:00+01:00", " 09:00:00 +0100", "-08:00"] {
        assert_eq!(replica.json(&["report", "--since", &format!("{date}{time}")])["totals"]["requests"], 2, "{time}");
    }
}
