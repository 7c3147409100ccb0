//! Blocking HTTP/1.1 with a thread for each connection, which gives exact control over each write.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};

pub trait Socket: Read + Write + Send {}
impl<T: Read + Write + Send> Socket for T {}

pub struct Connection {
    reader: BufReader<Box<dyn Socket>>,
    pub head: String,
    pub body: Vec<u8>,
    /// When the last body's first bytes came.
    pub began: Instant,
}

impl Connection {
    pub fn open(port: u16, tls: Option<&Arc<ClientConfig>>) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(std::time::Duration::from_secs(120)))?;
        Ok(Self::new(match tls {
            Some(tls) => {
                Box::new(StreamOwned::new(ClientConnection::new(tls.clone(), "localhost".try_into()?)?, stream))
            }
            None => Box::new(stream),
        }))
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.reader.get_mut().write_all(bytes)
    }

    /// Reads a request or a response.
    pub fn read(&mut self) -> io::Result<()> {
        self.head.clear();
        self.body.clear();
        while !self.head.ends_with("\r\n\r\n") {
            if self.reader.read_line(&mut self.head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        if let Some(length) =
            self.head.lines().find_map(|line| line.to_ascii_lowercase().strip_prefix("content-length: ")?.parse().ok())
        {
            self.began = Instant::now();
            return self.take(length);
        }
        let mut line = String::new();
        loop {
            line.clear();
            self.reader.read_line(&mut line)?;
            self.began = if self.body.is_empty() { Instant::now() } else { self.began };
            let length = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            self.take(length)?;
            self.reader.read_line(&mut line)?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    fn take(&mut self, length: u64) -> io::Result<()> {
        let start = self.body.len();
        self.body.resize(start + length as usize, 0);
        self.reader.read_exact(&mut self.body[start..])
    }

    fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 16, socket),
            head: String::new(),
            body: Vec::new(),
            began: Instant::now(),
        }
    }
}

/// Serves on a free port until the process ends.
pub fn serve(tls: Option<Arc<ServerConfig>>, answer: fn(&mut Connection) -> io::Result<()>) -> io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    let converse = move |stream: TcpStream, tls: Option<Arc<ServerConfig>>| -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let mut connection = Connection::new(match tls {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls)?, stream)),
            None => Box::new(stream),
        });
        loop {
            connection.read()?;
            answer(&mut connection)?;
        }
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let tls = tls.clone();
            std::thread::spawn(move || converse(stream, tls));
        }
    });
    Ok(port)
}
