//! What a controller serves over HTTP: health, metrics, and the read-only web page.

mod jobs;
mod metrics;
mod overview;
mod port;
mod samples;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::Router;
use axum::extract::{self, Request};
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use rota_proto::log::Caller;
use rota_state::State;
use rota_transport::Credentials;
use serde_json::{Value, json};
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::{Code, Status};

pub use self::metrics::SUBMISSIONS;
pub use self::port::{Plain, part};
use self::samples::Samples;
use crate::raft::Consensus;
use crate::store::History;
use crate::{api, readers};

const READY_PATIENCE: Duration = Duration::from_secs(1);
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/charts.js", SCRIPT, include_str!("page/charts.js")),
    ("/cluster.js", SCRIPT, include_str!("page/cluster.js")),
    ("/feed.js", SCRIPT, include_str!("page/feed.js")),
    ("/jobs.js", SCRIPT, include_str!("page/jobs.js")),
    ("/view.js", SCRIPT, include_str!("page/view.js")),
];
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

pub struct Site {
    consensus: Arc<Consensus>,
    name: String,
    cluster_id: String,
    samples: Samples,
    metrics: metrics::Latest,
}

/// What an answer to the page is made from.
struct Look<'a> {
    state: &'a State,
    history: &'a History,
    caller: Caller,
    query: HashMap<String, String>,
}

type Shared = extract::State<Arc<Site>>;

impl Site {
    pub fn new(consensus: Arc<Consensus>, credentials: &Credentials) -> Arc<Self> {
        let (name, cluster_id) = (credentials.host().name.clone(), credentials.cluster_id().into());
        Arc::new(Self { consensus, name, cluster_id, samples: Samples::default(), metrics: Default::default() })
    }

    /// For TLS, beside the gRPC services.
    pub fn routes(self: &Arc<Self>) -> Routes {
        Routes::default().into_axum_router().merge(self.everything()).into()
    }

    /// A key to the page never crosses a network in the clear.
    pub async fn serve(self: Arc<Self>, plain: Plain) -> Result<()> {
        let elsewhere = probes().fallback(to_https).with_state(self.clone());
        tokio::select! {
            () = plain.serve(self.everything(), elsewhere) => bail!("cannot serve HTTP"),
            never = self.samples.collect(&self.consensus.replica) => match never {},
        }
    }

    fn everything(self: &Arc<Self>) -> Router {
        let files = FILES.iter().fold(probes(), |router, &(path, kind, content)| {
            router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], content)))
        });
        let add_headers = async |mut response: Response| {
            response.headers_mut().extend(
                HEADERS.map(|(name, value)| (header::HeaderName::from_static(name), HeaderValue::from_static(value))),
            );
            response
        };
        files.route("/data/{topic}", get(data)).layer(map_response(add_headers)).with_state(self.clone())
    }

    /// Without a quorum the page shows this controller's copy, as `--stale` does, and says so.
    async fn answer(self: Arc<Self>, topic: String, key: &str, query: &str) -> Result<Value, Status> {
        let current = match self.consensus.leader() {
            Some(_) => timeout(READY_PATIENCE, self.consensus.read()).await.ok().and_then(Result::ok),
            None => None,
        };
        let (is_stale, state) = (current.is_none(), current.unwrap_or_else(|| self.consensus.replica.state()));
        let caller = api::web_caller(&state, key);
        let caller = caller.map_err(|refusal| if is_stale { Status::unavailable("no quorum") } else { refusal })?;
        if topic == "controllers" {
            return Ok(overview::controllers(&api::status(&self.consensus, &self.cluster_id).await, &self.name));
        }
        let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        readers::run(move || {
            let look = Look { state: &state, history: &self.consensus.replica.history, caller, query };
            match topic.as_str() {
                "cluster" => Ok(overview::cluster(&look, is_stale)?),
                "samples" => Ok(self.samples.of_last(look.number("seconds"))),
                "jobs" => Ok(jobs::search(&look)?),
                "job" => jobs::one(&look),
                _ => Err(Status::not_found("there is no such data")),
            }
        })
        .await
    }
}

impl Look<'_> {
    fn text(&self, parameter: &str) -> &str {
        self.query.get(parameter).map_or("", String::as_str)
    }

    fn number(&self, parameter: &str) -> u64 {
        self.text(parameter).parse().unwrap_or(0)
    }
}

/// These name no user and no job, and are open to whoever reaches the port.
fn probes() -> Router<Arc<Site>> {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).route("/metrics", get(metrics::serve))
}

/// Ready is being able to answer a linearizable read.
async fn readiness(site: Shared) -> (StatusCode, String) {
    match timeout(READY_PATIENCE, site.consensus.read()).await {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n".into()),
        _ if site.consensus.leader().is_none() => (StatusCode::SERVICE_UNAVAILABLE, "there is no quorum\n".into()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "it is behind the leader\n".into()),
    }
}

async fn data(site: Shared, topic: extract::Path<String>, uri: Uri, headers: HeaderMap) -> Response {
    let key = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let (code, body) = match site.0.answer(topic.0, key.unwrap_or_default(), uri.query().unwrap_or_default()).await {
        Ok(body) => (StatusCode::OK, body),
        Err(status) => {
            let code = match status.code() {
                Code::Unauthenticated => StatusCode::UNAUTHORIZED,
                Code::NotFound => StatusCode::NOT_FOUND,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (code, json!({ "error": status.message() }))
        }
    };
    (code, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

async fn to_https(request: Request) -> Response {
    match request.headers().get(header::HOST).and_then(|host| host.to_str().ok()) {
        Some(host) => Redirect::temporary(&format!("https://{host}/")).into_response(),
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}
