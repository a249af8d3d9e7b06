//! A daemon's log on stderr, and the export of its spans where an OTLP endpoint is set.

use std::env;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// How long a collector can delay a daemon's exit.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// What to log: a level, or levels by module as in `info,rota_agent=debug`
    #[arg(long, env = "ROTA_LOG", value_name = "FILTER", default_value = "warn,rota=info,openraft=off")]
    log: String,
    /// Log one JSON object per line
    #[arg(long, env = "ROTA_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    log_json: bool,
    /// Export spans to this OTLP/gRPC collector, such as http://localhost:4317
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<String>,
}

pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Needs a runtime. Spans wait in a bounded queue, and are dropped if the collector is slow.
    pub fn start(options: &Options, service: &'static str, host: &str) -> Result<Self> {
        let export_to = |endpoint: &String| {
            let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build();
            let exporter = exporter.with_context(|| format!("cannot export spans to {endpoint:?}"))?;
            let attributes = [("host.name", host), ("service.version", rota_proto::VERSION)];
            let attributes = attributes.map(|(key, value)| KeyValue::new(key, value.to_owned()));
            let resource = Resource::builder().with_service_name(service).with_attributes(attributes).build();
            opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
            anyhow::Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
        };
        let provider = options.otlp_endpoint.as_ref().filter(|url| !url.is_empty()).map(export_to).transpose()?;
        let spans = provider.as_ref().map(|provider| {
            let own = Targets::new().with_target("rota", Level::INFO);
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
