//! A PostgreSQL server on a loopback port, for one test. The ledger's benchmark uses it too.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// It has a character that a URL must encode.
const PASSWORD: &str = "p@ss-canary";
const ENCODED_PASSWORD: &str = "p%40ss-canary";
/// The user `nobody`, as whom root runs the server, which refuses to run as root.
const NOBODY: u32 = 65534;

/// It asks for a password, and is stopped when dropped.
pub struct Postgres {
    port: u16,
    folder: TempDir,
    /// Whether this process is root's.
    changes_user: bool,
}

impl Postgres {
    pub fn start() -> Postgres {
        let postgres = Postgres::create();
        postgres.resume();
        postgres
    }

    /// A server that has not been started.
    pub fn create() -> Postgres {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let changes_user = chown(folder.path(), Some(NOBODY), Some(NOBODY)).is_ok();
        let postgres = Postgres { port, folder, changes_user };
        postgres.add_file("password", PASSWORD.as_bytes());
        let options = "-D data -U warmfront -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
        run(postgres.command("initdb").args(options.split(' ')));
        postgres.configure(&format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''"));
        postgres.configure("fsync = off");
        postgres
    }

    /// Adds to its settings, for its next start.
    pub fn configure(&self, lines: &str) {
        let path = self.folder.path().join("data/postgresql.conf");
        writeln!(fs::File::options().append(true).open(path).unwrap(), "{lines}").unwrap();
    }

    /// Writes a file that only the server can read, and returns its path.
    pub fn add_file(&self, name: &str, content: &[u8]) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        if self.changes_user {
            chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        path
    }

    /// Starts it, and waits until it answers.
    pub fn resume(&self) {
        run(self.command("pg_ctl").args(["-D", "data", "-l", "log", "start"]));
    }

    /// Stops it as a crash would.
    pub fn crash(&self) {
        let _ = self.command("pg_ctl").args(["-D", "data", "-m", "immediate", "stop"]).output();
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        Postgres::url_at(&self.host())
    }

    /// Its URL by another name, or through a relay.
    pub fn url_at(host: &str) -> String {
        format!("postgres://warmfront:{ENCODED_PASSWORD}@{host}/postgres")
    }

    /// What `psql` prints for a statement.
    pub fn ask(&self, sql: &str) -> String {
        run(self.command("psql").args(["-XAt", "-c", sql, &self.url()])).trim().to_owned()
    }

    fn command(&self, program: &str) -> Command {
        let debian = Path::new("/usr/lib/postgresql/15/bin").join(program);
        let mut command = Command::new(if debian.exists() { debian } else { program.into() });
        command.current_dir(self.folder.path()).env("HOME", self.folder.path());
        if self.changes_user {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
        if std::thread::panicking() {
            eprintln!("PostgreSQL's log:\n{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().expect("PostgreSQL's programs, from Debian or on the PATH");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
