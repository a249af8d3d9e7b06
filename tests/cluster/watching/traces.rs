//! Each job's trace, as an OTLP collector on loopback receives it.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::Span;
use tokio::runtime::Runtime;
use tonic::{Request, Response, Status};

use super::TWO_NODES;
use crate::harness::{Cluster, Options, eventually};

const CALLER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    fn serve(&self, listener: TcpListener) -> Runtime {
        let (runtime, service) = (Runtime::new().unwrap(), TraceServiceServer::new(self.clone()));
        runtime.spawn(async {
            let connections = rota_transport::incoming(listener).unwrap();
            tonic::transport::Server::builder().serve_with_incoming(service, connections).await
        });
        runtime
    }

    fn spans(&self, trace: &str) -> Vec<Span> {
        self.0.lock().unwrap().iter().filter(|span| hexadecimal(&span.trace_id) == trace).cloned().collect()
    }

    /// Each span as `PARENT>NAME`, with `?` for a parent that has not come.
    fn tree(&self, trace: &str) -> String {
        let spans = self.spans(trace);
        let parent = |span: &Span| match spans.iter().find(|it| it.span_id == span.parent_span_id) {
            Some(parent) => parent.name.as_str(),
            None if span.parent_span_id.is_empty() => "",
            None => "?",
        };
        let edges: BTreeSet<_> = spans.iter().map(|span| format!("{}>{}", parent(span), span.name)).collect();
        Vec::from_iter(edges).join(" ")
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn cluster_with(collector: &TcpListener, controllers: u32) -> Cluster {
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let options = Options::slurm_conf(TWO_NODES).variable("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint);
    options.variable("OTEL_BSP_SCHEDULE_DELAY", "50").controllers(controllers).start()
}

fn trace_of(cluster: &Cluster, job: &str) -> String {
    cluster.run(format!("rota show {job} | awk '$1 == \"trace\" {{ print $2 }}'"))
}

#[test]
fn a_job_has_one_trace_across_a_failover() {
    let (collector, listener) = (Collector::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cluster = cluster_with(&listener, 3);
    let _serving = collector.serve(listener);
    cluster.write("job.sh", "#!/bin/sh\necho $TRACEPARENT >seen; until [ -e go ]; do sleep 0.1; done; exit 3\n");
    let job = cluster.run(format!("TRACEPARENT={CALLER} sbatch --parsable job.sh"));
    let trace = trace_of(&cluster, &job);
    eventually(|| collector.tree(&trace), "?>command ?>placement command>commit command>intake");

    cluster.kill("leader");
    cluster.write("go", "");
    let whole = ">job command>commit command>intake job>command job>placement job>run job>wait run>launch";
    eventually(|| collector.tree(&trace), whole);
    let span = |name: &str| collector.spans(&trace).into_iter().find(|span| span.name == name).unwrap();
    assert_eq!(cluster.read("seen"), format!("00-{trace}-{}-01", hexadecimal(&span("run").span_id)));
    assert_eq!(hexadecimal(&span("command").links[0].trace_id), CALLER[3..35]);
    assert_eq!(span("job").status.unwrap().message, "its script exited with code 3");
    assert_eq!(span("wait").end_time_unix_nano, span("run").start_time_unix_nano);
}

#[test]
fn each_task_has_a_trace_that_links_to_its_arrays_submission() {
    let (collector, listener) = (Collector::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cluster = cluster_with(&listener, 1);
    let _serving = collector.serve(listener);
    cluster.run("sbatch --wait --array=1-2 --wrap true");
    for trace in ["1_1", "1_2"].map(|task| trace_of(&cluster, task)) {
        eventually(|| collector.tree(&trace), ">job job>placement job>run job>wait run>launch");
        let root = collector.spans(&trace).into_iter().find(|span| span.name == "job").unwrap();
        eventually(|| collector.tree(&hexadecimal(&root.links[0].trace_id)), ">command command>commit command>intake");
    }
}

/// It takes connections and never answers, and the jobs make more spans than any daemon's queue holds.
#[test]
fn a_collector_that_hangs_holds_no_job_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = cluster_with(&listener, 1);
    cluster.write("jobs.toml", "[[jobs]]\ncommand = \"true\"\nhold = true\n".repeat(250));
    cluster.run("set -e; for _ in {1..8}; do rota submit -Q --bulk jobs.toml; done; scancel --me");
    cluster.run("sbatch --wait --array=1-20 --wrap true");
}
