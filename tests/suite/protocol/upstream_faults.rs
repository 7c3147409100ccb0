//! A client's request that may have run is never sent again, a cut reply never looks whole, and others carry on.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::harness::*;
use crate::support::sockets::{Identity, Listener};

async fn assert_unreachable(config: &str, cause: &str) {
    let proxy = Launch::built().config(config).start();
    for (api, stream) in Api::ways() {
        assert_our_error(api, &greeting(api, stream, &proxy).send().await.unwrap_err().response, 502, cause);
    }
    proxy
        .metrics_when("the faults", |metrics| {
            metrics.sum_or_zero("requests_total", &[("outcome", "upstream_error")]) == 6.0
        })
        .await;
}

#[tokio::test]
async fn a_refused_connection_is_named() {
    // A port that is ours, and on which nothing listens.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    assert_unreachable(&vendor_upstreams(&format!("http://{}", socket.local_addr().unwrap()), ""), "refused").await;
}

#[tokio::test]
async fn a_certificate_that_we_do_not_trust_gets_no_request() {
    let (provider, other) = (Provider::with(Options { tls: true, ..Options::default() }).await, Identity::new());
    for settings in [String::new(), format!("ca_file = {:?}", other.authority)] {
        assert_unreachable(&vendor_upstreams(&provider.url(), &settings), "certificate").await;
    }
    assert!(provider.calls().is_empty());
}

#[tokio::test]
async fn a_reply_that_breaks_off_anywhere_never_looks_whole_and_is_not_asked_for_again() {
    for (mode, http2) in [(ALL_DEFERRED, false), (ALL_DEFERRED, true), (OBSERVE, false), (OBSERVE, true)] {
        proxy_with(mode)
            .tls(http2)
            .run(async |fixture| {
                fixture.client.http = Http::new(http2);
                fixture.assert_serves().await;
                let mut faults = vec![(At::Head, Fault::Cut), (At::Event(0), Fault::Cut), (At::Event(1), Fault::Cut)];
                faults.push((At::End, Fault::Cut));
                if fixture.stream {
                    faults.extend([Fault::EndEarly, Fault::ErrorEvent].map(|fault| (At::Event(2), fault)));
                }
                for (at, fault) in &faults {
                    fixture.provider.take_calls();
                    fixture.provider.script([Reply::model().fault(at.clone(), fault.clone())]);
                    let answer = fixture.client_asking("Hello.").send().await;
                    let response =
                        answer.err().unwrap_or_else(|| panic!("a reply broken at {at:?} looks whole")).response;
                    if response.status != 200 || *at == At::Head {
                        assert_our_error(fixture.api, &response, 502, "upstream");
                    } else if mode == OBSERVE && matches!(fault, Fault::EndEarly) {
                        assert!(fixture.provider.last_call().reply_body.starts_with(&response.body));
                    } else {
                        let last = response.events().pop().unwrap_or_default().1;
                        assert!(response.cut.is_some() || last.contains("_error"), "{at:?}: {}", response.text());
                    }
                    assert_eq!(fixture.provider.calls().len(), 1, "{at:?}");
                }
                fixture.wait_for_metric("requests_total", &[("outcome", "upstream_error")], faults.len()).await;
                fixture.assert_serves().await;
            })
            .await;
    }
}

#[tokio::test]
async fn a_stalled_upstream_is_given_up() {
    proxy_with("limits.idle_timeout = \"300ms\"")
        .run(async |fixture| {
            for (count, at) in [(1, At::Head), (2, At::Event(1))] {
                let response = fixture.hold_request(at, &Gate::new()).await.await.unwrap().unwrap_err().response;
                if count == 1 || !fixture.stream {
                    assert_our_error(fixture.api, &response, 504, "limits.idle_timeout");
                }
                let closed = async || (fixture.provider.counts().abandoned == count).then_some(());
                eventually("the call to be dropped", closed).await;
                assert_eq!(fixture.provider.counts().calls, count);
            }
        })
        .await;
}

#[tokio::test]
async fn a_reset_or_a_goaway_leaves_the_other_streams_alone() {
    proxy_with("server.workers = 1")
        .tls(true)
        .run(async |fixture| {
            fixture.client.http = Http::new(true);
            fixture.assert_serves().await;
            let (gate, mut open) = (Gate::new(), Vec::new());
            for at in [At::Head, At::Event(1), At::End] {
                open.push(fixture.hold_request(at, &gate).await);
            }
            for at in [At::Head, At::Event(1)] {
                fixture.provider.script([Reply::model().fault(at, Fault::Cut)]);
                fixture.client_asking("Hello.").send().await.unwrap_err();
            }
            assert_eq!(fixture.provider.counts().connections, 1);
            for _ in 0..5 {
                fixture.provider.go_away();
                fixture.assert_serves().await;
            }
            gate.open();
            for request in open {
                request.await.unwrap().unwrap();
            }
            assert_eq!(fixture.provider.counts().calls, 11);
        })
        .await;
}

#[tokio::test]
async fn only_a_stream_that_the_upstream_refused_is_sent_again() {
    let identity = Identity::new();
    for (reason, status, tries) in [(h2::Reason::REFUSED_STREAM, 204, 2), (h2::Reason::INTERNAL_ERROR, 502, 1)] {
        let (acceptor, seen) = (identity.acceptor("h2"), Arc::new(AtomicUsize::new(0)));
        let count = seen.clone();
        let upstream = Listener::start(move |socket| {
            let (acceptor, count) = (acceptor.clone(), count.clone());
            async move {
                let mut connection = h2::server::handshake(acceptor.accept(socket).await.unwrap()).await.unwrap();
                while let Some(Ok((_, mut reply))) = connection.accept().await {
                    match count.fetch_add(1, Ordering::SeqCst) {
                        0 => reply.send_reset(reason),
                        _ => drop(reply.send_response(http::Response::builder().status(204).body(()).unwrap(), true)),
                    }
                }
            }
        })
        .await;
        let trust = format!("ca_file = {:?}", identity.authority);
        let proxy = Launch::built().config(&vendor_upstreams(&format!("https://{}", upstream.host), &trust)).start();
        let response = greeting(Api::Messages, false, &proxy).send().await.unwrap_err().response;
        assert_eq!((response.status, seen.load(Ordering::SeqCst)), (status, tries), "{}", response.text());
    }
}

#[tokio::test]
async fn a_hidden_call_is_tried_again_unless_it_must_wait_too_long_or_its_reply_has_begun() {
    proxy_with(ALL_DEFERRED)
        .run(async |fixture| {
            let busy = |status| Reply::error(status).header("retry-after-ms", "1");
            let cut = |at| Reply::model().fault(at, Fault::Cut);
            let cases = [
                (vec![busy(429), busy(529)], true, 4),
                (vec![busy(529); 9], false, 5),
                (vec![Reply::error(429).header("retry-after", "3600")], false, 2),
                (vec![Reply::error(500)], true, 3),
                (vec![cut(At::Head)], true, 3),
                (vec![cut(At::End)], false, 2),
            ];
            for (replies, succeeds, calls) in cases {
                fixture.provider.script([Reply::model()].into_iter().chain(replies));
                let answer = fixture.client_asking(&task::call(TOOL)).send().await;
                assert_eq!((answer.is_ok(), fixture.provider.take_calls().len()), (succeeds, calls));
                fixture.provider.clear_script();
            }
        })
        .await;
}
