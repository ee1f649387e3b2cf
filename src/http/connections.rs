//! Accepts connections, and bounds their number and their time, so that no client can use up the descriptors that
//! Kafka, the index and the archive need.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const MAX_CONNECTIONS: usize = 128;
/// A connection carries one request, which must be sent, and its reply be read, within this time.
const MAX_AGE: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// An error here is usually a lack of descriptors, which trying again at once would not end.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// At the limit the oldest connection is closed, and not the newest refused, so a health check always gets in.
pub async fn serve(listener: TcpListener, routes: Router) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            // Its socket closes only once the task has been dropped.
            let _ = oldest.await;
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        open.push_back(tokio::spawn(async { _ = tokio::time::timeout(MAX_AGE, connection).await }));
    }
}
