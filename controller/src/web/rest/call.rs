//! One request: who makes it, what it says, and how it is answered.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures::{Stream, StreamExt, stream};
use rota_listings::slurm::json::{Listed, Listing, Notice, Reply, Shape, Site, Style};
use rota_listings::{clock, users};
use rota_model::{Caller, Config, Job, NodeList};
use rota_proto::convert::read;
use rota_proto::{GetConfigRequest, Idempotency, ListJobsRequest, ListNodesRequest};
use rota_transport::Token;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::failure::{Failure, Outcome};
use super::input::Input;
use super::operations::Operation;
use crate::blocking;
use crate::error::{Error, Result};
use crate::service::{Claim, Service};

pub const JSON: &str = "application/json";
pub const TOKEN_HEADER: &str = "X-SLURM-USER-TOKEN";
pub const USER_HEADER: &str = "X-SLURM-USER-NAME";
pub const KEY_HEADER: &str = "Idempotency-Key";
pub const MAX_KEY_BYTES: usize = 64;
const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(60);
/// A client knows one controller, and seldom retries. So that controller waits for a new leader in its place.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);
const RECORDS_PER_CHUNK: usize = 256;

pub type Jobs = Box<dyn Iterator<Item = Job> + Send>;

pub struct Call {
    pub service: Arc<Service>,
    pub claim: Claim,
    pub caller: Caller,
    /// What the path names, if anything.
    pub name: String,
    pub query: Input,
    pub body: Input,
    pub warnings: Vec<Notice>,
    pub traceparent: Option<String>,
    token: Token,
    key: Vec<u8>,
}

impl Call {
    pub async fn read(
        service: Arc<Service>,
        operation: &'static Operation,
        name: String,
        request: Request,
    ) -> Outcome<Self> {
        let (head, body) = request.into_parts();
        // First, so that a stranger's large body costs nothing.
        let token = token_in(&head.headers)?;
        let claim = Claim::Token(token.clone());
        let caller = patiently(|| service.user(&claim)).await?;
        if let Some(named) =
            head.headers.get(USER_HEADER).filter(|it| !it.is_empty() && *it != caller.user.name.as_bytes())
        {
            let own = &caller.user.name;
            let message = format!("the token is {own}'s, and acts for nobody else; {USER_HEADER} is {named:?}");
            return Err(Failure::new(StatusCode::FORBIDDEN, message).at(USER_HEADER));
        }
        let key = match head.headers.get(KEY_HEADER).map(|value| value.as_bytes()) {
            Some(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => key.into(),
            Some(_) => {
                return Err(Failure::invalid(KEY_HEADER, format!("{KEY_HEADER} has 1 to {MAX_KEY_BYTES} bytes")));
            }
            None => rand::random::<[u8; 16]>().into(),
        };
        let (mut warnings, is_destructive) = (Vec::new(), operation.method == "DELETE");
        let query = Input::of_query(operation.query, head.uri.query().unwrap_or_default(), &mut warnings)?;
        let (body, warnings) = match operation.body {
            Some((_, fields)) => {
                let bytes = receive(body).await?;
                let parse = move || Ok((Input::read(fields, "#".into(), json_in(&bytes)?, &mut warnings)?, warnings));
                aside::<Outcome<_>>(parse).await??
            }
            None if is_destructive && !matches!(receive(body).await?.trim_ascii(), b"" | b"{}" | b"null") => {
                return Err(Failure::invalid("#", "this operation takes no JSON body; put its fields in the query"));
            }
            None => (Input::default(), warnings),
        };
        // Without a misspelt filter or signal, it would cancel more than was meant.
        if let Some(unknown) = warnings.first().filter(|_| is_destructive) {
            return Err(Failure::invalid(&unknown.source, "is unknown here, so nothing is cancelled"));
        }
        let traceparent = head.headers.get("traceparent").and_then(|value| value.to_str().ok()).map(String::from);
        Ok(Self { service, claim, caller, name, query, body, warnings, traceparent, token, key })
    }

    /// The caller's key, or else one that makes this controller's own retries safe.
    pub fn idempotency(&self) -> Option<Idempotency> {
        Some(Idempotency { key: self.key.clone(), age_ms: 0 })
    }

    /// Enough for records that say no more of the cluster.
    pub fn name_only(&self) -> Config {
        Config { name: self.service.local_state().config().name.clone(), ..Config::default() }
    }

    /// Without the accounts, users and QOS.
    pub async fn config(&self) -> Outcome<Config> {
        let request = GetConfigRequest { without_directory: true, ..GetConfigRequest::default() };
        let reply = patiently(|| self.service.config(&self.claim, request)).await?;
        Ok(read(reply.config).map_err(Error::from)?)
    }

    pub async fn nodes(&self, with_loads: bool) -> Outcome<NodeList> {
        Ok(patiently(|| self.service.list_nodes(&self.claim, ListNodesRequest { stale: false, with_loads })).await?)
    }

    /// A page at a time.
    pub async fn jobs(&self, request: ListJobsRequest) -> Outcome<impl Stream<Item = Result<Vec<Job>>> + use<>> {
        let pages = patiently(|| self.service.list_jobs(&self.claim, request.clone())).await?;
        Ok(pages.then(async |page| Ok(aside(move || read(page?.jobs).map_err(Error::from)).await??)))
    }

    /// `write` gets the site and the reply, and works where it holds nothing else up.
    pub async fn answer_with(
        self,
        config: Config,
        write: impl FnOnce(Site, Reply, &mut Vec<u8>) -> io::Result<()> + Send + 'static,
    ) -> Outcome {
        let work = move || {
            let mut text = Vec::new();
            write(site(config, &self.caller), Reply { errors: Vec::new(), warnings: self.warnings }, &mut text)
                .map(|()| text)
        };
        Ok(([(header::CONTENT_TYPE, JSON)], aside(work).await?.map_err(Error::from)?).into_response())
    }

    pub async fn answer(self, record: impl Shape + Send + 'static) -> Outcome {
        let config = self.name_only();
        let write = move |site, reply: Reply, out: &mut Vec<u8>| {
            Ok(serde_json::to_writer(out, &reply.around(record.json(&site), &site))?)
        };
        self.answer_with(config, write).await
    }

    pub async fn list(self, records: Vec<impl Listed + Send + 'static>) -> Outcome {
        let config = self.name_only();
        self.answer_with(config, |site, reply, out| Listing::write(&reply, Style::Compact, &site, records, out)).await
    }

    /// Sends the records as they are made. If that fails halfway, the connection breaks, and the JSON has no end.
    pub async fn stream<T: Listed>(
        self,
        config: Config,
        pages: impl Stream<Item = Result<Jobs>> + Send + 'static,
        record: impl Fn(Job) -> T + Copy + Send + Sync + 'static,
    ) -> Outcome {
        let Self { service, token, caller, warnings, .. } = self;
        let site = aside(move || site(config, &caller)).await?;
        let (reply, mut head) = (Reply { errors: Vec::new(), warnings }, Vec::new());
        clock::advance();
        let listing = Listing::begin::<T>(&reply, Style::Compact, &site, &mut head).map_err(Error::from)?;
        let feed = Feed { service, token, site, listing, pages: pages.boxed(), page: Box::new(std::iter::empty()) };
        let chunks = stream::try_unfold(Some(feed), move |feed| async move {
            let Some(feed) = feed else { return Ok(None) };
            feed.next_chunk(record).await.map(Some)
        });
        let body = Body::from_stream(stream::iter([Ok(head)]).chain(chunks));
        Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
    }
}

/// What is left of a list of jobs that is being sent.
struct Feed {
    service: Arc<Service>,
    token: Token,
    site: Site,
    listing: Listing,
    pages: stream::BoxStream<'static, Result<Jobs>>,
    page: Jobs,
}

impl Feed {
    async fn next_chunk<T: Listed>(
        mut self,
        record: impl Fn(Job) -> T + Send + 'static,
    ) -> Result<(Vec<u8>, Option<Self>)> {
        self.service.check_still_valid(None, Some(&self.token)).await?;
        let write = move || {
            let mut chunk = Vec::new();
            for job in self.page.by_ref().take(RECORDS_PER_CHUNK) {
                self.listing.add(&record(job), &self.site, &mut chunk)?;
            }
            io::Result::Ok((chunk, self))
        };
        let (mut chunk, mut feed) = aside(write).await??;
        if chunk.is_empty() {
            let Some(page) = feed.pages.next().await else {
                feed.listing.end(&mut chunk)?;
                return Ok((chunk, None));
            };
            feed.page = page?;
        }
        Ok((chunk, Some(feed)))
    }
}

fn site(config: Config, caller: &Caller) -> Site {
    Site::for_reader(config, caller.user.name.clone(), users::group_name(caller.user.gid))
}

fn token_in(headers: &HeaderMap) -> Outcome<Token> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = || text(header::AUTHORIZATION.as_str())?.split_once(' ').map(|(_, token)| token);
    let refusal =
        |why| Failure::new(StatusCode::UNAUTHORIZED, format!("{why}; `scontrol token` makes one")).at(TOKEN_HEADER);
    let given =
        text(TOKEN_HEADER).or_else(bearer).ok_or_else(|| refusal(format!("there is no token in {TOKEN_HEADER}")))?;
    Token::presented(given.trim_start_matches("SLURM_JWT="))
        .ok_or_else(|| refusal("that is not a token of rota's".into()))
}

async fn receive(body: Body) -> Outcome<Bytes> {
    let Ok(received) = timeout(BODY_PATIENCE, to_bytes(body, MAX_BODY_BYTES)).await else {
        return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the body took over a minute to arrive"));
    };
    let message = format!("the body is cut short, or has more than the limit of {MAX_BODY_BYTES} bytes");
    received.map_err(|_| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}

fn json_in(body: &[u8]) -> Outcome<serde_json::Value> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(text).map_err(|error| Failure::invalid("#", format!("the body is not JSON: {error}")))
}

pub async fn patiently<T, Try: Future<Output = Result<T>>>(attempt: impl Fn() -> Try) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error) if error.is_transient() && Instant::now() < deadline => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}

/// Records name groups and homes, and a directory server may hang. So this work has turns of its own, and not those
/// of `readers`.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    static TURNS: Semaphore = Semaphore::const_new(4);
    let turn = TURNS.acquire().await;
    let work_in_turn = move || {
        let _turn = turn;
        clock::advance();
        work()
    };
    Ok(blocking::run(work_in_turn).await?)
}
