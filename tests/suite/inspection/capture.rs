//! A capture keeps one agent's requests for a time, without their credentials, and only behind the admin token.

use jiff::{SignedDuration, Timestamp};

use super::our_id;
use crate::harness::*;

const TOKEN: &str = "admin-token-of-the-test";

/// The config of a capture that ends in so many minutes. It ends inside the `[capture]` table.
fn capturing(minutes: i64) -> String {
    capturing_until(Timestamp::now() + SignedDuration::from_mins(minutes))
}

fn capturing_until(until: Timestamp) -> String {
    format!("{}[capture]\ntenant = \"support\"\nagent = \"refunds\"\nuntil = \"{until}\"\n", not_capturing())
}

fn not_capturing() -> String {
    format!("tenant_header = \"x-team\"\nserver.admin_token = \"{TOKEN}\"\n{SERVER_TOOLS_DEFERRED}")
}

fn agent(fixture: &Fixture, tenant: &str, name: &str, text: &str) -> Client {
    fixture.client_asking(text).with_header("x-team", tenant).with_header("x-warmfront-agent", name)
}

fn refunds(fixture: &Fixture, text: &str) -> Client {
    agent(fixture, "support", "refunds", text)
}

async fn admin(fixture: &Fixture, path: &str) -> Response {
    let url = format!("{}{path}", fixture.proxy.admin_url());
    Http::default().send("GET", &url, &[("authorization", &format!("Bearer {TOKEN}"))], "").await
}

/// Sends a greeting as the captured agent, and returns the request's id.
async fn greet(fixture: &Fixture) -> String {
    our_id(&refunds(fixture, "Hello.").step().await.response).to_owned()
}

/// The ids of the requests that are kept, newest first.
async fn kept(fixture: &Fixture) -> Vec<String> {
    let listed = admin(fixture, "/capture.json").await.json();
    listed["requests"].list().iter().map(|request| request["id"].text().to_owned()).collect()
}

async fn reload(fixture: &mut Fixture, config: &str, logged: &str) {
    let before = fixture.proxy.logs().matches(logged).count();
    fixture.proxy.reload(config);
    eventually("the reload", async || (fixture.proxy.logs().matches(logged).count() > before).then_some(())).await;
}

#[tokio::test]
async fn each_body_that_went_upstream_is_kept_and_shown_as_a_diff() {
    agent_on_every_upstream()
        .config(&capturing(30))
        .run(async |fixture| {
            let mut client = refunds(fixture, &format!("<script>alert(1)</script>\n{}", task::call(DEFERRED_TOOL)));
            let written = client.request().to_string();
            let answer = client.step().await;
            let id = our_id(&answer.response);

            let captured = admin(fixture, &format!("/capture.json?id={id}")).await.json();
            assert_eq!(captured["client"]["body"], written);
            let bodies: Vec<&str> = captured["calls"].list().iter().map(|call| call["body"].text()).collect();
            assert_eq!(bodies, fixture.provider.calls().iter().map(|call| call.text()).collect::<Vec<_>>());
            assert_eq!((captured["calls"][1]["kind"].text(), captured["calls"][1]["status"].count()), ("hidden", 200));

            let page = admin(fixture, &format!("/capture?id={id}")).await.text();
            let adds_loader = |line: &str| line.split("</ins>").next().unwrap().contains("tools__load");
            assert!(page.split("<ins>").skip(1).any(adds_loader), "{page}");
            assert!(page.contains("Call 2, against call 1") && page.contains("&lt;script&gt;"), "{page}");
            assert!(!page.contains("<script>"));
            for (path, link) in [(format!("/explain?id={id}"), id), ("/capture".into(), id), ("/".into(), "")] {
                let page = admin(fixture, &path).await.text();
                let targets = page.split("href=\"capture").skip(1).map(|rest| rest.split('"').next().unwrap());
                assert!(targets.into_iter().any(|target| target.contains(link)), "{path}: {page}");
            }
            for path in ["/capture", "/capture.json"] {
                assert_eq!(fixture.proxy.admin(&format!("{path}?id={id}")).await.status, 401);
            }
        })
        .await;
}

#[tokio::test]
async fn refused_calls_and_their_retries_are_kept_too() {
    let fixture = agent_on_vendors().config(&capturing(30)).start(Api::Messages, true).await;
    fixture.provider.refuse(Refusing::new(Addition::DeferredTools));
    let id = greet(&fixture).await;
    let captured = admin(&fixture, &format!("/capture.json?id={id}")).await.json();
    let (calls, sent) = (captured["calls"].list(), fixture.provider.calls());
    assert!(calls.len() > 1 && calls.len() == sent.len(), "{captured}");
    for (call, sent) in calls.iter().zip(sent) {
        assert_eq!((call["body"].text(), call["status"].count()), (&*sent.text(), sent.status.into()));
    }
}

#[tokio::test]
async fn no_other_agent_or_tenant_is_captured_and_nothing_reaches_the_disk() {
    let fixture = agent_on_vendors().config(&capturing(30)).start(Api::Chat, false).await;
    for (tenant, name) in [("support", "refunds2"), ("support", ""), ("sales", "refunds")] {
        let answer = agent(&fixture, tenant, name, "Hello.").step().await;
        assert_eq!(admin(&fixture, &format!("/capture?id={}", our_id(&answer.response))).await.status, 404);
    }
    let answer = refunds(&fixture, "My parcel is lost.").step().await;
    assert_eq!(kept(&fixture).await, [our_id(&answer.response)]);

    fixture.explain(&answer.response).await;
    let mut written = fixture.proxy.logs();
    for file in std::fs::read_dir(fixture.proxy.state()).unwrap() {
        written += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(!written.contains("parcel"));
}

#[tokio::test]
async fn credentials_are_left_out_wherever_they_stand() {
    proxy_with(&capturing(30))
        .streamed(false)
        .run(async |fixture| {
            let mut client = refunds(fixture, "Mine is planted-own-key, and his is\nsk-planted0123456789abcdef.")
                .with_header("cookie", "a=planted")
                .with_header("x-gateway-pass", "planted");
            client.key = "planted-own-key".into();
            let mut body = client.request();
            body["mcp_servers"] = json!([{"url": "https://mcp.test/planted", "authorization_token": "planted"}]);
            body["tools"].as_array_mut().unwrap().push(json!({
                "type": "mcp", "server_label": "crm", "server_url": "https://mcp.test/planted",
                "authorization": "planted", "headers": {"X-Crm": "planted"},
            }));
            let path = format!("{}?key=planted&code=planted&planted&api-version=7", fixture.api.path());
            let whole = client.post(&path, &body).await;
            let text = body.to_string();
            let broken = Response::read(client.open(&path, text[..text.len() - 1].to_owned()).await).await;

            for (response, expected) in [(whole, "api-version=7"), (broken, "it is not JSON")] {
                for path in ["/capture", "/capture.json"] {
                    let shown = admin(fixture, &format!("{path}?id={}", our_id(&response))).await.text();
                    assert!(shown.contains(expected) && !shown.contains("planted"), "{shown}");
                }
            }
        })
        .await;
}

#[tokio::test]
async fn the_oldest_requests_make_room_and_a_body_that_cannot_fit_is_left_out() {
    let config = capturing(30);
    let mut fixture = agent_on_vendors().config(&format!("{config}max_requests = 2")).start(Api::Chat, false).await;
    let ids = [greet(&fixture).await, greet(&fixture).await, greet(&fixture).await];
    assert_eq!(kept(&fixture).await, [&*ids[2], &*ids[1]]);

    let size = admin(&fixture, "/capture.json").await.json()["requests"][0]["bytes"].count();
    reload(&mut fixture, &format!("{config}max_size = {}", size * 3 / 2), "reloaded").await;
    assert_eq!(kept(&fixture).await, [&*ids[2]]);

    let answer = refunds(&fixture, &"word ".repeat(size as usize)).step().await;
    let page = admin(&fixture, &format!("/capture?id={}", our_id(&answer.response))).await.text();
    assert!(page.contains("capture.max_size") && !page.contains("word word"), "{page}");
}

#[tokio::test]
async fn it_ends_at_its_expiry_whatever_restarts_and_is_deleted_after_that() {
    let mut fixture = agent_on_vendors().config(&not_capturing()).with_machine().start(Api::Messages, false).await;
    let now = Timestamp::UNIX_EPOCH + fixture.machine.as_ref().unwrap().now();
    let config = format!("{}keep = \"1h\"", capturing_until(now + SignedDuration::from_mins(30)));
    reload(&mut fixture, &config, "reloaded").await;
    let id = greet(&fixture).await;
    fixture.advance_clocks(Duration::from_mins(31));
    reload(&mut fixture, &config, "reloaded").await;
    greet(&fixture).await;
    assert_eq!(kept(&fixture).await, [&*id]);

    fixture.advance_clocks(Duration::from_hours(1));
    assert_eq!(admin(&fixture, &format!("/capture?id={id}")).await.status, 404);
    fixture.proxy.restart();
    greet(&fixture).await;
    assert!(kept(&fixture).await.is_empty());
}

#[tokio::test]
async fn a_reload_begins_it_and_one_without_it_deletes_what_it_kept() {
    let mut fixture = agent_on_vendors().config(&not_capturing()).start(Api::Messages, false).await;
    greet(&fixture).await;
    reload(&mut fixture, &capturing(30), "reloaded").await;
    let id = greet(&fixture).await;
    assert_eq!(kept(&fixture).await, [id]);

    reload(&mut fixture, &not_capturing(), "reloaded").await;
    assert_eq!(admin(&fixture, "/capture").await.status, 404);
    reload(&mut fixture, &capturing(30), "reloaded").await;
    assert!(kept(&fixture).await.is_empty());
}

#[tokio::test]
async fn a_reload_cannot_begin_it_on_a_port_that_started_with_no_token() {
    let mut fixture = agent_on_vendors().start(Api::Messages, false).await;
    reload(&mut fixture, &capturing(30), "needs `server.admin_token`").await;
    greet(&fixture).await;
    assert_eq!(fixture.proxy.admin("/capture.json").await.status, 404);
}

#[test]
fn a_capture_that_is_not_narrow_and_guarded_is_refused() {
    let load = |text: String| {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        warmfront::config::Source { config: Some(file.path().into()), ..Default::default() }.load()
    };
    let valid = capturing(30);
    let with_until = |value: &str| format!("{}until = {value}\n", valid.split("until").next().unwrap());
    assert!(load(with_until("2020-01-01T10:00:00+01:00")).is_ok());
    for (config, cause) in [
        (valid.replace("server.admin_token", "# "), "admin_token"),
        (valid.replace("tenant = ", "# "), "`tenant`"),
        (valid.replace("until = ", "# "), "`until`"),
        (valid.replace("refunds", "refund*"), "no glob"),
        (with_until("\"1h\""), "a date and a time with its offset"),
        (with_until("2020-01-01T10:00:00"), "a date and a time with its offset"),
        (capturing(8 * 24 * 60), "at most 7 days"),
        (format!("{valid}keep = \"30d\""), "at most"),
    ] {
        let error = load(config).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
