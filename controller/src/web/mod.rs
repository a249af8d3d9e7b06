//! What a controller serves over HTTP: health, metrics, the read-only web page, and Slurm's REST API.

mod accounts;
mod files;
mod job;
mod jobs;
mod metrics;
mod node;
mod overview;
mod port;
mod rest;
mod samples;
mod timeline;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::bail;
use axum::Router;
use axum::extract::{self, Request};
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use prometheus_client::encoding::prometheus_text;
use rota_model::Moment;
use rota_transport::Connections;
use serde::Serialize;
use tonic::service::Routes;

use self::files::FILES;
pub use self::port::{PlainConnections, split_by_protocol};
use self::samples::Samples;
use crate::error::{Error, Result};
use crate::readers;
use crate::service::{Service, Viewer};

const KEY_HEADER: &str = "rota-key";
/// With trusted types required, the browser itself refuses to read any text as markup.
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub struct Web {
    service: Arc<Service>,
    samples: Samples,
    metrics: metrics::Cache,
}

type Shared = extract::State<Arc<Web>>;

/// The parameters of a request for data. One that is missing, or no number, counts as empty or 0.
struct Query(HashMap<String, String>);

#[derive(Serialize)]
struct Failure {
    error: String,
}

impl Web {
    pub fn new(service: Arc<Service>, data_dir: &Path) -> Arc<Self> {
        Arc::new(Self { service, samples: Samples::new(data_dir), metrics: metrics::Cache::default() })
    }

    /// For TLS, beside the gRPC services.
    pub fn routes(self: &Arc<Self>) -> Routes {
        Routes::default().into_axum_router().merge(self.all_routes()).into()
    }

    /// Takes those that do not speak HTTP/2.
    pub fn serve_among(self: &Arc<Self>, connections: Connections) -> Connections {
        port::serve_http1_among(connections, self.all_routes())
    }

    /// Serves plain HTTP. Other hosts are sent to HTTPS for the page, so that its key never
    /// crosses a network in the clear.
    pub async fn serve(self: Arc<Self>, plain: PlainConnections) -> anyhow::Result<()> {
        let elsewhere = probes().merge(rest::refusals()).fallback(to_https).with_state(self.clone());
        tokio::select! {
            () = plain.serve(self.all_routes(), elsewhere) => bail!("cannot serve HTTP"),
            never = self.samples.collect(&self.service) => match never {},
        }
    }

    fn all_routes(self: &Arc<Self>) -> Router {
        let files = FILES.iter().fold(probes(), |router, &(path, kind, content)| {
            router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], content)))
        });
        let add_headers = async |mut response: Response| {
            response.headers_mut().extend(
                HEADERS.map(|(name, value)| (header::HeaderName::from_static(name), HeaderValue::from_static(value))),
            );
            response
        };
        files
            .route("/data/{topic}", get(data))
            .route("/sign-out", post(sign_out))
            .merge(rest::routes(self.service.clone()))
            .layer(map_response(add_headers))
            .with_state(self.clone())
    }

    async fn data(self: Arc<Self>, topic: String, key: &str, query: Query) -> Result<Response> {
        let viewer = self.service.viewer(key).await?;
        match topic.as_str() {
            "session" => json(&overview::session(&viewer, &self.service.public_status().await, &self.service)),
            "cluster" => {
                let (mut nodes, viewer) = readers::run(move || Ok((viewer.nodes().nodes, viewer))).await?;
                self.service.add_loads(&mut nodes).await;
                readers::run(move || json(&overview::cluster(&viewer, &nodes)?)).await
            }
            "node" => {
                let read = move || Ok((node::find(&viewer, query.text("node"))?, viewer));
                let (mut node, viewer) = readers::run(read).await?;
                self.service.add_loads(std::slice::from_mut(&mut node)).await;
                readers::run(move || json(&node::details(&viewer, &node))).await
            }
            "job" => {
                let read = move || Ok((job::details(&viewer, query.text("job"))?, viewer));
                let (details, viewer) = readers::run(read).await?;
                let sample = match details.running {
                    Some((job, _)) => self.service.sample_for(&viewer, job).await,
                    None => Default::default(),
                };
                json(&details.with_sample(&sample))
            }
            "accounts" | "timeline" => self.listing(topic, viewer.with_groups().await, query).await,
            _ => self.listing(topic, viewer, query).await,
        }
    }

    async fn listing(self: Arc<Self>, topic: String, viewer: Viewer, query: Query) -> Result<Response> {
        readers::run(move || match topic.as_str() {
            "samples" => json(&self.samples.chart(query.number("seconds"), Moment::now())?),
            "jobs" => json(&jobs::search(&viewer, &query)?),
            "accounts" => json(&accounts::list(&viewer, &query)),
            "timeline" => json(&timeline::page(&viewer, &query)?),
            _ => Err(Error::NotFound("there is no such data".into())),
        })
        .await
    }
}

impl Query {
    fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn text(&self, parameter: &str) -> &str {
        self.0.get(parameter).map_or("", String::as_str)
    }

    fn number(&self, parameter: &str) -> u64 {
        self.text(parameter).parse().unwrap_or(0)
    }
}

/// These name no user and no job, and are open to whoever reaches the port.
fn probes() -> Router<Arc<Web>> {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).route("/metrics", get(serve_metrics))
}

async fn readiness(web: Shared) -> (StatusCode, &'static str) {
    if web.service.is_ready().await {
        (StatusCode::OK, "ok\n")
    } else if web.service.leader().is_none() {
        (StatusCode::SERVICE_UNAVAILABLE, "there is no quorum\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "it is behind the leader\n")
    }
}

async fn serve_metrics(web: Shared) -> Result<impl IntoResponse, StatusCode> {
    let text = web.metrics.text(&web.service).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

async fn data(web: Shared, topic: extract::Path<String>, uri: Uri, headers: HeaderMap) -> Result<Response> {
    web.0.data(topic.0, key(&headers), Query::of(&uri)).await
}

async fn sign_out(web: Shared, headers: HeaderMap) -> Result<Response> {
    web.service.sign_out(key(&headers)).await?;
    json(&())
}

/// The page sends a header of its own, since a proxy may need `Authorization` for its password.
fn key(headers: &HeaderMap) -> &str {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    text(KEY_HEADER).or_else(|| text("authorization")?.strip_prefix("Bearer ")).unwrap_or_default()
}

fn json(body: &impl Serialize) -> Result<Response> {
    let text = serde_json::to_string(body).map_err(|error| Error::Internal(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], text).into_response())
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let code = match self {
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (code, json(&Failure { error: self.to_string() }).unwrap_or_default()).into_response()
    }
}

async fn to_https(request: Request) -> Response {
    match request.headers().get(header::HOST).and_then(|host| host.to_str().ok()) {
        Some(host) => Redirect::temporary(&format!("https://{host}/")).into_response(),
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}
