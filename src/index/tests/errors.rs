//! PostgreSQL's errors get a remedy only if their cause is known.

use super::Scratch;

#[test]
#[ignore = "needs PostgreSQL"]
fn an_error_that_is_not_understood_passes_on_the_detail_and_the_hint() {
    let sql = "DO $$ BEGIN RAISE 'odd' USING ERRCODE = '55000', DETAIL = 'Some detail.', HINT = 'Some hint.'; END $$";
    let error = Scratch::postgres().open().transact(|tx| tx.query(sql, &[])).unwrap_err();
    assert_eq!(error.to_string(), "PostgreSQL: odd (SQLSTATE 55000). Detail: Some detail. Hint: Some hint.");
}

/// A pooler in transaction mode gives each transaction a session that may lack the statements of the last.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_session_that_has_lost_its_statements_points_to_a_pooler() {
    let scratch = Scratch::postgres();
    let mut index = scratch.open();
    index.read(|tx| tx.ledger().view()).unwrap();
    index.session.script("DEALLOCATE ALL").unwrap();
    let error = index.read(|tx| tx.ledger().view()).unwrap_err();
    assert!(error.remedy.contains("pooler in session mode"), "{error}");
}
