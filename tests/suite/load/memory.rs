//! The memory that the release build takes under heavy or unusual load.

use futures_util::future::join_all;

use super::{megabytes, release_with};
use crate::harness::*;

#[tokio::test]
#[ignore = "needs a release build"]
async fn five_thousand_streams_stay_within_their_memory() {
    assert!(rlimit::increase_nofile_limit(20_000).unwrap() > 11_000, "too few files may be open");
    for (api, tls) in [(Api::Messages, false), (Api::Responses, true)] {
        let mut matrix = release_with(ALL_DEFERRED).apis(&[api]).streamed(true).tls(tls);
        matrix.options.no_records = true;
        matrix
            .run(async |fixture| {
                // A stream also holds its request, for a hidden turn. These are as small as they come.
                (fixture.client.system, fixture.client.tools) = ("Be brief.".into(), catalog::tools(1));
                let (gate, mut open) = (Gate::new(), Vec::new());
                for batch in 0..50 {
                    fixture.provider.script(vec![Reply::text(&prose(20)).wait(At::Event(2), &gate); 100]);
                    let clients: Vec<_> =
                        (0..100).map(|number| fixture.client_asking(&format!("Case {batch} {number}."))).collect();
                    let opening =
                        clients.iter().map(|client| client.open(fixture.api.path(), client.request().to_string()));
                    open.extend(join_all(opening).await);
                }
                fixture.wait_for_metric("in_flight_requests", &[], 5_000).await;
                let while_open = megabytes(&fixture.proxy, "VmRSS");
                gate.open();
                let request = fixture.client_asking("Hello.").request();
                for opened in open {
                    fixture.client.read(&request, Response::read(opened).await).unwrap();
                }
                let (peak, size) = (megabytes(&fixture.proxy, "VmHWM"), request.to_string().len());
                println!(
                    "{:?}, TLS {tls}: 5,000 streams with requests of {size} bytes took {while_open:.0} MB, and {peak:.0} MB as all ended",
                    fixture.api
                );
                fixture.assert_metrics_match_bill().await;
                // An HTTP/1.1 connection holds 16 KB of buffers, and with one on each side the aim of 250 MB is missed.
                assert!(while_open < if tls { 250.0 } else { 320.0 } && peak < 360.0);
            })
            .await;
    }
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_request_of_30_megabytes_fits_in_120() {
    for (name, messages, encoding) in
        [("one text", 1, None), ("10,000 texts", 10_000, None), ("zstd", 1, Some(Encoding::Zstd))]
    {
        let mut matrix = release_with(ALL_DEFERRED).streamed(true);
        matrix.options.no_records = true;
        matrix
            .run(async |fixture| {
                (0..messages).for_each(|_| fixture.client.say(&"x".repeat(30_000_000 / messages)));
                fixture.client.say(&task::call(TOOL));
                fixture.provider.script([Reply::blocks([Block::load(&[TOOL])]), reply_calling(TOOL)]);
                fixture
                    .client
                    .headers
                    .extend(encoding.map(|encoding| ("content-encoding".into(), encoding.name().into())));
                let request = fixture.client.request();
                let body = request.to_string().into_bytes();
                let response = fixture.post(encoding.map_or(body.clone(), |encoding| encoding.encode(&body))).await;
                assert_eq!(fixture.client.read(&request, response).unwrap().calls[0].name, TOOL);
                let peak = megabytes(&fixture.proxy, "VmHWM");
                println!("{:?}, {name}: 30 MB with a hidden turn peaked at {peak:.0} MB", fixture.api);
                assert!(peak < 120.0);
            })
            .await;
    }
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn tools_that_change_with_every_request_do_not_fill_the_memory() {
    let mut matrix = release_with("");
    matrix.options.no_records = true;
    let fixture = matrix.start(Api::Messages, false).await;
    for number in 0..2_000 {
        let mut client = fixture.client_asking("Hello.");
        client.tools.push(catalog::Tool::new("clock", &format!("It is {number} o'clock.{}", prose(50_000))));
        fixture.provider.script([fixture.raw_reply(r#"{"content":[]}"#.into())]);
        assert_eq!(client.post(fixture.api.path(), &client.request()).await.status, 200);
    }
    let peak = megabytes(&fixture.proxy, "VmHWM");
    println!("2,000 sets of tools of 200 KB: memory peaked at {peak:.0} MB");
    assert!(peak < 300.0);
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_hundred_thousand_made_up_models_tools_and_tenants_leave_the_metrics_under_a_megabyte() {
    let mut matrix = release_with("tenant_header = \"x-tenant\"");
    matrix.options.no_records = true;
    let fixture = matrix.start(Api::Chat, false).await;
    let send = async |number: usize| {
        let mut client =
            greeting(Api::ALL[number % 3], false, &fixture.proxy).with_header("x-tenant", &format!("tenant-{number}"));
        (client.http, client.model) = (fixture.client.http.clone(), format!("model-{number}"));
        client.tools = vec![catalog::Tool::new(&format!("tool_{number}"), "Does a thing.")];
        client.send().await.unwrap();
    };
    for batch in 0..5_000 {
        join_all((batch * 20..batch * 20 + 20).map(&send)).await;
    }
    fixture.wait_for_metric("requests_total", &[], 100_000).await;
    fixture.assert_metrics_match_bill().await;
    let (size, peak) = (fixture.proxy.metrics().await.0.len(), megabytes(&fixture.proxy, "VmHWM"));
    println!("100,000 made-up names: /metrics has {size} bytes, and memory peaked at {peak:.0} MB");
    assert!(size < 1_000_000 && peak < 400.0);
}
