//! OpenTelemetry traces. A request's spans are made from its finished row, on a thread of their own.

mod attributes;
mod spans;

use std::io;
use std::num::NonZero;
use std::sync::Arc;

use arc_swap::ArcSwap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use tracing::{info, warn};

use self::attributes::Attributes;
use super::feed::{Feed, Sink};
use super::metrics::{WriteCounter, WriteResult};
use crate::base::trace::TraceContext;
use crate::config::Upstream;
use crate::config::traces::{Sampler, TraceSettings};
use crate::ledger::row::Row;

/// Where spans are sent.
pub trait Collector: Send + 'static {
    /// Sends one batch, and blocks until that has succeeded or failed. Returns how many of its spans were rejected.
    fn export(&mut self, batch: &ExportTraceServiceRequest) -> anyhow::Result<usize>;
}

/// The upstreams of the latest config, from which a span takes its server's address.
pub type Upstreams = Arc<ArcSwap<Vec<Arc<Upstream>>>>;

/// Chooses the requests that are traced, and feeds them to the exporter.
pub struct Tracer {
    sampler: Sampler,
    pub feed: Feed,
}

impl Tracer {
    pub fn start(
        settings: &TraceSettings,
        collector: Box<dyn Collector>,
        upstreams: Upstreams,
        counter: WriteCounter,
    ) -> io::Result<Self> {
        let mut attributes = Attributes::default();
        for (key, value) in &settings.resource {
            attributes.text(key, value);
        }
        let resource = Resource { attributes: attributes.into(), ..Resource::default() };
        let exporter =
            Exporter { collector, upstreams, resource, batch_size: settings.batch_size, counter, is_failing: false };
        Ok(Self { sampler: settings.sampler, feed: Feed::start("spans", exporter, settings.delay)? })
    }

    /// Queues the row's spans if it is sampled. A row that begins a trace gets that trace's id.
    pub fn record(&self, row: &mut Row) {
        let trace = row.trace.unwrap_or_else(|| TraceContext {
            trace_id: rand::random::<NonZero<u128>>().get(),
            parent_id: None,
            is_sampled: true,
        });
        if self.sampler.keeps(&trace) {
            row.trace = Some(trace);
            self.feed.push(row);
        }
    }
}

/// Makes spans from rows, and sends them in batches.
struct Exporter {
    collector: Box<dyn Collector>,
    upstreams: Upstreams,
    resource: Resource,
    batch_size: usize,
    counter: WriteCounter,
    /// A failure is logged when it begins and when it ends, and not for every batch.
    is_failing: bool,
}

impl Sink for Exporter {
    fn record_count(&self) -> fn(&Row) -> usize {
        spans::count
    }

    fn counter(&self) -> WriteCounter {
        self.counter.clone()
    }

    fn write(&mut self, rows: &[Row]) {
        let upstreams = self.upstreams.load_full();
        let mut spans = rows.iter().flat_map(|row| {
            let upstream = upstreams.iter().find(|upstream| upstream.name == row.upstream);
            spans::of(row, upstream.map(|upstream| &**upstream))
        });
        let mut unsent: usize = rows.iter().map(spans::count).sum();
        while unsent > 0 {
            let size = unsent.min(self.batch_size);
            if let Err(error) = self.export(spans.by_ref().take(size).collect()) {
                // Each further batch would wait as long for the same answer, while new rows filled the queue.
                self.counter.add(WriteResult::Lost, unsent);
                if !self.is_failing {
                    warn!("cannot export spans; they are lost until the collector recovers: {error:#}");
                }
                self.is_failing = true;
                return;
            }
            unsent -= size;
        }
    }
}

impl Exporter {
    fn export(&mut self, spans: Vec<Span>) -> anyhow::Result<()> {
        let sent = spans.len();
        let rejected = self.collector.export(&self.batch(spans))?.min(sent);
        self.counter.add(WriteResult::Written, sent - rejected);
        self.counter.add(WriteResult::Lost, rejected);
        if rejected > 0 && !self.is_failing {
            warn!("the collector rejected {rejected} of {sent} spans; its own log should say why");
        } else if rejected == 0 && self.is_failing {
            info!("spans can be exported again");
        }
        self.is_failing = rejected > 0;
        Ok(())
    }

    fn batch(&self, spans: Vec<Span>) -> ExportTraceServiceRequest {
        let scope = InstrumentationScope {
            name: env!("CARGO_PKG_NAME").to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..InstrumentationScope::default()
        };
        let scope_spans = vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }];
        let resource_spans =
            ResourceSpans { resource: Some(self.resource.clone()), scope_spans, ..ResourceSpans::default() };
        ExportTraceServiceRequest { resource_spans: vec![resource_spans] }
    }
}
