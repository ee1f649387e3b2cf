//! The read-only HTTP server.

mod connections;
mod wait;

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;
use tokio::runtime::Runtime;

use self::wait::Waiters;
use crate::model::{Error, Result};
use crate::pipeline::Shared;
use crate::status::Summary;
use crate::telemetry::Exporters;

/// What the routes answer from.
#[derive(Clone)]
struct Context {
    shared: Arc<Shared>,
    exporters: Arc<Exporters>,
    waiters: Arc<Waiters>,
}

pub fn serve(
    address: &str,
    shared: &Arc<Shared>,
    exporters: &Arc<Exporters>,
    runtime: &Runtime,
) -> Result<()> {
    let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).map_err(|error| {
        Error::conflict(
            format!("cannot listen on {address}: {error}"),
            "Set http.listen to a free port, or to none",
        )
    })?;
    if let Ok(address) = listener.local_addr() {
        tracing::info!("the status page is at http://{address}/");
    }
    let context = Context {
        shared: shared.clone(),
        exporters: exporters.clone(),
        waiters: Waiters::new(&shared.config),
    };
    let routes = Router::new()
        .route("/", get(async || reply("text/html; charset=utf-8", include_str!("page.html"))))
        .route("/page.css", get(async || reply("text/css; charset=utf-8", include_str!("page.css"))))
        .route("/page.js", get(async || reply("text/javascript; charset=utf-8", include_str!("page.js"))))
        .route("/status", get(status))
        .route("/lags", get(lags))
        .route("/metrics", get(metrics))
        .route("/wait", get(wait))
        // A restart cures no outage of Kafka or the index, so neither fails this.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(context);
    runtime.spawn(connections::serve(listener, routes));
    Ok(())
}

async fn status(State(context): State<Context>) -> Response {
    json(&Summary::of(context.shared.status()))
}

async fn metrics(State(context): State<Context>) -> Response {
    reply("text/plain; version=0.0.4", context.exporters.prometheus_text())
}

async fn ready(State(context): State<Context>) -> (StatusCode, String) {
    match context.shared.view(|view| view.unreadiness()) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn wait(State(context): State<Context>, RawQuery(query): RawQuery) -> Response {
    let (status, result) = context.waiters.answer(query.as_deref().unwrap_or_default()).await;
    let error = result.err().map(|error| error.to_string());
    (status, json(&serde_json::json!({ "is_readable": error.is_none(), "error": error }))).into_response()
}

/// `?topic=NAME` asks for one topic's. No character of a topic's name is ever encoded in a URL.
async fn lags(State(context): State<Context>, RawQuery(query): RawQuery) -> Response {
    let topic = query.as_deref().and_then(|query| query.strip_prefix("topic="));
    // The samples are copied, so that the lag sampler does not wait for the lock while they are serialised.
    let lags = context.shared.lags.lock().copy(topic);
    json(&lags)
}

fn json(value: &impl Serialize) -> Response {
    reply("application/json", serde_json::to_string(value).unwrap_or_default())
}

fn reply(content_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, "default-src 'self'; img-src data:"),
    ];
    (headers, body).into_response()
}
