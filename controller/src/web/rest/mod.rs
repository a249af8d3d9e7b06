//! The REST API of `slurmrestd`, version 0.0.42. Like `grpc`, it only translates, and the service decides.

mod accounting;
mod call;
mod cancel;
mod cluster;
mod description;
mod failure;
mod input;
mod jobs;
mod openapi;
mod operations;
mod submit;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use rota_listings::slurm::json::VERSION;

use self::call::Call;
use self::failure::Failure;
use self::operations::{OPERATIONS, Operation};
use crate::service::Service;

const FAMILIES: [&str; 2] = ["slurm", "slurmdb"];

pub fn routes<S: Clone + Send + Sync + 'static>(service: Arc<Service>) -> Router<S> {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi::document().to_string());
    let mut router = Router::new();
    for path in ["/openapi", "/openapi.json", "/openapi/v3"] {
        router = router.route(path, get(async || ([(header::CONTENT_TYPE, call::JSON)], DOCUMENT.as_str())));
    }
    for family in FAMILIES {
        let service = service.clone();
        let answer = async move |rest: Result<Path<String>, PathRejection>, request: Request| match rest {
            Ok(Path(rest)) => serve(service, format!("/{family}/{rest}"), request).await,
            Err(rejection) => Failure::invalid("#", rejection.body_text()).into_response(),
        };
        router = routes_of(family).iter().fold(router, |router, path| router.route(path, any(answer.clone())));
    }
    router
}

/// For plain HTTP from another host. A redirection would hide that the token has crossed the network in the clear.
pub fn refusals<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let refuse = async || Failure::new(StatusCode::FORBIDDEN, "plain HTTP is for the controller's own host; use https");
    FAMILIES.into_iter().flat_map(routes_of).fold(Router::new(), |router, path| router.route(&path, any(refuse)))
}

/// Some clients put the path after a base that ends in a slash.
fn routes_of(family: &str) -> [String; 2] {
    ["/", "//"].map(|start| format!("{start}{family}/{{*rest}}"))
}

async fn serve(service: Arc<Service>, path: String, request: Request) -> Response {
    let matches: Vec<(&Operation, &str)> = OPERATIONS.iter().filter_map(|it| Some((it, it.name_in(&path)?))).collect();
    // `job/submit` is no job.
    let is_literal = matches.iter().any(|(_, name)| name.is_empty());
    let matches: Vec<_> = matches.into_iter().filter(|(_, name)| name.is_empty() == is_literal).collect();
    let Some(&(operation, name)) = matches.iter().find(|(it, _)| it.method == request.method().as_str()) else {
        if matches.is_empty() {
            let message = format!("there is no such path; /openapi/v3 lists them, all of version {VERSION}");
            return Failure::new(StatusCode::NOT_FOUND, message).into_response();
        }
        let methods = matches.iter().map(|(it, _)| it.method).collect::<Vec<_>>().join(", ");
        let failure = Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {methods}"));
        return ([(header::ALLOW, methods)], failure).into_response();
    };
    match Call::read(service, operation, name.into(), request).await {
        Ok(call) => (operation.run)(call).await.into_response(),
        Err(failure) => failure.into_response(),
    }
}
