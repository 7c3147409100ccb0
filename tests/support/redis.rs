//! A Redis server on a loopback port, for one test.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{eventually, json::Json};

/// It keeps nothing on disk, and is killed when dropped.
pub struct Redis {
    child: Child,
    port: u16,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Redis {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir"]).arg(folder.path());
        command.stdout(fs::File::create(&log).unwrap()).stderr(Stdio::null());
        let redis = Redis { child: command.spawn().expect("redis-server on the PATH"), port, folder };
        // Its own log shows that the port is this server's, which a successful connection would not.
        eventually("Redis", async || fs::read_to_string(&log).ok().filter(|log| log.contains("Ready to accept"))).await;
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// An object with every key, and its value in hexadecimal. Unlike Redis's own dump, any version can read it.
    pub fn dump(&self) -> Value {
        let mut connection = self.connect();
        let mut keys: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut connection).unwrap();
        keys.sort();
        let with_value = |key: String| {
            let value: Vec<u8> = redis::cmd("GET").arg(&key).query(&mut connection).unwrap();
            (key, value.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
        };
        keys.into_iter().map(with_value).collect()
    }

    /// Sets the keys of a [`Self::dump`].
    pub fn restore(&self, dump: &Value) {
        let mut connection = self.connect();
        for (key, value) in dump.as_object().expect("a dump") {
            let digits = value.text();
            let byte = |start: usize| u8::from_str_radix(&digits[start..start + 2], 16).unwrap();
            let value: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect();
            redis::cmd("SET").arg(key).arg(value).exec(&mut connection).unwrap();
        }
    }

    fn connect(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
