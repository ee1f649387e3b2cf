//! Trial migrations, as a later release would bring them.

use super::Scratch;
use crate::index::ledger::{self, MIGRATIONS, Migration};

fn upgrade(scratch: &Scratch) {
    let additive = [MIGRATIONS, &[Migration::Additive("CREATE TABLE _freshet_trial (name TEXT)")]].concat();
    let breaking =
        [&additive[..], &[Migration::Breaking("ALTER TABLE _freshet_topics RENAME state TO other")]].concat();
    let mut old = scratch.open();
    let migrate = |migrations: &[Migration], may_break| {
        scratch.open().session.write(|db| ledger::migrate(db, migrations, may_break, 1))
    };
    std::thread::scope(|scope| {
        let racers = [(); 3].map(|()| scope.spawn(|| migrate(&additive, false).unwrap().revision));
        assert_eq!(racers.map(|racer| racer.join().unwrap()), [additive.len(); 3]);
    });
    assert!(migrate(&breaking, false).unwrap_err().remedy.contains("freshet migrate"));
    old.initialise(1).unwrap();
    old.transact(|tx| {
        let mut topic = tx.ledger().topics().lock("t", 1)?;
        topic.ledger.partitions = 3;
        tx.ledger().topics().store(topic)
    })
    .unwrap();
    assert_eq!(old.read(|tx| tx.ledger().topics().get("t")).unwrap().unwrap().partitions, 3);

    migrate(&breaking, true).unwrap();
    assert!(old.initialise(1).unwrap_err().cause.contains("has format 3"));
}

#[test]
fn on_sqlite() {
    upgrade(&Scratch::sqlite());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    upgrade(&Scratch::postgres());
}
