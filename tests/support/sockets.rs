//! Servers, clients and certificates for what the simulated provider and the strict client never do.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Hands each connection on a loopback port to a function, until it is dropped.
pub struct Listener {
    pub host: String,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

/// A private CA, and a certificate for 127.0.0.1 that it has signed, as PEM files.
pub struct Identity {
    pub authority: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
    _folder: TempDir,
}

impl Listener {
    pub async fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Listener
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port on loopback");
        let (host, connections) = (listener.local_addr().expect("a port").to_string(), Arc::new(AtomicUsize::new(0)));
        let count = connections.clone();
        let task = tokio::spawn(async move {
            let mut open = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::SeqCst);
                open.spawn(serve(socket));
            }
        });
        Listener { host, connections, task }
    }

    /// Accepts connections, and never answers.
    pub async fn silent() -> Listener {
        Listener::start(async |mut socket| drop(socket.read_to_end(&mut Vec::new()).await)).await
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Identity {
    pub fn new() -> Identity {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "A private CA");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().expect("a key")).expect("a CA");
        let key = KeyPair::generate().expect("a key");
        let leaf = CertificateParams::new(["127.0.0.1".into()]).and_then(|leaf| leaf.signed_by(&key, &root));
        let folder = tempfile::tempdir().expect("a temporary folder");
        let save = |name: &str, text: String| {
            std::fs::write(folder.path().join(name), text).expect("a writable folder");
            folder.path().join(name)
        };
        Identity {
            authority: save("ca.pem", root.pem()),
            certificate: save("cert.pem", leaf.expect("a certificate").pem()),
            key: save("key.pem", key.serialize_pem()),
            _folder: folder,
        }
    }

    pub fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        let chain = vec![CertificateDer::from_pem_file(&self.certificate).expect("a certificate")];
        let config = rustls::ServerConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().expect("usable versions").with_no_client_auth();
        let key = PrivateKeyDer::from_pem_file(&self.key).expect("a key");
        let mut config = config.with_single_cert(chain, key).expect("a usable key");
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }

    /// A plain port that leads to `url` over TLS, trusting only this CA and insisting on this protocol.
    pub async fn doorway(&self, url: &str, protocol: &'static str) -> Listener {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.authority).expect("a certificate")).expect("a root");
        let config = rustls::ClientConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().expect("usable versions");
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let (connector, url) = (TlsConnector::from(Arc::new(config)), url.to_owned());
        Listener::start(move |mut plain| {
            let (connector, url) = (connector.clone(), url.clone());
            async move {
                let secured = connector.connect("127.0.0.1".try_into().expect("a name"), connect(&url).await).await;
                if let Some(mut secured) =
                    secured.ok().filter(|secured| secured.get_ref().1.alpn_protocol() == Some(protocol.as_bytes()))
                {
                    let _ = tokio::io::copy_bidirectional(&mut plain, &mut secured).await;
                }
            }
        })
        .await
    }
}

/// The host and port of an origin.
pub fn host(url: &str) -> &str {
    url.rsplit("//").next().unwrap_or(url)
}

pub async fn connect(url: &str) -> TcpStream {
    TcpStream::connect(host(url)).await.expect("a connection")
}

/// Sends these bytes, and returns all that comes back until the server closes the connection.
pub async fn converse(url: &str, bytes: impl AsRef<[u8]>) -> String {
    let (mut socket, mut answer) = (connect(url).await, Vec::new());
    let _ = socket.write_all(bytes.as_ref()).await;
    let closed = tokio::time::timeout(std::time::Duration::from_secs(30), socket.read_to_end(&mut answer)).await;
    assert!(closed.is_ok(), "the connection stayed open after {:?}", String::from_utf8_lossy(&answer));
    String::from_utf8_lossy(&answer).into_owned()
}

/// Reads an HTTP/1.1 message's head, and nothing after it.
pub async fn read_head(socket: &mut (impl AsyncReadExt + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let Ok(byte) = socket.read_u8().await else { break };
        head.push(byte);
    }
    String::from_utf8_lossy(&head).into_owned()
}
