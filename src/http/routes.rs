//! What each path answers.

use std::sync::Arc;

use axum::{
    Json,
    extract::Query,
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use prometheus_client::encoding::prometheus_text;

use super::{Fetch, PageKey, View, access, metrics::Metrics, page, peers, server::Ends};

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

const PRIVATE: &str = "the status page answers only on its own machine, as localhost, and at the link that \
    `meshjoin page` prints, which is new after each start. /healthz, /metrics and /peers answer anyone";

pub struct Routes {
    key: PageKey,
    source: Source,
}

enum Source {
    Node(NodeRoutes),
    Elsewhere(Fetch),
}

struct NodeRoutes {
    view: Arc<dyn View>,
    metrics: Metrics,
}

impl Routes {
    pub fn of_node(view: Arc<dyn View>) -> Self {
        Self {
            key: view.page().key,
            source: Source::Node(NodeRoutes { view, metrics: Metrics::default() }),
        }
    }

    pub fn of_page(key: PageKey, fetch: Fetch) -> Self {
        Self { key, source: Source::Elsewhere(fetch) }
    }

    pub async fn answer(&self, request: &Parts, ends: Ends) -> Response {
        (ON_EVERY_ANSWER, self.route(request, ends).await).into_response()
    }

    async fn route(&self, request: &Parts, ends: Ends) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let refusal = line(StatusCode::METHOD_NOT_ALLOWED, "this is read-only; use GET");
            return ([(header::ALLOW, "GET, HEAD")], refusal).into_response();
        }
        let path = request.uri.path();
        match (&self.source, path) {
            (Source::Node(node), "/healthz") => return node.health(),
            (Source::Node(node), "/metrics") => return node.metrics().await,
            (Source::Node(node), "/peers") => return node.peers(ends),
            _ => {}
        }
        match self.key.open(path).filter(|_| access::may_see_page(ends.client, request)) {
            None => line(StatusCode::FORBIDDEN, PRIVATE),
            Some("") => Redirect::temporary(&format!("{path}/")).into_response(),
            Some("/data") => self.data(request).await,
            Some(path) => match page::asset(path) {
                Some((kind, text)) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
                None => line(
                    StatusCode::NOT_FOUND,
                    "no such path; use the link as `meshjoin page` prints it",
                ),
            },
        }
    }

    async fn data(&self, request: &Parts) -> Response {
        let Ok(Query(query)) = Query::try_from_uri(&request.uri) else {
            return line(
                StatusCode::BAD_REQUEST,
                "the query is malformed; write it like ?search=web&state=offline&pages=east:2",
            );
        };
        match &self.source {
            Source::Node(NodeRoutes { view, .. }) => {
                Json(view.page().data(&**view, query).await).into_response()
            }
            Source::Elsewhere(fetch) => match fetch(query).await {
                Ok(data) => Json(data).into_response(),
                Err(why) => line(StatusCode::BAD_GATEWAY, &why),
            },
        }
    }
}

impl NodeRoutes {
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
}

fn line(code: StatusCode, text: &str) -> Response {
    (code, format!("{text}\n")).into_response()
}
