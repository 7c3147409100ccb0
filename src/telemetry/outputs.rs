//! Where a row goes beside the metrics and the ledger: the audit log, the access log and traces.

use std::io;
use std::sync::OnceLock;

use super::LEDGER_DELAY;
use super::feed::{self, Feed};
use super::logs::{ACCESS_LOG, AUDIT_LOG, LogWriter};
use super::metrics::{Metrics, WriteCounter};
use super::traces::{Collector, Tracer, Upstreams};
use crate::config::traces::TraceSettings;
use crate::config::{Config, LogTarget};
use crate::ledger::row::Row;

/// The logs and the tracer that are turned on. Those that are off cost a request nothing.
pub struct Outputs {
    logs: Vec<Feed>,
    tracer: OnceLock<Tracer>,
    upstreams: Upstreams,
    spans: WriteCounter,
}

impl Outputs {
    /// A log that cannot be opened is an error, as that is most likely a mistake in its path.
    pub fn open(config: &Config, metrics: &Metrics) -> anyhow::Result<Self> {
        let wanted = [
            (AUDIT_LOG, config.gate.audit_log.clone().map(LogTarget::File), &metrics.audit_lines),
            (ACCESS_LOG, config.access_log.clone(), &metrics.access_lines),
        ];
        let mut logs = Vec::new();
        for (kind, target, counter) in wanted {
            if let Some(target) = target {
                logs.push(Feed::start(kind.name, LogWriter::open(kind, target, counter.clone())?, LEDGER_DELAY)?);
            }
        }
        Ok(Self { logs, tracer: OnceLock::new(), upstreams: Upstreams::default(), spans: metrics.spans.clone() })
    }

    /// Only the first call has an effect.
    pub fn start_tracing(&self, settings: &TraceSettings, collector: Box<dyn Collector>) -> io::Result<()> {
        let tracer = Tracer::start(settings, collector, self.upstreams.clone(), self.spans.clone())?;
        self.tracer.get_or_init(|| tracer);
        Ok(())
    }

    pub fn apply_config(&self, config: &Config) {
        self.upstreams.store(config.upstreams.clone().into());
    }

    /// The tracer comes first, so that the logs and the ledger get the id of a trace that it begins.
    pub fn record(&self, row: &mut Row) {
        if let Some(tracer) = self.tracer.get() {
            tracer.record(row);
        }
        for log in &self.logs {
            log.push(row);
        }
    }

    /// Blocks until all that is queued has been written, or for a few seconds if something is stalled.
    pub fn flush(&self) {
        feed::flush(self.logs.iter().chain(self.tracer.get().map(|tracer| &tracer.feed)));
    }
}
