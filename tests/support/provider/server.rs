//! The provider's sockets: HTTP/1.1 and HTTP/2, with or without TLS, and scripted faults.

use std::{
    collections::VecDeque,
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::watch,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use super::{At, Call, Fault, engine::Engine, outgoing::Outgoing};

type Shared = Arc<Mutex<Engine>>;

pub struct Server {
    pub url: String,
    pub certificate: String,
    leaving: watch::Sender<()>,
    task: JoinHandle<()>,
}

pub enum Step {
    Send(Bytes),
    Fault(Fault),
}

/// What is left of a reply. One dropped with bytes unsent was abandoned by its reader.
struct Remaining(VecDeque<Step>, Shared);

impl Server {
    pub async fn start(engine: Shared) -> Server {
        let options = engine.lock().options.clone();
        let listener = TcpListener::bind(("127.0.0.1", options.port)).await.expect("a free port on loopback");
        let port = listener.local_addr().expect("a bound port").port();
        let (acceptor, certificate) = options.tls.then(tls).unzip();
        let url = if options.tls { format!("https://localhost:{port}") } else { format!("http://127.0.0.1:{port}") };
        let leaving = watch::Sender::new(());
        let task = tokio::spawn(accept(listener, acceptor, engine, leaving.clone()));
        Server { url, certificate: certificate.unwrap_or_default(), leaving, task }
    }

    pub fn go_away(&self) {
        self.leaving.send_replace(());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn tls() -> (TlsAcceptor, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()]).expect("a certificate");
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().expect("usable versions").with_no_client_auth();
    let mut config = config.with_single_cert(vec![made.cert.der().clone()], key.into()).expect("a usable key");
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    (Arc::new(config).into(), made.cert.pem())
}

async fn accept(listener: TcpListener, acceptor: Option<TlsAcceptor>, engine: Shared, leaving: watch::Sender<()>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let _ = socket.set_nodelay(true);
        let (acceptor, engine, leaving) = (acceptor.clone(), engine.clone(), leaving.subscribe());
        connections.spawn(async move {
            engine.lock().counts.connections += 1;
            engine.lock().counts.open_connections += 1;
            match acceptor {
                None => serve(Box::new(socket), &engine, leaving).await,
                Some(acceptor) => {
                    if let Ok(socket) = acceptor.accept(socket).await {
                        serve(Box::new(socket), &engine, leaving).await;
                    }
                }
            }
            engine.lock().counts.open_connections -= 1;
        });
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

async fn serve(socket: Box<dyn Socket>, engine: &Shared, mut leaving: watch::Receiver<()>) {
    let (builder, engine) = (auto::Builder::new(TokioExecutor::new()), engine.clone());
    let service = service_fn(move |request| respond(request, engine.clone()));
    let mut connection = std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = leaving.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn respond(request: Request<Incoming>, engine: Shared) -> io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
    if super::socket::is_asked_for(&request) {
        return Ok(super::socket::accept(request, engine));
    }
    let (head, body) = request.into_parts();
    let raw_body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let body = decode(&head.headers, &raw_body).unwrap_or_else(|| raw_body.clone());
    let (method, path) =
        (head.method.to_string(), head.uri.path_and_query().map(ToString::to_string).unwrap_or_default());
    let call = Call { method, path, version: head.version, headers: head.headers, raw_body, body, ..Call::default() };
    let outgoing = engine.lock().answer(call);
    let mut remaining = Remaining(steps(&outgoing), engine.clone());
    for (_, fault) in outgoing.reply.faults.iter().filter(|(at, _)| *at == At::Head) {
        let Fault::Wait(gate) = fault else {
            remaining.0.clear();
            return Err(io::Error::other("a scripted cut"));
        };
        gate.pass().await;
    }
    let is_stream = outgoing.is_stream();
    engine.lock().cache.write(outgoing.writes);

    let mut response = Response::builder().status(outgoing.status).header("content-type", outgoing.content_type);
    if let Some(encoding) = outgoing.reply.encoding {
        response = response.header("content-encoding", encoding.name());
    } else if !is_stream {
        response = response.header("content-length", outgoing.events.iter().map(Bytes::len).sum::<usize>());
    }
    let response = outgoing.reply.headers.iter().fold(response, |response, (name, value)| response.header(name, value));
    let frames = futures_util::stream::unfold(remaining, next_frame);
    response.body(StreamBody::new(frames).boxed_unsync()).map_err(io::Error::other)
}

fn decode(headers: &http::HeaderMap, body: &[u8]) -> Option<Bytes> {
    let mut plain = Vec::new();
    match headers.get("content-encoding")?.as_bytes() {
        b"gzip" => flate2::read::GzDecoder::new(body).read_to_end(&mut plain).ok()?,
        b"zstd" => zstd::Decoder::new(body).ok()?.read_to_end(&mut plain).ok()?,
        _ => return None,
    };
    Some(plain.into())
}

pub fn steps(outgoing: &Outgoing) -> VecDeque<Step> {
    let (reply, mut events) = (&outgoing.reply, outgoing.events.clone());
    let place = |at: &At| match at {
        At::Head => None,
        At::Event(count) => Some((*count).min(events.len() - 1)),
        At::After(text) => Some(outgoing.event_with(text)? + 1),
        At::End => Some(events.len() - 1),
    };
    let faults: Vec<_> = reply.faults.iter().filter_map(|(at, fault)| Some((place(at)?, fault))).collect();
    for (place, fault) in faults.iter().filter(|(_, fault)| matches!(fault, Fault::EndEarly | Fault::ErrorEvent)) {
        events.truncate(*place);
        events.extend(matches!(fault, Fault::ErrorEvent).then(|| outgoing.error_after(*place)));
    }
    if let Some(encoding) = reply.encoding {
        events = encoding.encode_each(&events);
    }
    let mut steps = VecDeque::new();
    for index in 0..=events.len() {
        steps
            .extend(faults.iter().filter(|(place, _)| *place == index).map(|(_, fault)| Step::Fault((*fault).clone())));
        let chunks = events
            .get(index)
            .into_iter()
            .flat_map(|event| event.chunks(reply.chunk_size.unwrap_or(usize::MAX)).map(|chunk| event.slice_ref(chunk)));
        steps.extend(chunks.map(Step::Send));
    }
    steps
}

async fn next_frame(mut remaining: Remaining) -> Option<(io::Result<Frame<Bytes>>, Remaining)> {
    loop {
        match remaining.0.pop_front()? {
            Step::Send(bytes) => return Some((Ok(Frame::data(bytes)), remaining)),
            Step::Fault(Fault::Wait(gate)) => gate.pass().await,
            Step::Fault(Fault::Cut) => {
                // A body's error discards what hyper has buffered, so let that reach the socket first.
                tokio::time::sleep(Duration::from_millis(20)).await;
                remaining.0.clear();
                return Some((Err(io::Error::other("a scripted cut")), remaining));
            }
            Step::Fault(Fault::EndEarly | Fault::ErrorEvent) => {}
        }
    }
}

impl Drop for Remaining {
    fn drop(&mut self) {
        if self.0.iter().any(|step| matches!(step, Step::Send(_))) {
            self.1.lock().counts.abandoned += 1;
        }
    }
}
