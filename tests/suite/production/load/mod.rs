//! Memory and long runs. `WARMFRONT_BINARY` names the release build to measure.

mod keep_warm;
mod soak;

use futures_util::future::join_all;

use super::*;

fn measured(config: &str) -> Stages {
    let binary = std::env::var_os("WARMFRONT_BINARY").expect("WARMFRONT_BINARY names a release build");
    Stages { launch: Launch::new(binary).config(config), ..stages("") }
}

/// `VmRSS` is the resident memory now, and `VmHWM` its peak.
fn megabytes(proxy: &Proxy, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn five_thousand_streams_stay_within_their_memory() {
    assert!(rlimit::increase_nofile_limit(20_000).unwrap() > 11_000, "too few files may be open");
    for (api, tls) in [(Api::Messages, false), (Api::Responses, true)] {
        let mut stages = measured(DEFERRED).apis(&[api]).streamed(true).tls(tls);
        stages.options.no_records = true;
        stages
            .run(async |stage| {
                // A stream also holds its request, for a hidden turn. These are as small as they come.
                (stage.client.system, stage.client.tools) = ("Be brief.".into(), catalog::tools(1));
                let (gate, mut open) = (Gate::new(), Vec::new());
                for batch in 0..50 {
                    stage.provider.script(vec![Reply::text(&prose(20)).wait(At::Event(2), &gate); 100]);
                    let clients: Vec<_> =
                        (0..100).map(|number| stage.asking(&format!("Case {batch} {number}."))).collect();
                    let opening =
                        clients.iter().map(|client| client.open(stage.api.path(), client.request().to_string()));
                    open.extend(join_all(opening).await);
                }
                stage.counts("in_flight_requests", &[], 5_000).await;
                let while_open = megabytes(&stage.proxy, "VmRSS");
                gate.open();
                let request = stage.asking("Hello.").request();
                for opened in open {
                    stage.client.read(&request, Response::read(opened).await).unwrap();
                }
                let (peak, size) = (megabytes(&stage.proxy, "VmHWM"), request.to_string().len());
                println!(
                    "{:?}, TLS {tls}: 5,000 streams with requests of {size} bytes took {while_open:.0} MB, and {peak:.0} MB as all ended",
                    stage.api
                );
                stage.matches_the_bill().await;
                // An HTTP/1.1 connection holds 16 KB of buffers, and with one on each side the aim of 250 MB is missed.
                assert!(while_open < if tls { 250.0 } else { 290.0 } && peak < 330.0);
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
        let mut stages = measured(DEFERRED).streamed(true);
        stages.options.no_records = true;
        stages
            .run(async |stage| {
                (0..messages).for_each(|_| stage.client.say(&"x".repeat(30_000_000 / messages)));
                stage.client.say(&task::call(TOOL));
                stage.provider.script([Reply::blocks([Block::load(&[TOOL])]), calling(TOOL)]);
                stage
                    .client
                    .headers
                    .extend(encoding.map(|encoding| ("content-encoding".into(), encoding.name().into())));
                let request = stage.client.request();
                let body = request.to_string().into_bytes();
                let response = stage.post(encoding.map_or(body.clone(), |encoding| encoding.encode(&body))).await;
                assert_eq!(stage.client.read(&request, response).unwrap().calls[0].name, TOOL);
                let peak = megabytes(&stage.proxy, "VmHWM");
                println!("{:?}, {name}: 30 MB with a hidden turn peaked at {peak:.0} MB", stage.api);
                assert!(peak < 120.0);
            })
            .await;
    }
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn tools_that_change_with_every_request_do_not_fill_the_memory() {
    let mut stages = measured("");
    stages.options.no_records = true;
    let stage = stages.start(Api::Messages, false).await;
    for number in 0..2_000 {
        let mut client = stage.asking("Hello.");
        client.tools.push(catalog::Tool::new("clock", &format!("It is {number} o'clock.{}", prose(50_000))));
        stage.provider.script([stage.raw(r#"{"content":[]}"#.into())]);
        assert_eq!(client.post(stage.api.path(), &client.request()).await.status, 200);
    }
    let peak = megabytes(&stage.proxy, "VmHWM");
    println!("2,000 sets of tools of 200 KB: memory peaked at {peak:.0} MB");
    assert!(peak < 300.0);
}

#[tokio::test]
#[ignore = "needs a release build"]
async fn a_hundred_thousand_made_up_models_tools_and_tenants_leave_the_metrics_under_a_megabyte() {
    let mut stages = measured("tenant_header = \"x-tenant\"");
    stages.options.no_records = true;
    let stage = stages.start(Api::Chat, false).await;
    let send = async |number: usize| {
        let mut client =
            greeting(Api::ALL[number % 3], false, &stage.proxy).with_header("x-tenant", &format!("tenant-{number}"));
        (client.http, client.model) = (stage.client.http.clone(), format!("model-{number}"));
        client.tools = vec![catalog::Tool::new(&format!("tool_{number}"), "Does a thing.")];
        client.send().await.unwrap();
    };
    for batch in 0..5_000 {
        join_all((batch * 20..batch * 20 + 20).map(&send)).await;
    }
    stage.counts("requests_total", &[], 100_000).await;
    stage.matches_the_bill().await;
    let (size, peak) = (stage.proxy.metrics().await.0.len(), megabytes(&stage.proxy, "VmHWM"));
    println!("100,000 made-up names: /metrics has {size} bytes, and memory peaked at {peak:.0} MB");
    assert!(size < 1_000_000 && peak < 400.0);
}
