//! A daemon's log on stderr, and the export of its spans where an OTLP endpoint is set.

use std::cell::Cell;
use std::env;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use opentelemetry::KeyValue;
use opentelemetry::trace::{
    Link, Span as _, SpanContext, SpanId, Status, TraceContextExt, TraceFlags, TraceId, Tracer, TracerProvider,
};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SdkTracer, SdkTracerProvider};
use rota_host::options::Logging;
use rota_model::{Moment, trace};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// How long a collector can delay a daemon's exit.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Needs a runtime. Spans wait in a bounded queue, and are dropped if the collector is slow.
    pub fn start(options: &Logging, service: &'static str, host: &str) -> Result<Self> {
        let export_to = |endpoint: &String| {
            let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build();
            let exporter = exporter.with_context(|| format!("cannot export spans to {endpoint:?}"))?;
            let attributes = [("host.name", host), ("service.version", rota_proto::VERSION)];
            let attributes = attributes.map(|(key, value)| KeyValue::new(key, value.to_owned()));
            let resource = Resource::builder().with_service_name(service).with_attributes(attributes).build();
            let builder = SdkTracerProvider::builder().with_resource(resource).with_id_generator(Ids);
            let provider = builder.with_batch_exporter(exporter).build();
            let tracer = provider.tracer("rota");
            trace::export_with(move |span| replay(&tracer, span));
            anyhow::Ok(provider)
        };
        let provider = options.otlp_endpoint.as_ref().filter(|url| !url.is_empty()).map(export_to).transpose()?;
        let spans = provider.as_ref().map(|provider| {
            let own = Targets::new().with_target("rota_controller", Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer("rota")).with_filter(own)
        });

        let filter = EnvFilter::try_new(&options.log).with_context(|| format!("--log {:?}", options.log))?;
        let lines = fmt::layer().with_writer(stderr).log_internal_errors(false);
        let is_coloured = stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
        let lines = if options.log_json { lines.json().boxed() } else { lines.with_ansi(is_coloured).boxed() };
        tracing_subscriber::registry().with(lines.with_filter(filter)).with(spans).try_init()?;
        Ok(Self(provider))
    }

    /// Sends the spans that still wait.
    pub async fn finish(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_PATIENCE)).await;
        }
    }
}

thread_local! {
    static NEXT_IDS: Cell<Option<trace::Context>> = const { Cell::new(None) };
}

/// The SDK lets only its generator name a span, so the ids of a job's spans are handed to that.
#[derive(Debug)]
struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        NEXT_IDS.get().map_or_else(|| RandomIdGenerator::default().new_trace_id(), |ids| ids.trace.into())
    }

    fn new_span_id(&self) -> SpanId {
        NEXT_IDS.get().map_or_else(|| RandomIdGenerator::default().new_span_id(), |ids| ids.span.into())
    }
}

fn replay(tracer: &SdkTracer, span: trace::Span) {
    let remote = |ids: trace::Context| {
        SpanContext::new(ids.trace.into(), ids.span.into(), TraceFlags::SAMPLED, true, Default::default())
    };
    let [start, end] = [span.times.start, span.times.end].map(|moment| UNIX_EPOCH + (moment - Moment::EPOCH));
    let parent = span.parent.map(|ids| opentelemetry::Context::new().with_remote_span_context(remote(ids)));
    let builder = (tracer.span_builder(span.name).with_start_time(start))
        .with_attributes(span.attributes.into_iter().map(|(key, value)| KeyValue::new(key, value)))
        .with_links(span.link.map(remote).map(Link::with_context).into_iter().collect());
    NEXT_IDS.set(Some(span.id));
    let mut started = builder.start_with_context(tracer, &parent.unwrap_or_default());
    NEXT_IDS.set(None);
    started.set_status(span.error.map_or(Status::Unset, Status::error));
    started.end_with_timestamp(end);
}
