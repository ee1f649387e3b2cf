//! What real Maxwell 1.22.6 sent, with `output_ddl` and partitioned by key, while a MySQL 5.7 database was altered:
//! by hand, and last by pt-online-schema-change. Each line of the capture is a record's partition, timestamp, key
//! and value. The expected rows are those that MySQL ended with.

use crate::support::db::Backend;
use crate::support::{World, now_ms};

const CAPTURE: &str = include_str!("../captured/maxwell.tsv");

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_tables_end_as_mysqls_whether_the_statements_are_read_first_or_last() {
    let records: Vec<(i32, i64, &str)> = CAPTURE
        .lines()
        .map(|line| {
            let [partition, timestamp, record] = line.splitn(3, '\t').collect::<Vec<_>>().try_into().unwrap();
            (partition.parse().unwrap(), timestamp.parse().unwrap(), record)
        })
        .collect();
    // The broker would delete records that are as old as the capture.
    let shift = now_ms() - 60_000 - records[0].1;
    // The statements are in partition 1.
    for (backend, order) in [(Backend::Sqlite, [0, 2, 1]), (Backend::Postgres, [1, 0, 2])] {
        let world = World::new(backend).with_archive();
        let topic = world.new_topic(3);
        for wanted in order {
            let mut writer = world.kafka().writer();
            writer.partition = Some(wanted);
            for (_, timestamp, record) in records.iter().filter(|(partition, ..)| *partition == wanted) {
                let (key, value) = record.split_once('\t').unwrap();
                writer.timestamp_ms = Some(timestamp + shift);
                writer.send(&topic, key, Some(value.as_bytes()));
            }
            writer.flush();
            world.catch_up();
        }
        assert!(world.suspicions().is_empty(), "{:?}", world.suspicions());
        assert_eq!(world.db.rows("SELECT id, v FROM scratch"), ["9|9"]);
        assert_eq!(world.db.rows("SELECT sku, n FROM stock"), ["1.5|5"]);
        assert_eq!(world.db.rows("SELECT count(*), count(years), sum(is_vip) FROM people"), ["21|20|12"]);
        world.assert_rows_for_good(
            r#"SELECT id, "Name", years, is_vip, tier, score, note, region FROM people
               WHERE id IN (11, 12, 13, 21, 22, 45) OR id >= 100 ORDER BY 1"#,
            &[
                "11|p11|12|1|basic|0|NULL|7",
                "12|renamed|12|0|basic|0|NULL|7",
                "21|p21|21|1|basic|0|NULL|8",
                "45|p45|45|1|basic|0|NULL|7",
                "100|new|5|0|gold|3|x|7",
                "200|p13|13|1|basic|0|NULL|7",
                "300|last|NULL|NULL|basic|1|NULL|7",
            ],
        );
    }
}
