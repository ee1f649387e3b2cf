//! Metrics over OTLP, to a receiver that only keeps them. `scripts/check-otlp.sh` has the real Collector, and TLS.

use std::net::TcpListener;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use parking_lot::Mutex;
use prost::Message;

use crate::support::db::Backend;
use crate::support::process::Process;
use crate::support::{World, free_port, http, wait_until};

/// For each export that has the header, how many records it says were applied.
fn receive(port: u16) -> Arc<Mutex<Vec<i64>>> {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let exports: Arc<Mutex<Vec<i64>>> = Arc::default();
    let own = exports.clone();
    http::serve(listener, move |head, body| {
        if head.contains(&"team: shop".into()) {
            own.lock().push(applied(ExportMetricsServiceRequest::decode(body).unwrap()));
        }
        (200, String::new())
    });
    exports
}

fn applied(request: ExportMetricsServiceRequest) -> i64 {
    let metrics =
        request.resource_metrics.into_iter().flat_map(|it| it.scope_metrics).flat_map(|it| it.metrics);
    let points = metrics.flat_map(|metric| match metric.data {
        Some(Data::Sum(sum)) if metric.name == "freshet.applied.records" => sum.data_points,
        _ => Vec::new(),
    });
    points.map(|point| if let Some(Value::AsInt(count)) = point.value { count } else { 0 }).sum()
}

#[test]
#[ignore = "needs Kafka"]
fn a_failing_export_shows_and_deltas_count_each_record_once_although_a_topic_is_removed() {
    let world = World::new(Backend::Sqlite);
    let (mut kept, mut removed) = (world.orders("kept", 1), world.orders("removed", 1));
    let port = free_port();
    let mut run = world.command(&["run"]);
    run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}")).envs([
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "team=shop"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
    ]);
    let freshet = Process::spawn(run);
    wait_until("the failure to show", || world.ok(&["status"]).contains("cannot export metrics"));
    let exports = receive(port);
    wait_until("it to end", || world.freshet(&["status", "--check"]).code == Some(0));

    let total = || exports.lock().iter().sum::<i64>();
    let writer = world.kafka().writer();
    kept.insert(&writer, 0..60);
    removed.insert(&writer, 0..40);
    wait_until("the records to be counted", || total() == 100);
    world.ok(&["topic", "remove", &removed.topic]);
    wait_until("its series to end", || !freshet.metrics().0.contains(&removed.topic));
    let before = exports.lock().len();
    wait_until("more exports", || exports.lock().len() > before + 3);
    assert_eq!(total(), 100);
    world.ok(&["topic", "add", &removed.topic]);
    removed.insert(&writer, 40..45);
    wait_until("the new records to be counted", || total() >= 105);
    assert_eq!(total(), 105);
}
