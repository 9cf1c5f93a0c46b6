//! What each path answers.

use std::sync::Arc;

use axum::{
    Json,
    extract::Query,
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use prometheus_client::encoding::prometheus_text;

use super::{
    View, access,
    metrics::Metrics,
    page::{self, Journal, Page},
    peers,
    server::Ends,
};

/// The page may load its own files and data, and nothing can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ON_EVERY_ANSWER: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

const ONLY_LOOPBACK: &str = "the status page has no login, so it answers only on its own machine, \
    as localhost; use `ssh -L` to get there. /healthz, /metrics and /peers answer anyone";

pub struct Routes {
    view: Arc<dyn View>,
    metrics: Metrics,
    page: Page,
}

impl Routes {
    pub fn new(view: Arc<dyn View>, journal: Arc<Journal>) -> Self {
        Self { view, metrics: Metrics::default(), page: Page::new(journal) }
    }

    pub async fn answer(&self, request: &Parts, ends: Ends) -> Response {
        (ON_EVERY_ANSWER, self.route(request, ends).await).into_response()
    }

    async fn route(&self, request: &Parts, ends: Ends) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let refusal = line(StatusCode::METHOD_NOT_ALLOWED, "this is read-only; use GET");
            return ([(header::ALLOW, "GET, HEAD")], refusal).into_response();
        }
        match request.uri.path() {
            "/healthz" => self.health(),
            "/metrics" => self.metrics().await,
            "/peers" => self.peers(ends),
            _ if !access::may_see_page(ends.client, request) => {
                line(StatusCode::FORBIDDEN, ONLY_LOOPBACK)
            }
            "/data" => self.data(request).await,
            path => match page::asset(path) {
                Some((kind, text)) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
                None => {
                    line(StatusCode::NOT_FOUND, "no such path; try /, /healthz, /metrics or /peers")
                }
            },
        }
    }

    /// Anyone may ask, so the problems themselves stay out of it.
    fn health(&self) -> Response {
        match self.view.status().healthy {
            true => line(StatusCode::OK, "ok"),
            false => line(StatusCode::SERVICE_UNAVAILABLE, "unhealthy; `meshjoin status` says why"),
        }
    }

    async fn metrics(&self) -> Response {
        let (registry, mut text) = (self.metrics.gather(&*self.view).await, String::new());
        match prometheus_text::encode(&mut text, &registry) {
            Ok(()) => {
                ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
            }
            Err(_) => line(StatusCode::INTERNAL_SERVER_ERROR, "a metric is malformed; report it"),
        }
    }

    fn peers(&self, ends: Ends) -> Response {
        let Some(context) = self.view.context() else {
            let starting = "this node is starting; `meshjoin status` says what it waits for";
            return line(StatusCode::SERVICE_UNAVAILABLE, starting);
        };
        match self.view.controller() {
            Some(controller) => {
                Json(peers::list(&context, &controller.inputs().config, ends)).into_response()
            }
            None => line(StatusCode::NOT_FOUND, "an agent lists no peers; ask a controller"),
        }
    }

    async fn data(&self, request: &Parts) -> Response {
        match Query::try_from_uri(&request.uri) {
            Ok(Query(wish)) => Json(self.page.data(&*self.view, wish).await).into_response(),
            Err(_) => line(
                StatusCode::BAD_REQUEST,
                "the query is malformed; write it like ?search=web&state=offline&pages=east:2",
            ),
        }
    }
}

fn line(code: StatusCode, text: &str) -> Response {
    (code, format!("{text}\n")).into_response()
}
