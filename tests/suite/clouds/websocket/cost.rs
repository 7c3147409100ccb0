//! What the relay costs in CPU, beside nginx.

use std::process::Child;

use futures_util::SinkExt;

use super::*;

const EVENTS: usize = 1000;
const RESPONSES_MEASURED: u32 = 100;

/// nginx as a WebSocket relay, in one process that is killed when this is dropped.
struct Nginx {
    child: Child,
    url: String,
    _folder: tempfile::TempDir,
}

impl Nginx {
    async fn start(upstream: &str) -> Nginx {
        let folder = tempfile::tempdir().unwrap();
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {} server {{ listen {address};
            location / {{ proxy_pass {upstream}; proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade; }} }} }}",
            paths.concat()
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let child = Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()).spawn();
        let nginx =
            Nginx { child: child.expect("nginx on the path"), url: format!("http://{address}"), _folder: folder };
        eventually("nginx to listen", async || tokio::net::TcpStream::connect(address).await.ok()).await;
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The time for which all of a process's threads have run.
fn cpu_time(process: u32) -> Duration {
    let mut nanoseconds = 0;
    for thread in std::fs::read_dir(format!("/proc/{process}/task")).unwrap() {
        let figures = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap_or_default();
        nanoseconds += figures.split(' ').next().and_then(|time| time.parse::<u64>().ok()).unwrap_or(0);
    }
    Duration::from_nanos(nanoseconds)
}

/// The CPU for one response whose events come `batch` at a time, each batch once the one before it has arrived.
async fn cpu_per_response(process: u32, (mut client, mut server): (Socket, Socket), batch: usize) -> Duration {
    let delta = |number| {
        let delta = json!({
            "type": "response.output_text.delta", "content_index": 0, "delta": " word", "item_id": "msg_".repeat(13),
            "logprobs": [], "obfuscation": "0123456789a", "output_index": 0, "sequence_number": number,
        });
        Message::text(delta.to_string())
    };
    let deltas: Vec<_> = (0..EVENTS).map(delta).collect();
    let before = cpu_time(process);
    for number in 0..RESPONSES_MEASURED {
        let id = format!("resp_{batch}_{number}");
        begin(&mut client, &mut server, &id).await;
        for batch in deltas.chunks(batch) {
            let write = async {
                for delta in batch {
                    server.stream.feed(delta.clone()).await.unwrap();
                }
                server.stream.flush().await.unwrap();
            };
            let read = async {
                for delta in batch {
                    assert_eq!(client.next().await.as_ref(), Some(delta));
                }
            };
            tokio::join!(write, read);
        }
        pass(&mut server, &mut client, completed(&id)).await;
    }
    (cpu_time(process) - before) / RESPONSES_MEASURED
}

#[tokio::test]
#[ignore = "needs nginx, Linux and a release build"]
async fn a_stream_of_a_thousand_events_costs_at_most_twice_nginxs_cpu() {
    let mut server = BareServer::start().await;
    let proxy = Launch::chosen().config(&vendor_upstreams(&server.url(), "")).start();
    let nginx = Nginx::start(&server.url()).await;
    let mut ratios = Vec::new();
    for batch in [1, 10, EVENTS] {
        let mut costs = Vec::new();
        for (process, url) in [(proxy.id(), proxy.url()), (nginx.child.id(), nginx.url.clone())] {
            let sockets = (Socket::open(&url, RESPONSES, &[]).await.unwrap(), server.accept().await);
            costs.push(cpu_per_response(process, sockets, batch).await);
        }
        eprintln!("{batch} events at a time: warmfront {:?}, nginx {:?}", costs[0], costs[1]);
        ratios.push(costs[0].div_duration_f64(costs[1]));
    }
    assert!(ratios.iter().all(|ratio| *ratio <= 2.0), "{ratios:?}");
}
