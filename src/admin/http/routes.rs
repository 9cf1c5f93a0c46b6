//! What each path answers.

use std::sync::Arc;

use axum::{
    Json,
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};

use super::{View, peers, server::Ends};

pub struct Routes {
    view: Arc<dyn View>,
}

impl Routes {
    pub fn new(view: Arc<dyn View>) -> Self {
        Self { view }
    }

    pub async fn answer(&self, request: &Parts, ends: Ends) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let allow = [(header::ALLOW, "GET, HEAD")];
            return (StatusCode::METHOD_NOT_ALLOWED, allow, "this address is read-only; use GET\n")
                .into_response();
        }
        match request.uri.path() {
            "/healthz" => self.health(),
            "/peers" => self.peers(ends),
            _ => (StatusCode::NOT_FOUND, "no such path; try /healthz or /peers\n").into_response(),
        }
    }

    /// Anyone may ask, so the problems themselves stay out of it.
    fn health(&self) -> Response {
        match self.view.status().healthy {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "unhealthy; `meshjoin status` says why\n"),
        }
        .into_response()
    }

    fn peers(&self, ends: Ends) -> Response {
        let Some(context) = self.view.context() else {
            let starting = "this node is starting; `meshjoin status` says what it waits for\n";
            return (StatusCode::SERVICE_UNAVAILABLE, starting).into_response();
        };
        match &context.registrar {
            Some(registrar) => Json(peers::list(&context, registrar, ends)).into_response(),
            None => (StatusCode::NOT_FOUND, "an agent lists no peers; ask a controller\n")
                .into_response(),
        }
    }
}
