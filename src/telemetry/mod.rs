//! What operators see: metrics, health, and the ledger behind the status page and the reports.

mod access;
mod metrics;
mod queue;
mod recent;
mod routes;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use self::access::Access;
pub use self::metrics::InFlight;
use self::metrics::Metrics;
use self::queue::Queue;
use self::recent::Recent;
pub use self::writer::TICK as LEDGER_DELAY;
use self::writer::Writer;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::config::Config;
use crate::ledger::report::entry::ShortId;
use crate::ledger::row::{Row, Treatment};
use crate::store::ledger::Owners;

pub struct Telemetry {
    metrics: Metrics,
    queue: Queue,
    writer: Mutex<Writer>,
    dependents: Recent,
    left_alone: Recent,
    owners: Mutex<Arc<Owners>>,
    access: Access,
    audits: bool,
    folder: PathBuf,
    /// One report at a time, which bounds their memory and CPU.
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl Telemetry {
    /// Starts with the store up, and not ready. A ledger that cannot be written is no reason to refuse traffic.
    pub fn open(config: &Config) -> anyhow::Result<Arc<Self>> {
        let admin = Arc::new(Self {
            metrics: Metrics::new()?,
            queue: Queue::default(),
            writer: Mutex::new(Writer::new(config)?),
            dependents: Recent::new(),
            left_alone: Recent::new(),
            owners: Mutex::new(Arc::new([])),
            access: Access::new(config.server.admin_token.as_deref(), config.admin.ip()),
            audits: config.gate.audit_log.is_some(),
            folder: config.state.clone(),
            reading: Arc::default(),
        });
        admin.adopt(config);
        admin.set_store_up(true);
        admin.metrics.config_ok.set(1);
        admin.write(false);

        let weak = Arc::downgrade(&admin);
        thread::Builder::new().name("ledger".to_owned()).spawn(move || {
            while weak.upgrade().map(|admin| admin.write(false)).is_some() {
                thread::sleep(writer::TICK);
            }
        })?;
        Ok(admin)
    }

    /// The metrics hold the row when this returns, and the ledger a moment later.
    pub fn record(&self, row: Row) {
        self.metrics.record(&row);
        if row.treatment == Treatment::LeftAlone {
            self.left_alone.touch(ShortId::of(&row.tenant).and(ShortId::of(&row.model)).and(row.agent.into()), row.at);
        }
        let lines = if self.audits { row.calls.len() as u64 } else { 0 };
        if !self.queue.push(row) {
            self.metrics.ledger_rows.with_label_values(&[writer::result(false)]).inc();
            self.metrics.audit_lines.with_label_values(&[writer::result(false)]).inc_by(lines);
        }
    }

    pub fn in_flight(&self) -> InFlight {
        self.metrics.in_flight()
    }

    pub fn set_store_up(&self, up: bool) {
        self.metrics.store_up.set(up.into());
    }

    pub fn set_ready(&self, ready: bool) {
        self.metrics.ready.set(ready.into());
    }

    /// `None` says that a bad config was refused.
    pub fn reloaded(&self, config: Option<&Config>) {
        config.inspect(|config| self.adopt(config));
        self.metrics.config_ok.set(config.is_some().into());
        self.metrics.reloads.with_label_values(&[config.map_or("refused", |_| "applied")]).inc();
    }

    /// Notes a conversation that would break without us.
    pub fn depends(&self, conversation: Digest, at: Time) {
        self.dependents.touch(conversation.into(), at);
    }

    /// Blocks until every row recorded so far has been tried.
    pub fn flush(&self) {
        self.write(true);
    }

    fn write(&self, closing: bool) {
        self.writer.lock().tick(self, closing);
    }

    fn adopt(&self, config: &Config) {
        config.upstreams.iter().for_each(|upstream| self.metrics.declare_upstream(&upstream.name));
        *self.owners.lock() = config.tools.owners.clone().into();
    }
}
