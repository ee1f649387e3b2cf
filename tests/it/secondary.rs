//! Freshet drops only the secondary indexes that it built, whatever their names.

use crate::support::db::{Backend, Db};
use crate::support::{World, wait_until};

fn with_orders(backend: Backend) -> World {
    let world = World::new(backend);
    world.orders("orders", 1).insert(&world.kafka().writer(), 0..20);
    world.catch_up();
    world
}

/// The column of each plain index on `orders`, and whether it has the name that Freshet prefers.
fn indexes(world: &World) -> Vec<String> {
    world.db.rows(if world.db.url.starts_with("sqlite:") {
        "SELECT c.name, iif(i.name = 'orders_late_idx', 't', 'f')
         FROM pragma_index_list('orders') i, pragma_index_info(i.name) c ORDER BY 1"
    } else {
        "SELECT pg_get_indexdef(indexrelid, 1, true) || CASE WHEN indisvalid THEN '' ELSE ' (invalid)' END,
             indexrelid::regclass::text = 'orders_late_idx'
         FROM pg_index WHERE indrelid = 'orders'::regclass AND NOT indisprimary ORDER BY 1"
    })
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn an_index_that_the_user_makes_after_an_interrupted_build_stays() {
    let mut world = with_orders(Backend::Postgres);
    // A concurrent build cannot end while an older snapshot is open.
    let reader = Db::at(&world.db.url);
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    world.set("table.index.late=status");
    let freshet = world.start();
    let building = "FROM pg_stat_progress_create_index WHERE datname = current_database() AND phase LIKE '%old snapshots'";
    wait_until("the build", || world.db.has(&format!("SELECT 1 {building}")));
    drop(freshet);
    world.db.run(&format!("SELECT pg_terminate_backend(pid, 60000) {building}"));
    reader.run("COMMIT");
    world.db.run("DROP INDEX IF EXISTS orders_late_idx; CREATE INDEX orders_late_idx ON orders (note)");
    world.catch_up();
    assert_eq!(indexes(&world), ["note|t", "status|f"]);
}

/// Release 0.1 builds an index under its proper name, and records that name as unfinished.
#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn what_an_earlier_release_left_unfinished_is_dropped_only_if_it_is_invalid() {
    let world = with_orders(Backend::Postgres);
    let record_unfinished = r#"UPDATE _freshet_tables
        SET state = replace(state, '"unfinished_index":null', '"unfinished_index":"orders_late_idx"')"#;
    assert!(
        world.db.try_rows("CREATE UNIQUE INDEX CONCURRENTLY orders_late_idx ON orders (status)").is_err()
    );
    assert_eq!(indexes(&world), ["status (invalid)|t"]);
    world.db.run(record_unfinished);
    world.catch_up();
    assert!(indexes(&world).is_empty());

    world.db.run("CREATE INDEX orders_late_idx ON orders (note)");
    world.db.run(record_unfinished);
    world.catch_up();
    assert_eq!(indexes(&world), ["note|t"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn changing_an_index_drops_the_old_one_only_if_it_is_still_as_it_was_built() {
    for backend in Backend::BOTH {
        let world = with_orders(backend);
        let index_on = |column: &str| {
            world.ok(&["run", "--until-caught-up", "-X", &format!("table.index.late={column}")]);
            indexes(&world)
        };
        assert_eq!(index_on("status"), ["status|t"]);
        assert_eq!(index_on("seq"), ["seq|t"]);
        world.db.run("DROP INDEX orders_late_idx");
        world.db.run("CREATE INDEX orders_late_idx ON orders (note)");
        assert_eq!(index_on("status"), ["note|t", "status|f"]);
    }
}
