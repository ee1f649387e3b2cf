//! A month in the life of a source, captured by real Debezium, under load and with two controllers. Every command
//! that changes a table is taken from what Freshet prints.

use std::time::Duration;

use crate::support::db::Backend;
use crate::support::mirror::{Captured, advice};
use crate::support::{World, partitions, wait_for, wait_until};

const SCHEMA: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, visits int NOT NULL, name text, birthday date, fax text);
    CREATE TABLE orders (id int PRIMARY KEY, visits int NOT NULL, code int, total int, placed timestamp);
    CREATE TABLE coupons (id int PRIMARY KEY, visits int NOT NULL, label text);
    CREATE TABLE carts (id int PRIMARY KEY, visits int NOT NULL);
    CREATE TABLE stock (id int PRIMARY KEY, visits int NOT NULL);
    INSERT INTO customers SELECT n, 0, 'name ' || n, '1980-01-01'::date + n, 'fax ' || n FROM generate_series(1, 300) n;
    INSERT INTO orders SELECT n, 0, n, n, '2024-01-01'::timestamp + n * interval '1 h' FROM generate_series(1, 300) n;
    INSERT INTO coupons SELECT n, 0, 'label ' || n FROM generate_series(1, 300) n;
    INSERT INTO carts SELECT n, 0 FROM generate_series(1, 300) n;
    INSERT INTO stock SELECT n, 0 FROM generate_series(1, 300) n;
    -- Only the first hundred rows of each table keep changing. Each table has a transaction of its own, so that a
    -- change of schema cannot deadlock with this.
    CREATE PROCEDURE trade() LANGUAGE plpgsql AS $$ DECLARE name text; BEGIN
        FOREACH name IN ARRAY '{customers, orders, coupons, carts, stock}'::text[] LOOP
            EXECUTE format('UPDATE %I SET visits = visits + 1 WHERE id = $1', name) USING 1 + (random() * 99)::int;
            COMMIT;
        END LOOP;
    END $$";

/// For each table, its name at the source, its name in the index at the end, and the columns to compare.
const AT_THE_END: [(&str, &str, &str); 5] = [
    ("customers", "customers", "id, visits, full_name, tier, since"),
    ("orders", "orders", "id, visits, code, total, placed"),
    ("coupons", "coupons", "id, tenant, visits, label"),
    ("carts", "baskets", "id, visits"),
    ("stock", "stock", "id, visits"),
];

struct Month {
    world: World,
    source: Captured,
}

impl Month {
    fn topic(&self, table: &str) -> String {
        format!("{}.public.{table}", self.world.name)
    }

    fn follow_failure(&self, table: &str, verb: &str) {
        self.world.follow(&self.world.failure_of(&self.topic(table)), verb);
    }

    /// Waits for `status` to advise a command.
    fn follow_status(&self, verb: &str) {
        let command = format!("`freshet table {verb} ");
        let status =
            wait_for(&command, || Some(self.world.ok(&["status"])).filter(|it| it.contains(&command)));
        self.world.follow(&status, verb);
    }

    /// Waits until a change that is made now has come through.
    fn wait_for_change(&self, theirs: &str, ours: &str) {
        let visits = self
            .source
            .db
            .rows(&format!("UPDATE {theirs} SET visits = visits + 1 WHERE id = 101 RETURNING visits"));
        self.world.db.wait_for_rows(&format!("SELECT visits FROM {ours} WHERE id = 101"), || visits.clone());
    }

    fn personal_data_goes(&self) {
        let world = &self.world;
        world.ok(&["topic", "set", &self.topic("customers"), "column.exclude.list=birthday"]);
        wait_until("the column to be suspect", || world.suspicions().contains(&"birthday|excluded".into()));
        world.db.run("UPDATE customers SET birthday = NULL");
        world.ok(&["rebuild", &self.topic("customers")]);
        assert_eq!(world.db.rows("SELECT count(birthday) FROM customers"), ["0"]);
        self.follow_status("drop-column");
        assert!(!world.archive_holds("birthday: 1980"));
    }

    fn columns_come_and_go(&self) {
        let Self { world, source } = self;
        self.wait_for_change("customers", "customers");
        source.db.run("ALTER TABLE customers RENAME name TO full_name");
        self.follow_status("rename-column");
        source.db.run("ALTER TABLE customers DROP fax, ADD tier int NOT NULL DEFAULT 3, ADD since timestamptz DEFAULT now()");
        self.wait_for_change("customers", "customers");
        world.db.run("ALTER TABLE customers DROP fax");
        self.follow_failure("customers", "drop-column");
    }

    fn types_change(&self) {
        let Self { world, source } = self;
        world.db.run("CREATE VIEW totals AS SELECT sum(total) AS total, max(placed) AS placed FROM orders");
        source
            .db
            .run("ALTER TABLE orders ALTER total TYPE bigint, ALTER code TYPE text USING 'no. ' || code");
        source.db.run("UPDATE orders SET total = 1e15 WHERE id = 200");
        self.wait_for_change("orders", "orders");
        source.db.run("SET TimeZone = 'Asia/Tokyo'; ALTER TABLE orders ALTER placed TYPE timestamptz; SET TimeZone = 'UTC'");
        self.follow_failure("orders", "retype");
    }

    fn a_key_gains_a_column(&self) {
        self.source.db.run(
            "BEGIN; DELETE FROM coupons WHERE id = 250;
             ALTER TABLE coupons ADD tenant int NOT NULL DEFAULT 1, DROP CONSTRAINT coupons_pkey, ADD PRIMARY KEY (tenant, id);
             INSERT INTO coupons VALUES (200, 0, 'of another tenant', 2); COMMIT",
        );
        self.follow_failure("coupons", "rekey");
        self.world.db.wait_for_rows("SELECT count(*), sum(tenant) FROM coupons", || vec!["300|301".into()]);
    }

    fn a_table_is_renamed_and_dropped(&self) {
        self.world.ok(&["topic", "set", &self.topic("carts"), "table.name=baskets"]);
        self.follow_failure("carts", "rename");
        self.wait_for_change("carts", "baskets");
        self.world.db.run("DROP TABLE baskets");
        self.follow_failure("carts", "refill");
        self.world.ok(&["topic", "reset", &self.topic("carts")]);
        self.wait_for_change("carts", "baskets");
    }

    fn deletes_are_lost(&self) {
        let Self { world, source } = self;
        let topic = self.topic("stock");
        world.ok(&["topic", "stop", &topic]);
        // Only what has not been read is to be lost. After a rebalance, the archive needs Kafka for the rest.
        world.ok(&["topic", "set", &topic, "realtime.segment.flush.threshold.time=1s"]);
        world.wait_until_archived(&topic);
        source.db.run("DELETE FROM stock WHERE id > 280; UPDATE stock SET visits = -1 WHERE id = 150");
        // The connector sends in order, so those have been sent once this has come.
        self.wait_for_change("orders", "orders");
        for (partition, end) in wait_for("the ends", || world.kafka().ends(&topic, 3)) {
            world.kafka().delete_records(&topic, partition, end);
        }
        world.ok(&["topic", "start", &topic]);
        world.wait_for_topic(&topic, "the loss", |topic| {
            partitions(topic).iter().all(|it| !it["lost"][0].is_null())
        });
    }

    fn assert_equal(&self) {
        for (theirs, ours, columns) in AT_THE_END {
            let sql = |table: &str| format!("SELECT {columns} FROM {table} ORDER BY 1, 2");
            self.world.db.wait_for_rows(&sql(ours), || self.source.db.rows(&sql(theirs)));
        }
        let totals = "SELECT sum(total), max(placed) FROM orders";
        assert_eq!(self.world.db.rows("SELECT * FROM totals"), self.source.db.rows(totals));
    }
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn a_mirror_lives_through_a_month_of_changes_by_what_freshet_prints() {
    let mut world = World::new(Backend::Postgres).with_archive();
    world.set("realtime.segment.flush.threshold.rows=200");
    let month = Month { source: Captured::start(&world, SCHEMA, ""), world };
    let Month { world, source } = &month;
    let _controllers = [world.start(), world.start()];
    for (table, ..) in AT_THE_END {
        world.db.wait_for_rows(&format!("SELECT count(*) FROM {table}"), || vec!["300".into()]);
    }
    source.under_load("CALL trade()", Duration::from_millis(50), || {
        month.personal_data_goes();
        month.columns_come_and_go();
        month.types_change();
        month.a_key_gains_a_column();
        month.a_table_is_renamed_and_dropped();
        month.deletes_are_lost();

        assert!(world.ok(&["status"]).contains("`freshet verify --source URL --repair`"));
        let (code, report) = world.verify_source(&source.url, &[]);
        assert_eq!((code, &report["tables"][4]["extra"]), (1, &20.into()), "{report:#}");
        assert_eq!(advice(&report, "customers"), "");
        assert_eq!(world.verify_source(&source.url, &["--repair"]).0, 0);
        let (code, report) = world.verify_source(&source.url, &[]);
        assert_eq!(code, 0, "{report:#}");
    });
    month.assert_equal();
    assert_eq!(world.suspicions(), [""; 0]);
    assert!(partitions(&world.topic(&month.topic("stock"))).iter().all(|it| it["lost"][0].is_null()));
    for command in ["verify", "rebuild", "verify"] {
        world.ok(&[command]);
    }
    month.assert_equal();
}
