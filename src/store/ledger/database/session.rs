//! A blocking connection to PostgreSQL, with a time limit on every answer.
//!
//! A thread of its own drives the socket. So the ledger can be used and dropped on any thread, even one that runs
//! another runtime.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Error, tls};
use crate::config::PostgresUrl;

/// For each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a connection that is no longer wanted may take to say goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// An open connection. The fields are dropped in order, so the client has said goodbye when the thread is stopped.
pub struct Session {
    client: Client,
    _thread: SocketThread,
    answer_timeout: Duration,
    /// After a timeout, later statements would only queue up behind the one that got no answer.
    has_timed_out: Cell<bool>,
}

/// Stops the thread when it is dropped, which closes the socket.
struct SocketThread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Session {
    pub fn connect(url: &PostgresUrl, answer_timeout: Duration) -> Result<Self, Error> {
        let tls = tls::client_config(&url.tls).map_err(|error| Error::Postgres(format!("{error:#}")))?;
        let config = url.connection.clone();
        let (connected, client) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("postgres".to_owned()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    runtime.block_on(drive(config, MakeRustlsConnect::new(tls), connected, stopped));
                    // A look-up of the host's name may still be hanging.
                    runtime.shutdown_background();
                }
                Err(error) => drop(connected.send(Err(error.into()))),
            }
        })?;
        let thread = SocketThread(Some((stop, thread)));
        let client = client.recv().map_err(std::io::Error::other)??;
        Ok(Self { client, _thread: thread, answer_timeout, has_timed_out: Cell::new(false) })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Blocks until one of the client's futures is ready.
    pub fn wait<T>(&self, answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
        let deadline = Instant::now() + self.answer_timeout;
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut answer = pin!(answer);
        while !self.has_timed_out.get() {
            if let Poll::Ready(outcome) = answer.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(outcome?);
            }
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => thread::park_timeout(left),
                None => self.has_timed_out.set(true),
            }
        }
        Err(no_answer(self.answer_timeout))
    }
}

/// Connects, hands over the client, and moves its bytes until the connection ends or is no longer wanted.
async fn drive(
    mut config: tokio_postgres::Config,
    tls: MakeRustlsConnect,
    connected: mpsc::Sender<Result<Client, Error>>,
    stopped: oneshot::Receiver<()>,
) {
    // The client's own limit covers only the opening of each socket, and not the greeting that follows.
    let each_host = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
    let limit = each_host.saturating_mul(config.get_hosts().len().max(1) as u32);
    let (client, connection) = match timeout(limit, config.connect_timeout(each_host).connect(tls)).await {
        Ok(Ok(pair)) => pair,
        Ok(Err(error)) => return drop(connected.send(Err(error.into()))),
        Err(_) => return drop(connected.send(Err(no_answer(limit)))),
    };
    let _ = connected.send(Ok(client));
    let unwanted = async {
        let _ = stopped.await;
        sleep(CLOSE_TIMEOUT).await;
    };
    // If the connection fails, so does the client's next statement.
    tokio::select! {
        _ = connection => {}
        () = unwanted => {}
    }
}

fn no_answer(limit: Duration) -> Error {
    Error::Postgres(format!("PostgreSQL did not answer within {} seconds", limit.as_secs()))
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // Its details are left out, since they can quote a whole row.
            Some(refusal) => Self::Postgres(format!("PostgreSQL says: {}", refusal.message())),
            None => Self::Postgres(format!("{:#}", anyhow::Error::from(error))),
        }
    }
}

impl Drop for SocketThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Wakes the thread that waits for an answer.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
