//! `GET /wait`.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::model::{Error, ErrorKind, Response, Result};
use crate::wait::{OVERRUN, Request, Waiter, no_answer, parse_offset, parse_timeout};

/// Half of the server's connections, so that the others stay free for probes and metrics.
const MAX_WAITERS: usize = 64;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server closes a connection soon after this.
const MAX_TIMEOUT: Duration = Duration::from_secs(25);

pub struct Waiters {
    waiter: Waiter,
    places: Arc<Semaphore>,
}

impl Waiters {
    pub fn new(config: &Arc<Config>) -> Arc<Self> {
        Arc::new(Self { waiter: Waiter::new(config), places: Arc::new(Semaphore::new(MAX_WAITERS)) })
    }

    pub async fn answer(self: Arc<Self>, query: &str) -> (StatusCode, Result<()>) {
        let request = match parse(query) {
            Ok(request) => request,
            Err(error) => return (StatusCode::BAD_REQUEST, Err(error)),
        };

        let Ok(place) = self.places.clone().try_acquire_owned() else {
            let error = Error::outage(format!("{MAX_WAITERS} requests are waiting already"), "Try again");
            return (StatusCode::TOO_MANY_REQUESTS, Err(error));
        };
        let limit = request.timeout + OVERRUN;
        let waiting = tokio::task::spawn_blocking(move || {
            // The thread holds the place, since it goes on waiting after the client has gone.
            let _place = place;
            self.waiter.wait(&request)
        });
        let result = match tokio::time::timeout(limit, waiting).await {
            Ok(Ok(result)) => result,
            _ => Err(no_answer()),
        };
        let status = match &result {
            Ok(()) => StatusCode::OK,
            Err(error) if error.kind == ErrorKind::Usage => StatusCode::BAD_REQUEST,
            Err(error) if error.response() == Response::Retry => StatusCode::GATEWAY_TIMEOUT,
            Err(_) => StatusCode::CONFLICT,
        };
        (status, result)
    }
}

fn parse(query: &str) -> Result<Request> {
    let mut topics = Vec::new();
    let mut offsets = Vec::new();
    let mut positions = Vec::new();
    let mut covers_search = true;
    let mut timeout = DEFAULT_TIMEOUT;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let wrong =
            |why: &dyn std::fmt::Display| Error::usage(format!("{name} cannot be {value:?}: {why}"), "");
        match &*name {
            "topic" => topics.push(value.to_string()),
            "offset" => offsets.push(parse_offset(&value).map_err(|why| wrong(&why))?),
            "source-position" => positions.push(value.to_string()),
            "timeout" => match parse_timeout(&value).map_err(|why| wrong(&why))? {
                given if given > MAX_TIMEOUT => return Err(wrong(&format!("the most is {MAX_TIMEOUT:?}"))),
                given => timeout = given,
            },
            "search" => covers_search = value.parse().map_err(|why| wrong(&why))?,
            // If a mistyped parameter were ignored, the request would wait for something else than was meant.
            _ => {
                return Err(Error::usage(
                    format!("there is no parameter {name:?}"),
                    "Use topic, offset, source-position, search and timeout",
                ));
            }
        }
    }
    let position = (!positions.is_empty()).then(|| positions.join(","));
    Ok(Request { covers_search, ..Request::new(topics, offsets, position.as_deref(), timeout)? })
}
